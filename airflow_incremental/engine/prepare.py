"""From a plan to a query that is ready to be read: find the start, render, describe, diff."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from airflow_incremental.engine import batches, checkpoint, partitions, query, schema_diff, spans, strategies
from airflow_incremental.engine.checkpoint import Start
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import Plan
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import SchemaChange
from airflow_incremental.engine.sources.selection import EVERYTHING, Selection, Span
from airflow_incremental.model.model import Rendered
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name

_FULL_LOAD = Start("this is a full load")


@dataclass(frozen=True)
class Prepared:
    """
    :param window: the rows that the run replaces, if it is a backfill or a batch.
    :param batch: the first batch; ``further`` are those to read after it, each with a query of its own.
    :param upcoming: batches that later transactions of the run will load.
    """

    plan: Plan
    start: Start
    rendered: Rendered
    query: Query
    changes: list[SchemaChange]
    selection: Selection
    window: Span | None
    batch: Window | None
    further: Sequence[Window]
    upcoming: Sequence[Window] = ()


def prepare(run: Run, plan: Plan, windows: Sequence[Window] = ()) -> Prepared:
    """:param windows: a microbatch model's batches, one after the other. By default, the present one."""
    written, table = run.options.checkpoint_column, plan.kept_table
    if run.options.strategy == "microbatch" and not windows:
        windows = [batches.grid_of(run.options).window_at(datetime.now(timezone.utc))]
    start = checkpoint.find_start(run, table, written) if written and table and plan.is_incremental else _FULL_LOAD
    prepared = _prepare(run, plan, start, windows)
    # The query's columns can overturn the plan, and then the query itself must be rendered anew.
    if table and run.options.allow_full_refresh and any(change.action == "rebuild" for change in prepared.changes):
        plan = replace(plan, mode="full_refresh", reason="the schema changed and on_schema_change is 'full_refresh'")
        start = _FULL_LOAD
    elif table and start.point and not sorts_alike(prepared.query, table.columns):
        start = start.from_scratch("the checkpoint column sorts differently in the table and in the query")
    if (plan, start) != (prepared.plan, prepared.start):
        prepared.query.reader.close()
        prepared = _prepare(run, plan, start, windows)
    partitions.check(run, prepared.query, plan.existing, is_rebuilt=plan.kept_table is None)
    return prepared


def sorts_alike(described: Query, stored: Mapping[Name, Column]) -> bool:
    name = described.checkpoint
    if name is None or name not in stored:
        return False
    return checkpoint.ordering(stored[name]) == checkpoint.ordering(described.columns[name])


def _prepare(run: Run, plan: Plan, start: Start, windows: Sequence[Window]) -> Prepared:
    batch = windows[0] if windows else None
    rendered = _render(run, plan, start, batch)
    described = query.describe(run, rendered, plan)
    if described.checkpoint:
        checkpoint.check_lookback(described.columns[described.checkpoint], run.options.lookback)
    window, further = None, windows[1:]
    if described.batched_by:
        # A query that does not mention its batch can give them all in one read.
        if all(_render(run, plan, start, other).sql == rendered.sql for other in further):
            further = []
        last = windows[0] if further else windows[-1]
        window = spans.between(described.columns[described.batched_by], windows[0].start, last.end)
    elif plan.mode == "backfill" and run.model.definition.backfill:
        window = spans.of_backfill(run, described, run.model.definition.backfill)
    span = window or (None if described.filters_itself else start.span)
    selection = strategies.of(run).selection(described, span) if span else EVERYTHING
    changes = []
    if plan.existing and plan.existing.is_table:
        mode = run.options.schema_policy if plan.kept_table else "full_refresh"
        changes = schema_diff.compare(plan.existing.columns, described.columns, mode, described.stamp, described.blank)
    return Prepared(plan, start, rendered, described, changes, selection, window, batch, further)


def _render(run: Run, plan: Plan, start: Start, window: Window | None) -> Rendered:
    lowest = query.source_of(run).literal(start.span.lowest, start.span.column) if start.span else "null"
    incremental = plan.is_incremental and run.options.materialized == "incremental"
    rendered = run.model.render(incremental=incremental, checkpoint=lowest, window=window)
    return run.model.render(incremental=False) if rendered.filters_itself and not start.span else rendered
