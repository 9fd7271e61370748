"""From a plan to a query that is ready to be read: find the start, render, describe, diff."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from airflow_incremental.engine import checkpoint, query, schema_diff, strategies
from airflow_incremental.engine.checkpoint import Start
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import Plan
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import SchemaChange
from airflow_incremental.engine.sources.selection import EVERYTHING, Selection
from airflow_incremental.model.model import Rendered
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name

_FULL_LOAD = Start("this is a full load")


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    start: Start
    rendered: Rendered
    query: Query
    changes: list[SchemaChange]
    selection: Selection


def prepare(run: Run, plan: Plan) -> Prepared:
    written, table = run.options.checkpoint_column, plan.kept_table
    start = checkpoint.find_start(run, table, written) if written and table and plan.is_incremental else _FULL_LOAD
    prepared = _prepare(run, plan, start)
    # The query's columns can overturn the plan, and then the query itself must be rendered anew.
    if table and run.options.allow_full_refresh and any(change.action == "rebuild" for change in prepared.changes):
        plan = replace(plan, mode="full_refresh", reason="the schema changed and on_schema_change is 'full_refresh'")
        start = _FULL_LOAD
    elif table and start.point and not sorts_alike(prepared.query, table.columns):
        start = start.from_scratch("the checkpoint column sorts differently in the table and in the query")
    else:
        return prepared
    prepared.query.reader.close()
    return _prepare(run, plan, start)


def sorts_alike(described: Query, stored: Mapping[Name, Column]) -> bool:
    name = described.checkpoint
    if name is None or name not in stored:
        return False
    return checkpoint.ordering(stored[name]) == checkpoint.ordering(described.columns[name])


def _prepare(run: Run, plan: Plan, start: Start) -> Prepared:
    lowest = query.source_of(run).literal(start.span.lowest, start.span.column) if start.span else "null"
    rendered = run.model.render(incremental=plan.is_incremental, checkpoint=lowest)
    if rendered.filters_itself and not start.span:
        rendered = run.model.render(incremental=False)
    described = query.describe(run, rendered, plan)
    selection = EVERYTHING
    if described.checkpoint:
        checkpoint.check_lookback(described.columns[described.checkpoint], run.options.lookback)
        if start.span and not described.filters_itself:
            selection = strategies.of(run).selection(described, start.span)
    changes = []
    if plan.existing and plan.existing.is_table:
        mode = run.options.schema_policy if plan.kept_table else "full_refresh"
        changes = schema_diff.compare(plan.existing.columns, described.columns, mode, described.stamp)
    return Prepared(plan, start, rendered, described, changes, selection)
