"""Putting a run's rows into a table that stays as it is, but for the schema changes allowed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from airflow_incremental.engine import checks, indexes, partitions, schema_change, staging, strategies
from airflow_incremental.engine.checks import Subject
from airflow_incremental.engine.context import NeedsWholeTable, Run, Turn
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.schema_change import Alteration
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.selection import typed
from airflow_incremental.engine.strategies import joins, keys, removal, rereads
from airflow_incremental.engine.strategies.batch import STAGE, Batch, Counts
from airflow_incremental.engine.strategies.keys import DEST, KeyList
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres import locks, planner
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Name, Relation, temporary

_MANY_ROWS = 1000
_BROUGHT = temporary("brought")


def increment(run: Run, prepared: Prepared, table: Table, turn: Turn) -> tuple[Counts, Relation]:
    """Also returns the table that holds the rows that were read."""
    session, described, strategy = run.session, prepared.query, strategies.of(run)
    # So that a run which they fail has them in its history.
    run.report.result.schema_changes = prepared.changes
    schema_change.refuse_early(run, table, described, prepared.changes)
    size, gone = staging.stage_and_compare(run, prepared, table, turn)
    everything = STAGE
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
    batch, later = make_ready(run, prepared, alteration, size, turn)
    counts = _apply(run, batch, alteration, gone)
    finish(run, batch, later, counts)
    if run.options.checks:
        _check(run, batch, alteration.columns, prepared.batch)
    return counts, everything


def make_ready(
    run: Run, prepared: Prepared, alteration: Alteration, size: int, turn: Turn
) -> tuple[Batch, list[indexes.Wanted]]:
    """Do all that needs no exclusive lock. Also returns the indexes that must wait for the columns or the rows."""
    described, table, strategy = prepared.query, alteration.table, strategies.of(run)
    loaded, shapes = alteration.loaded(described), []
    with run.report.step("check rows"):
        if described.key and size:
            found = keys.survey(run.session, STAGE, described.named(described.key))
            shapes = found.shapes
            size -= strategy.tidy(run, STAGE, described, list(loaded.values())) if found.has_duplicates else 0
        taken, flagged = removal.take_flagged(run, described)
        lacking = partitions.lacking(run, described, table, STAGE)
    if turn.is_shared and (lacking or alteration.changes_table or _needs_upkeep(run, described, table)):
        raise NeedsWholeTable
    present = indexes.drop_outdated(run, described, table)
    later = [
        index
        for index in indexes.missing(run, described, alteration.columns, present)
        if not indexes.try_to_create(run, table, index)
    ]
    partitions.add(run, table, lacking)
    batch = Batch(
        table=replace(table, indexes=present),
        query=described,
        columns=list(loaded.values()),
        size=size - taken,
        shapes=shapes,
        is_indexed=table.owned or any(map(indexes.Wanted(tuple(described.key)).is_served_by, present)),
        clock=turn.clock,
        window=prepared.window,
        flagged=flagged,
        always_loaded=prepared.start.always_loaded or (),
    )
    return batch, later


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
    changes_logging = run.options.changes_logging(table.unlogged)
    if later or changes_logging:
        # Postgres alters no table that has deferred checks outstanding.
        run.session.execute("set constraints all immediate")
    indexes.create(run, table, later)
    if changes_logging:
        statement = f"alter table {table.relation} set {'unlogged' if run.options.unlogged else 'logged'}"
        locks.run_exclusively(run.session, statement, table, run.options.lock_wait)


def _apply(run: Run, batch: Batch, alteration: Alteration, gone: KeyList | None) -> Counts:
    if batch.window or gone or batch.flagged or (batch.size and batch.query.key):
        allow_changes(run, batch.table)
    with run.report.step("apply"), schema_change.altered(run, alteration):
        # Rows leave first, since a new one may take over a unique value.
        flagged = removal.delete(run, batch, batch.flagged)
        removed = removal.remove(run, batch, gone)
        is_due = batch.size or (batch.window and not batch.query.key)
        counts = strategies.of(run).apply(run, batch) if is_due else Counts()
    return replace(counts, deleted=counts.deleted + flagged + removed, flagged=flagged)


def _check(run: Run, batch: Batch, columns: Collection[Name], window: Window | None) -> None:
    """With a key, the rows are checked as they now stand in the table, where a merge may have kept old values."""
    table, rows = batch.table.relation, STAGE
    if batch.query.key:
        stored, rows = KeyList(STAGE, batch.shapes).rows_in(table, "*", batch.query.is_live(DEST)), _BROUGHT
        with run.report.step("checks"), joins.steered(run, batch, batch.shapes):
            run.session.execute(Into.temporary(rows).filled_by(stored))
    else:
        columns = [column.name for column in batch.columns]
    checks.verify(run, Subject(table, columns, batch.query, rows, window))


def _needs_upkeep(run: Run, described: Query, table: Table) -> bool:
    """Whether the run would change more of the table than its rows and columns."""
    reindexes = indexes.outdated(run, described, table) or indexes.missing(run, described, table.columns, table.indexes)
    return bool(reindexes) or table.refuses_changes or run.options.changes_logging(table.unlogged)
