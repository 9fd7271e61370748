"""Steering how a batch is joined to its table. The planner knows nothing of a fresh stage, and guesses badly."""

from __future__ import annotations

from contextlib import AbstractContextManager
from math import prod

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.strategies.batch import Batch
from airflow_incremental.engine.strategies.keys import Shape
from airflow_incremental.postgres import planner

# A look-up costs about as much as reading this many rows in bulk.
_LOOK_UP_COST = 5
_FEW_ROWS = 200


def steered(run: Run, batch: Batch, shapes: list[Shape], size: int | None = None) -> AbstractContextManager[None]:
    """:param size: how many rows are to be found, if not those of the batch."""
    return planner.without(run.session, _ruled_out(run, batch, shapes, batch.size if size is None else size))


def _ruled_out(run: Run, batch: Batch, shapes: list[Shape], size: int) -> tuple[str, ...]:
    # The settings would also reach the joins in the user's triggers and predicates.
    if batch.table.has_triggers or run.options.incremental_predicates:
        return ()
    if any(_surprises_the_planner(run, batch, shape) for shape in shapes):
        return planner.JOIN_IN_BULK
    # A key that does not name its partition is sought in each.
    misses = 0 if batch.table.partitioned_by in batch.query.key else batch.table.partitions
    is_small = size * (_LOOK_UP_COST + misses) < batch.table.estimated_rows
    return planner.LOOK_UP_EACH_ROW if is_small and batch.is_indexed else ()


def _surprises_the_planner(run: Run, batch: Batch, shape: Shape) -> bool:
    """If the statistics have seen no such NULLs, it would fetch "the one" row that has them for each of the batch's."""
    nulls = [name for name, is_null in shape.is_null.items() if is_null]
    if not nulls or len(nulls) == len(shape.is_null) or shape.keys <= _FEW_ROWS:
        return False
    shares = planner.null_shares(run.session, batch.table.relation, nulls)
    return batch.table.estimated_rows * prod(shares) < _FEW_ROWS
