"""Steering how staged rows are joined to their table. The planner knows nothing of a fresh stage, and guesses badly."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from math import prod

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.table.keys import NullPattern
from airflow_incremental.postgres import planner

# A look-up costs about as much as reading this many rows in bulk.
_LOOK_UP_COST = 5
_FEW_ROWS = 200


def steered(
    run: Run, changes: ChangeSet, null_patterns: Sequence[NullPattern], size: int | None = None
) -> AbstractContextManager[None]:
    """Rule out the bad ways to find ``size`` keys in the table, by default those of the change set."""
    return planner.without(run.session, _ruled_out(run, changes, null_patterns, changes.size if size is None else size))


def _ruled_out(run: Run, changes: ChangeSet, null_patterns: Sequence[NullPattern], size: int) -> tuple[str, ...]:
    # The settings would also reach the joins in the user's triggers and predicates.
    if changes.table.has_triggers or run.options.incremental_predicates:
        return ()
    if any(_surprises_the_planner(run, changes, pattern) for pattern in null_patterns):
        return planner.JOIN_IN_BULK
    # A key that does not name its partition is sought in each.
    misses = 0 if changes.table.partitioned_by in changes.query.key else changes.table.partitions
    is_small = size * (_LOOK_UP_COST + misses) < changes.table.estimated_rows
    return planner.LOOK_UP_EACH_ROW if is_small and changes.is_indexed else ()


def _surprises_the_planner(run: Run, changes: ChangeSet, pattern: NullPattern) -> bool:
    """Whether it has seen no such NULLs, and so would fetch "the one" row that has them for each staged row."""
    nulls = [name for name, is_null in pattern.is_null.items() if is_null]
    if not nulls or len(nulls) == len(pattern.is_null) or pattern.keys <= _FEW_ROWS:
        return False
    shares = planner.null_shares(run.session, changes.table.relation, nulls)
    return changes.table.estimated_rows * prod(shares) < _FEW_ROWS
