"""What a run would do, found in a transaction that is rolled back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from psycopg2 import errorcodes

from airflow_incremental.engine import failure, scopes
from airflow_incremental.engine.context import Run, RunLock
from airflow_incremental.engine.history import run_schemas
from airflow_incremental.engine.planning import default_append, former_snapshot, mode
from airflow_incremental.engine.planning.plan import plan_for
from airflow_incremental.engine.result import Compiled, DryRun, SchemaDiff
from airflow_incremental.engine.table import freshness
from airflow_incremental.errors import IncrementalError, shortened
from airflow_incremental.postgres import activity, catalog
from airflow_incremental.postgres.errors import DatabaseError

# Only a lock that keeps every reader out can stand in the way.
_LOCK_WAIT = "1s"


def compile_query(run: Run) -> Compiled:
    """Render the query that a run would read."""
    with _looking(run):
        decision = mode.decide(run)
    try:
        with _looking(run) as lock:
            scope = scopes.choose(run, decision, lock)
    except IncrementalError as error:
        # The SQL is wanted most when it is wrong, or when the tables that it reads are yet to be built.
        if error.retryable or not run.log.is_rendered:
            raise
        return Compiled(
            run.target.label,
            decision.mode,
            run.log.compiled_sql,
            shortened(run.log.redact(error.message(with_sample=True))),
        )
    return Compiled(run.target.label, scope.decision.mode, run.log.compiled_sql)


def describe_run(run: Run) -> DryRun:
    """Make a run's plan, and describe each operation instead of applying it. Runs no hook, and waits for no run."""
    with _looking(run):
        decision = mode.decide(run)
    found = DryRun(run.target.label, decision.mode, decision.reason)
    if run.options.pre_hook and not decision.already_applied:
        found.warnings.append("pre_hook was not run, so whatever it makes or changes is not taken into account.")
    try:
        with _looking(run) as lock:
            run_schemas.check(run)
            if decision.already_applied:
                return found
            scope = scopes.choose(run, decision, lock)
            default_append.check(scope)
            former_snapshot.check(scope)
            found.mode, found.reason = scope.decision.mode, scope.decision.reason
            scope.describe(found)
            for operation in plan_for(scope).operations:
                operation.describe(scope, found)
            scope.foresee_emptying()
            freshness.describe(run, scope.query, found)
    except IncrementalError as error:
        if error.retryable:
            raise
        found.failure = shortened(run.log.redact(error.message(with_sample=True)))
    return found


def diff_schema(run: Run) -> SchemaDiff:
    """Compare the query's columns with the table's, as the next run would."""
    if not catalog.exists(run.session, run.target):
        return SchemaDiff(run.target.label, "create", "the target does not exist yet")
    with _rolled_back(run):
        run_schemas.check(run)
        # The query may rely on its pre_hook, so that runs too.
        lock, decision = replace(run.lock(), is_for_columns=True), mode.decide_after_hooks(run)
        scope, is_asked = (
            scopes.choose(run, decision, lock),
            decision.mode == "full_refresh" and run.options.full_refresh,
        )
        found = DryRun(run.target.label, scope.decision.mode, scope.decision.reason)
        diff = SchemaDiff(found.target, found.mode, found.reason, scope.schema_changes, is_fresh_start=is_asked)
        if scope.decision.kept_table is None:
            return diff
        try:
            for operation in plan_for(scope).operations:
                operation.describe(scope, found)
        except DatabaseError:
            raise
        except IncrementalError as conflict:
            return replace(diff, failure=conflict.message(with_sample=False))
        return replace(diff, changes=found.schema_changes)


@contextmanager
def _rolled_back(run: Run) -> Iterator[None]:
    try:
        # Not read-only, since the query is described through a temporary view.
        with run.session.transaction(commit=False):
            yield
    except DatabaseError as error:
        failure.explain(run, error)
        raise


@contextmanager
def _looking(run: Run) -> Iterator[RunLock]:
    """A transaction that does without the run lock."""
    try:
        with _rolled_back(run):
            run.session.later(f"set local lock_timeout = '{_LOCK_WAIT}'")
            yield RunLock(**vars(activity.now(run.session)), is_held=False, write_counts=run.count_writes())
    except DatabaseError as error:
        if error.code == errorcodes.LOCK_NOT_AVAILABLE:
            error.remedy = "Try again when that work has finished."
        raise
