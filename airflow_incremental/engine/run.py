"""One run of one model, from top to bottom."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from airflow_incremental.engine import build, checkpoint, failure, grants, history, load, view
from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.hook_objects import HookObjects
from airflow_incremental.engine.plan import Plan, appends_blindly, decide
from airflow_incremental.engine.prepare import Prepared, prepare, sorts_alike
from airflow_incremental.engine.result import Result
from airflow_incremental.engine.sources.selection import typed
from airflow_incremental.engine.user_sql import run_hooks
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Relation, commas


def materialize(run: Run) -> Result:
    entry = history.Entry()
    with _failure_recorded(run, entry):
        history.ensure(run.session, run.target, run.options.lock_wait)
        _before_transaction(run)
        with run.session.transaction():
            turn = run.take_turn()
            plan = plan_after_hooks(run)
            if plan.already_applied:
                run.report.mode(plan.mode, plan.reason)
                entry.hook_objects = HookObjects(run).made
            else:
                if run.options.materialized == "view":
                    run.report.mode(plan.mode, plan.reason)
                    view.publish(run, plan)
                else:
                    entry.resume = _fill_table(run, plan, turn)
                grants.apply(run)
                entry.hook_objects = _run_post_hooks(run)
            entry.rebuild_key, entry.applied_once = plan.rebuild_key, bool(run.task) and appends_blindly(run, plan)
            run.report.stop_clock()
            history.record_success(run, entry)
    run.report.summary(has_checkpoint=bool(run.options.checkpoint_column))
    _after_transaction(run)
    return run.report.result


def plan_after_hooks(run: Run) -> Plan:
    with run.report.step("plan"):
        plan = decide(run)
    if not plan.already_applied and run_hooks(run, "pre_hook", incremental=plan.is_incremental, in_transaction=True):
        # A hook may have emptied or altered the target.
        return decide(run)
    return plan


def _fill_table(run: Run, plan: Plan, turn: Turn) -> dict[str, Any] | None:
    """Read the rows and put them in the target. Returns what the next run needs to resume."""
    with run.report.step("plan"):
        prepared = prepare(run, plan)
    _announce(run, prepared)
    query, table, mark = prepared.query, prepared.plan.kept_table, None
    if query.checkpoint:
        with run.report.step("checkpoint"):
            mark = query.reader.fix_mark(turn, prepared.selection, query.columns[query.checkpoint], prepared.start)
    counts, batch = load.increment(run, prepared, table, turn) if table else build.build(run, prepared, turn)
    counts.add_to(run.report.result)
    if mark is None:
        return None
    with run.report.step("checkpoint"):
        return _resume_state(run, prepared, mark, batch)


def _resume_state(run: Run, prepared: Prepared, mark: checkpoint.Mark, batch: Relation) -> dict[str, Any] | None:
    query, table = prepared.query, prepared.plan.kept_table
    if table is None or run.report.result.schema_changes or run.options.unlogged not in (None, table.unlogged):
        table = catalog.existing(run.session, run.target)
    if query.checkpoint is None or not sorts_alike(query, table.columns):
        run.report.warn(
            "The checkpoint column sorts differently in the table and in the query, so every run reads everything. "
            "Cast it in the query, or rebuild the table with full_refresh."
        )
        return None
    loaded = [name for name in query.columns if name in table.columns]
    if prepared.plan.is_incremental and prepared.start.always_loaded is not None:
        loaded = [name for name in loaded if name in prepared.start.always_loaded]
    elif prepared.plan.is_incremental:
        # With no record of the table's past, any column that holds a NULL may be newer than some rows.
        gaps = run.session.row(f"select {commas(f'count({name}) < count(*)' for name in loaded)} from {run.target}")
        loaded = [name for name, has_gap in zip(loaded, gaps, strict=True) if not has_gap]
    return checkpoint.advance(run, prepared.start, mark, batch, table, table.columns[query.checkpoint], loaded)


def _announce(run: Run, prepared: Prepared) -> None:
    start, report = prepared.start, run.report
    report.mode(prepared.plan.mode, prepared.plan.reason)
    if run.options.materialized == "incremental":
        key = commas(name.label for name in prepared.query.key)
        report.say(f"Strategy: {run.options.strategy}, {f'by {key}' if key else 'with no key'}")
    if name := prepared.query.checkpoint:
        if prepared.plan.is_incremental and str(run.target) in prepared.rendered.sql:
            report.warn(
                "The query reads its own table. A filter on it runs as written, so rows that it leaves out "
                "(ties, late commits) never reach checkpoint_column. Remove such a filter."
            )
        report.result.checkpoint_before = start.point and start.point.value
        if start.point and start.span:
            lowest = typed(start.span.lowest, start.span.column)
            report.say(f"Checkpoint before: {start.point.value}; reading {name.label} >= {lowest}, and NULLs")
        else:
            report.say(f"Checkpoint before: none; reading everything, because {start.note}")
    report.compiled(prepared.rendered.sql)


def _before_transaction(run: Run) -> None:
    if not all(hook.transaction for hook in run.options.pre_hook):
        plan = decide(run)
        if not plan.already_applied:
            run_hooks(run, "pre_hook", incremental=plan.is_incremental, in_transaction=False)


def _run_post_hooks(run: Run) -> dict[str, list[str]]:
    objects, incremental = HookObjects(run), run.report.result.mode == "incremental"
    run_hooks(run, "post_hook", incremental=incremental, in_transaction=True, around=objects.noting)
    return objects.made


def _after_transaction(run: Run) -> None:
    try:
        run_hooks(run, "post_hook", incremental=run.report.result.mode == "incremental", in_transaction=False)
    except IncrementalError as error:
        error.cause = f"the rows are committed, but a post_hook outside the transaction failed: {error.cause}"
        raise


@contextmanager
def _failure_recorded(run: Run, entry: history.Entry) -> Iterator[None]:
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
            is_recorded = history.record_failure(session, run, entry.attempt, message)
        if is_recorded or not isinstance(error, IncrementalError):
            raise
        run.report.say("The reply to COMMIT was lost, but the history shows that it went through")
