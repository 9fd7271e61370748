"""Which rows a unit of work answers for, one kind to a file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.scopes.backfill import BackfillWindow
from airflow_incremental.engine.scopes.base import NoRows, Scope, ViewDefinition
from airflow_incremental.engine.scopes.batches import DueBatches
from airflow_incremental.engine.scopes.seed import SeedRows, UnchangedSeed
from airflow_incremental.engine.scopes.watermark import SinceWatermark
from airflow_incremental.engine.table import partitions
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import Options

Kind = Callable[[Run, Decision, RunLock], Scope]


def choose(run: Run, decision: Decision, lock: RunLock, kind: Kind | None = None) -> Scope:
    """Make the scope, of the kind that the model and the mode call for unless one is given, and describe its query."""
    # So that a query which cannot be described has them in its history.
    run.log.result.mode, run.log.result.reason = decision.mode, decision.reason
    with run.log.step("plan"):
        scope = (kind or _kind(run, decision))(run, decision, lock)
        reason, query = scope.rebuild_reason, scope.query
    # The query's columns can overturn the decision, and then the query itself must be rendered anew.
    if reason and decision.mode == "backfill" and decision.is_incremental:
        raise IncrementalError(
            f"{reason}, but a backfill may not rebuild the rows outside its window.",
            "Run the model without a backfill, which rebuilds all of the table.",
        )
    if reason:
        query.reader.close()
        return choose(run, replace(decision, mode="full_refresh", reason=reason, is_incremental=False), lock, kind)
    is_rebuilt, can_rebuild = decision.kept_table is None, not scope.strategy.keeps_history
    partitions.check(run, query, decision.existing, is_rebuilt=is_rebuilt, can_rebuild=can_rebuild)
    return scope


def idle(run: Run, decision: Decision, lock: RunLock) -> Scope:
    """The scope of a run that has nothing to do."""
    return (UnchangedSeed if run.model.seed else NoRows)(run, decision, lock)


def first_lock_part(options: Options) -> str | None:
    """The part of the target that a run locks first. Listing its batches need not wait for those of other runs."""
    may_alter = options.pre_hook or options.full_refresh or options.on_schema_change == "full_refresh"
    return "schedule" if options.strategy == "microbatch" and not may_alter else None


def _kind(run: Run, decision: Decision) -> Kind:
    options = run.options
    if options.is_view:
        return ViewDefinition
    if run.model.seed:
        return SeedRows
    if options.strategy == "microbatch":
        return DueBatches
    if options.strategy == "auto":
        # Each task is a new process, and these take longer to import than a small run takes.
        from airflow_incremental.engine.scopes.auto import AffectedRows
        from airflow_incremental.engine.scopes.remote_auto import DifferingParts

        return DifferingParts if run.model.source_conn_id else AffectedRows
    if decision.mode == "backfill":
        return BackfillWindow
    return SinceWatermark if options.checkpoint_column else Scope
