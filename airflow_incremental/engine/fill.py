"""The work of one transaction: read the rows, put them in the target, and record the run."""

from __future__ import annotations

from typing import Any

from airflow_incremental.engine import build, checkpoint, grants, load, outdated_views
from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.history import store
from airflow_incremental.engine.hook_objects import HookObjects
from airflow_incremental.engine.prepare import Prepared, sorts_alike
from airflow_incremental.engine.sources.selection import typed
from airflow_incremental.engine.sources.user_sql import run_hooks
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Relation, commas


def fill(run: Run, prepared: Prepared, turn: Turn) -> dict[str, Any] | None:
    """Returns what the next run of a model with a checkpoint needs to resume."""
    query, table, mark, kept = prepared.query, prepared.plan.kept_table, None, None
    outdated_views.drop(run, prepared.plan, query.columns)
    if query.checkpoint:
        with run.report.step("checkpoint"):
            if prepared.plan.mode != "backfill":
                mark = query.reader.fix_mark(turn, prepared.selection, query.columns[query.checkpoint], prepared.start)
            elif table:
                kept = checkpoint.keep(run, table)
    counts, batch = load.increment(run, prepared, table, turn) if table else build.build(run, prepared, turn)
    counts.add_to(run.report.result)
    if mark is None:
        return kept
    with run.report.step("checkpoint"):
        return _resume_state(run, prepared, mark, batch)


def conclude(run: Run, entry: store.Entry) -> None:
    grants.apply(run)
    objects = HookObjects(run)
    run_hooks(
        run,
        "post_hook",
        incremental=run.report.result.mode == "incremental",
        in_transaction=True,
        around=objects.noting,
    )
    entry.hook_objects = objects.made
    store.record_success(run, entry)


def announce(run: Run, prepared: Prepared) -> None:
    start, report = prepared.start, run.report
    report.mode(prepared.plan.mode, prepared.plan.reason)
    if run.options.keeps_rows:
        report.say(f"Strategy: {run.options.strategy}, {prepared.query.key_in_words}")
    if (name := prepared.query.checkpoint) and prepared.plan.mode != "backfill":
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


def _resume_state(run: Run, prepared: Prepared, mark: checkpoint.Mark, batch: Relation) -> dict[str, Any] | None:
    query, table = prepared.query, prepared.plan.kept_table
    if table is None or run.report.result.schema_changes or run.options.changes_logging(table.unlogged):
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
