"""One run of one model, from top to bottom."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from airflow_incremental.engine import failure, fill, microbatch, view
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.hook_objects import HookObjects
from airflow_incremental.engine.plan import appends_blindly, decide, plan_after_hooks
from airflow_incremental.engine.prepare import prepare
from airflow_incremental.engine.result import Result
from airflow_incremental.engine.sources.user_sql import run_hooks
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.errors import DatabaseError


def materialize(run: Run) -> Result:
    entry = store.Entry()
    with _failure_recorded(run, entry):
        store.ensure(run.session, run.target, run.options.lock_wait)
        _before_transaction(run)
        if run.options.strategy == "microbatch":
            microbatch.materialize(run, entry)
        else:
            with run.session.transaction():
                _in_one_transaction(run, entry)
    run.report.summary(has_checkpoint=bool(run.options.checkpoint_column))
    _after_transaction(run)
    return run.report.result


def _in_one_transaction(run: Run, entry: store.Entry) -> None:
    turn = run.take_turn()
    plan = plan_after_hooks(run)
    entry.rebuild_key, entry.applied_once = plan.rebuild_key, bool(run.task) and appends_blindly(run, plan)
    if plan.already_applied:
        run.report.mode(plan.mode, plan.reason)
        entry.hook_objects = HookObjects(run).made
        store.record_success(run, entry)
        return
    if run.options.materialized == "view":
        run.report.mode(plan.mode, plan.reason)
        view.publish(run, plan)
    else:
        with run.report.step("plan"):
            prepared = prepare(run, plan)
        fill.announce(run, prepared)
        entry.resume = fill.fill(run, prepared, turn)
    fill.conclude(run, entry)


def _before_transaction(run: Run) -> None:
    if not all(hook.transaction for hook in run.options.pre_hook):
        plan = decide(run)
        if not plan.already_applied:
            run_hooks(run, "pre_hook", incremental=plan.is_incremental, in_transaction=False)


def _after_transaction(run: Run) -> None:
    try:
        run_hooks(run, "post_hook", incremental=run.report.result.mode == "incremental", in_transaction=False)
    except IncrementalError as error:
        error.cause = f"the rows are committed, but a post_hook outside the transaction failed: {error.cause}"
        raise


@contextmanager
def _failure_recorded(run: Run, entry: store.Entry) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, DatabaseError):
            failure.explain(run, error)
        run.report.stop_clock()
        message = error.message(with_sample=False) if isinstance(error, IncrementalError) else type(error).__name__
        is_recorded = True
        # The old session may be lost or cancelled. If this one fails too, the first error is the one to show.
        with suppress(IncrementalError), replace(run.connections.database).session() as session:
            is_recorded = store.record_failure(session, run, entry.attempt, message)
        if is_recorded or not isinstance(error, IncrementalError):
            raise
        run.report.say("The reply to COMMIT was lost, but the history shows that it went through")
