"""Looking at what a run would do, without changing anything."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airflow_incremental.engine import checkpoint, failure, schema_change
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import plan_after_hooks
from airflow_incremental.engine.prepare import Prepared, prepare
from airflow_incremental.engine.result import SchemaChange, SchemaDiff
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import split_table
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.tables.views import View


def diff_schema(run: Run) -> SchemaDiff:
    if not catalog.exists(run.session, run.target):
        return SchemaDiff(run.target.label, "create", "the target does not exist yet")
    try:
        # The query may rely on its pre_hook, so that runs too, and is rolled back.
        with run.session.transaction(commit=False):
            run.take_turn()
            plan = plan_after_hooks(run)
            diff = _judge(run, prepare(run, plan))
            return replace(diff, is_fresh_start=plan.mode == "full_refresh" and run.options.full_refresh)
    except DatabaseError as error:
        failure.explain(run, error)
        raise


def resume_point(session: Session, target: str, column: str, default_schema: str | None) -> Any:
    schema, name = split_table(target)
    with session.transaction(commit=False):
        table = catalog.inspect(session, catalog.locate(session, schema or default_schema, name))
        point = checkpoint.current(session, table, column) if table else None
    return point and point.value


def foresee_changes(run: Run, prepared: Prepared, table: Table) -> tuple[list[SchemaChange], list[View]]:
    """What a run would do to the table's columns, and the views that it would make anew. Raises as the run would."""
    schema_change.refuse_early(run, table, prepared.query, prepared.changes)
    is_retyped = any(change.kind == "changed" for change in prepared.changes)
    has_literals = any(column.untyped for column in prepared.query.columns.values())
    # Only those depend on values, and to look at the rows of another database is to copy them.
    rows = prepared.query.reader.peek(prepared.selection) if is_retyped or has_literals else None
    alteration = schema_change.settle(run.session, table, prepared.query, prepared.changes, rows)
    return alteration.changes, schema_change.views_in_the_way(run.session, alteration)


def _judge(run: Run, prepared: Prepared) -> SchemaDiff:
    plan, table = prepared.plan, prepared.plan.kept_table
    diff = SchemaDiff(run.target.label, plan.mode, plan.reason, prepared.changes)
    if table is None:
        return diff
    try:
        changes, _ = foresee_changes(run, prepared, table)
    except DatabaseError:
        raise
    except IncrementalError as conflict:
        return replace(diff, failure=conflict.message(with_sample=False))
    return replace(diff, changes=changes)
