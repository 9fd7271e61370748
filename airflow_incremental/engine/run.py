"""One run of one model, by way of the pipeline: lock, scope, plan, extract, apply, check, record."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from psycopg2 import errorcodes

from airflow_incremental.engine import batches, failure, scopes
from airflow_incremental.engine.context import Run, RunLock
from airflow_incremental.engine.extract import long_values
from airflow_incremental.engine.history import run_schemas, store
from airflow_incremental.engine.planning import default_append, former_snapshot, mode
from airflow_incremental.engine.planning.plan import plan_for
from airflow_incremental.engine.result import Counts, Result
from airflow_incremental.engine.scopes.base import MAX_TRIES, Scope, State, Unit
from airflow_incremental.engine.table import comments, freshness, grants, hooks, sql_header
from airflow_incremental.errors import IncrementalError, prefaced
from airflow_incremental.postgres import deadlocks, locks, planner
from airflow_incremental.postgres.errors import DatabaseError

# Each time another session gets its way, so this is reached only among many, or beside one that keeps coming back.
_MAX_CONFLICTS = 20


def materialize(run: Run, repair: Callable[[Run, RunLock], Scope] | None = None) -> Result:
    """
    Bring the target up to date. Most runs are one unit of work; one that has batches adds a unit for each.

    :param repair: makes the scope, in place of the one that the model calls for.
    """
    # A refusal is not recorded: the history is that of the other runs' table.
    run_schemas.check(run)
    with _failure_recorded(run):
        store.ensure(run.session, run.target, run.options.lock_wait)
        _run_hooks_before(run)
        first = Unit(repair) if repair else Unit(_first_scope, scopes.first_lock_part(run.options))
        scope, _ = run_unit(run, first)
        if scope.later:
            batches.run_all(scope, scope.later, run_unit)
    is_snapshot = run.options.materialized == "snapshot"
    run.log.summary(has_checkpoint=bool(run.options.checkpoint_column), is_snapshot=is_snapshot)
    result = run.log.result
    with prefaced("the rows are committed, but a post_hook outside the transaction failed"):
        hooks.run_each(run, "post_hook", incremental=run.log.is_incremental, in_transaction=False)
    freshness.enforce(run)
    return result


def run_unit(run: Run, unit: Unit) -> tuple[Scope, Counts]:
    """Run a unit of work, and again for as long as it asks to start over."""
    while isinstance(outcome := _try_transaction(run, unit), Unit):
        unit = outcome
        if unit.setup:
            with run.log.step("set up"):
                unit.setup()
    outcome[0].after_commit()
    return outcome


def _try_transaction(run: Run, unit: Unit) -> tuple[Scope, Counts] | Unit:
    try:
        return _run_transaction(run, unit)
    except IncrementalError as error:
        if deadlocks.is_conflict(error) and unit.conflicts < _MAX_CONFLICTS:
            run.log.say(f"Starting over, to let another session go first: {error.cause}")
            locks.give_way(run.session)
            return replace(unit, setup=None, conflicts=unit.conflicts + 1)
        if not isinstance(error, DatabaseError) or error.session is not run.session:
            raise
        if error.is_too_long_to_index and not unit.measures_values:
            run.log.say("Starting over, with a hash index, because some values are too long for a btree index")
            return replace(unit, setup=None, measures_values=True)
        # Under auto's one snapshot, a hook cannot update a row that another session has updated since.
        if error.code != errorcodes.SERIALIZATION_FAILURE or unit.tries >= MAX_TRIES:
            raise
        run.log.say("Starting over, because another session changed a row that this run changes too")
        return replace(unit, setup=None, tries=unit.tries + 1)


def _run_transaction(run: Run, unit: Unit) -> tuple[Scope, Counts] | Unit:
    """Take a unit from lock to commit. Or commit nothing, and return the unit to start over with."""
    with_whole_table = replace(unit, lock_part=None)
    with run.session.transaction():
        lock = run.lock(unit.lock_part, in_turn=unit.conflicts > 0)
        scope = unit.scope(run, lock)
        if lock.is_shared and scope.needs_whole_table:
            return _discarded(run, with_whole_table)
        if again := scope.restart(unit, None):
            return _discarded(run, again)
        scope.announce()
        changes, counts = None, unit.earlier
        if scope.later:
            # Its rows, and its record, are for the units that follow.
            scope.query.reader.close()
            sql_header.clean_up(run)
            return scope, counts
        if scope.has_rows:
            plan = plan_for(scope)
            if plan.note:
                run.log.say(plan.note)
            changes = scope.extract(plan.into, plan.alteration)
            if unit.measures_values:
                measured = long_values.measure(run, changes, scope.decision.kept_table)
                scope.query = replace(scope.query, measured=measured)
                plan = plan_for(scope)
            if lock.is_shared and any(operation.needs_whole_table(changes) for operation in plan.operations):
                return _discarded(run, with_whole_table)
            if again := scope.restart(unit, changes):
                return _discarded(run, again)
            counts += Counts(read=changes.read)
            # The checks are operations too, since a new table must pass some of them before it is swapped in.
            for operation in plan.operations:
                counts += operation.apply(run, changes) or Counts()
            planner.end_bulk_work(run.session)
        _record(scope, counts, scope.state(changes), scope.note(changes, counts))
        sql_header.clean_up(run)
    return scope, counts


def _discarded(run: Run, again: Unit) -> Unit:
    run.session.discard()
    return again


def _first_scope(run: Run, lock: RunLock) -> Scope:
    decision = mode.decide_after_hooks(run)
    scope = (scopes.idle if decision.already_applied else scopes.choose)(run, decision, lock)
    default_append.check(scope)
    former_snapshot.check(scope)
    run.log.is_incremental = scope.decision.is_incremental
    return scope


def _record(scope: Scope, counts: Counts, state: State, note: str | None) -> None:
    """Write the history row. The run's last unit first sets the grants and comments, and runs ``post_hook``."""
    run, decision = scope.run, scope.decision
    run.log.totals(counts, state.checkpoint)
    if not scope.is_last:
        if decision.existing is None:
            grants.apply(run)
        store.record_progress(run, state.resume, note)
        return
    freshness.measure(run, decision)
    grants.apply(run)
    comments.apply(run)
    if decision.already_applied:
        made = hooks.made_earlier(run)
    else:
        returned = scope.query.columns if scope.has_rows else None
        made = hooks.run_post_hooks(run, incremental=decision.is_incremental, returned=returned)
    store.record_success(run, store.Entry(state.resume, made, decision.rebuild_key, decision.applied_once), note)


def _run_hooks_before(run: Run) -> None:
    if not all(hook.transaction for hook in run.options.pre_hook):
        decision = mode.decide(run)
        if not decision.already_applied:
            hooks.run_each(run, "pre_hook", incremental=decision.is_incremental, in_transaction=False)


@contextmanager
def _failure_recorded(run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, DatabaseError):
            failure.explain(run, error)
        run.log.stop_clock()
        message = error.message(with_sample=False) if isinstance(error, IncrementalError) else type(error).__name__
        is_recorded = True
        # The old session may be lost or cancelled. If this one fails too, the first error is the one to show.
        with suppress(IncrementalError), replace(run.connections.database).session() as session:
            is_recorded = store.record_failure(session, run, message)
        if is_recorded or not isinstance(error, IncrementalError):
            raise
        run.log.say("The reply to COMMIT was lost, but the history shows that it went through")
