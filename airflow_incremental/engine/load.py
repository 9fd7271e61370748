"""Putting a run's rows into a table that stays as it is, but for the schema changes allowed."""

from __future__ import annotations

from dataclasses import replace

from airflow_incremental.engine import indexes, query, schema_change, strategies
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.schema_change import Alteration
from airflow_incremental.engine.strategies.batch import STAGE, Batch, Counts
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.catalog import Table


def increment(run: Run, prepared: Prepared, table: Table, select: str) -> Counts:
    described, strategy = prepared.query, strategies.of(run)
    schema_change.refuse_early(run, table, described, prepared.changes)
    stage(run, select)
    with run.report.step("check schema"):
        alteration = schema_change.settle(run.session, table, described, prepared.changes, STAGE)
    run.report.schema_changes(alteration.changes)
    batch, later = make_ready(run, described, alteration)
    batch = replace(batch, always_loaded=prepared.start.always_loaded or ())
    if batch.size and run.options.strategy != "append":
        allow_changes(run, table)
    with run.report.step("apply"), schema_change.altered(run, alteration):
        counts = strategy.apply(run, batch) if batch.size else Counts()
    finish(run, table, later)
    return counts


def stage(run: Run, select: str) -> None:
    with run.report.step("read"):
        run.report.result.rows_read = run.session.execute(f"create temporary table {STAGE} on commit drop as {select}")
        query.forget(run.session)


def make_ready(run: Run, described: Query, alteration: Alteration) -> tuple[Batch, list[indexes.Wanted]]:
    """Do all that needs no exclusive lock. Also returns the indexes that must wait for the columns or the rows."""
    table, loaded = alteration.table, alteration.loaded(described)
    with run.report.step("check rows"):
        schema_change.conform(run.session, STAGE, described, loaded)
        removed = strategies.of(run).tidy(run, STAGE, described, list(loaded.values()))
    columns = table.columns.keys() - {column.name for column in alteration.dropped} | loaded.keys()
    wanted = indexes.missing(run, described, columns, table.indexes)
    later = [index for index in wanted if not indexes.try_to_create(run, table, index)]
    return Batch(table, described, list(loaded.values()), run.report.result.rows_read - removed), later


def allow_changes(run: Run, table: Table) -> None:
    if table.refuses_changes:
        statement = f"alter table {table.relation} replica identity full"
        locks.run_exclusively(run.session, statement, table, run.options.lock_wait)
        run.report.warn("The table is published and had no replica identity, so it now has REPLICA IDENTITY FULL")


def finish(run: Run, table: Table, later: list[indexes.Wanted]) -> None:
    changes_logging = run.options.unlogged not in (None, table.unlogged)
    if later or changes_logging:
        # Postgres alters no table that has deferred checks outstanding.
        run.session.execute("set constraints all immediate")
    indexes.create(run, table, later)
    if changes_logging:
        statement = f"alter table {table.relation} set {'unlogged' if run.options.unlogged else 'logged'}"
        locks.run_exclusively(run.session, statement, table, run.options.lock_wait)
