"""Putting a run's rows into a table that stays as it is, but for the schema changes allowed."""

from __future__ import annotations

from dataclasses import replace

from airflow_incremental.engine import indexes, schema_change, strategies
from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.schema_change import Alteration
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.selection import typed
from airflow_incremental.engine.strategies import keys, rereads
from airflow_incremental.engine.strategies.batch import STAGE, Batch, Counts
from airflow_incremental.postgres import locks, planner
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Relation

_MANY_ROWS = 1000


def increment(run: Run, prepared: Prepared, table: Table, turn: Turn) -> tuple[Counts, Relation]:
    """Also returns the table that holds the rows that were read."""
    session, described, strategy = run.session, prepared.query, strategies.of(run)
    schema_change.refuse_early(run, table, described, prepared.changes)
    size, everything = stage(run, prepared, turn), STAGE
    with run.report.step("check schema"):
        alteration = schema_change.settle(session, table, described, prepared.changes, STAGE)
        schema_change.conform(session, STAGE, described, alteration.loaded(described))
    run.report.schema_changes(alteration.changes)
    span = prepared.start.span if run.options.lookback and size > _MANY_ROWS else None
    # Where the table can hold a key twice, one copy being current says nothing of the other.
    is_unique = strategy.one_row_per_key and indexes.keep_unique(table.indexes, described.key)
    if span and is_unique and not alteration.changes_table:
        compared = [name for name in alteration.loaded(described) if name != described.stamp]
        with run.report.step("check rows"):
            size = rereads.narrow_stage(session, table.relation, described, compared, typed(span.lowest, span.column))
        everything = rereads.EVERYTHING_READ
    batch, later = make_ready(run, described, alteration, size)
    batch = replace(batch, always_loaded=prepared.start.always_loaded or ())
    if batch.size and run.options.strategy != "append":
        allow_changes(run, table)
    with run.report.step("apply"), schema_change.altered(run, alteration):
        counts = strategy.apply(run, batch) if batch.size else Counts()
    finish(run, batch, later, counts)
    return counts, everything


def stage(run: Run, prepared: Prepared, turn: Turn) -> int:
    read(run, prepared, turn, Into.temporary(STAGE))
    return run.report.result.rows_read


def read(run: Run, prepared: Prepared, turn: Turn, into: Into) -> None:
    with run.report.step("read"):
        run.report.result.rows_read = prepared.query.copy(prepared.selection, into, turn.clock)
    prepared.query.reader.close()
    planner.prepare_for_bulk_work(run.session)


def make_ready(run: Run, described: Query, alteration: Alteration, size: int) -> tuple[Batch, list[indexes.Wanted]]:
    """Do all that needs no exclusive lock. Also returns the indexes that must wait for the columns or the rows."""
    table, loaded, strategy = alteration.table, alteration.loaded(described), strategies.of(run)
    shapes = []
    with run.report.step("check rows"):
        if described.key and size:
            found = keys.survey(run.session, STAGE, described.named(described.key))
            shapes = found.shapes
            size -= strategy.tidy(run, STAGE, described, list(loaded.values())) if found.has_duplicates else 0
    present = indexes.drop_outdated(run, described, table)
    columns = table.columns.keys() - {column.name for column in alteration.dropped} | loaded.keys()
    later = [
        index
        for index in indexes.missing(run, described, columns, present)
        if not indexes.try_to_create(run, table, index)
    ]
    is_indexed = table.owned or any(map(indexes.Wanted(tuple(described.key)).is_served_by, present))
    table = replace(table, indexes=present)
    return Batch(table, described, list(loaded.values()), size, shapes, is_indexed), later


def allow_changes(run: Run, table: Table) -> None:
    if table.refuses_changes:
        statement = f"alter table {table.relation} replica identity full"
        locks.run_exclusively(run.session, statement, table, run.options.lock_wait)
        run.report.warn("The table is published and had no replica identity, so it now has REPLICA IDENTITY FULL")


def finish(run: Run, batch: Batch, later: list[indexes.Wanted], counts: Counts) -> None:
    table = batch.table
    if table.owned and counts.inserted > max(_MANY_ROWS, table.estimated_rows):
        # The next run would plan for a table half this size, or less.
        with run.report.step("analyze"):
            planner.sample(run.session, table.relation, batch.query.indexed)
    changes_logging = run.options.unlogged not in (None, table.unlogged)
    if later or changes_logging:
        # Postgres alters no table that has deferred checks outstanding.
        run.session.execute("set constraints all immediate")
    indexes.create(run, table, later)
    if changes_logging:
        statement = f"alter table {table.relation} set {'unlogged' if run.options.unlogged else 'logged'}"
        locks.run_exclusively(run.session, statement, table, run.options.lock_wait)
