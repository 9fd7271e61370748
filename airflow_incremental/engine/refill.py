"""A full refresh within the same table, for when more hangs on it than a swap would carry over."""

from __future__ import annotations

from dataclasses import replace

from psycopg2 import errorcodes

from airflow_incremental.engine import checks, indexes, load, schema_change, staging
from airflow_incremental.engine.checks import Subject
from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.prepare import Prepared
from airflow_incremental.engine.query import Query, moment
from airflow_incremental.engine.schema_change import Alteration
from airflow_incremental.engine.strategies import by_value, keys, merge
from airflow_incremental.engine.strategies.batch import STAGE, Batch, Counts
from airflow_incremental.engine.strategies.keys import DEST, SOURCE
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.tables import casts, deletes


def refill(run: Run, prepared: Prepared, table: Table, turn: Turn) -> Counts:
    query, size = prepared.query, staging.stage(run, prepared, turn)
    alteration = _to_first_load(table, query)
    schema_change.conform(run.session, STAGE, query, alteration.loaded(query))
    batch, later = load.make_ready(run, prepared, alteration, size, turn)
    load.allow_changes(run, table)
    with run.report.step("apply"):
        keyed = _identified(run, batch)
        cleared = _discard_unfit_values(run, alteration, keyed.query.key if keyed else [])
        with schema_change.altered(run, alteration):
            counts = _replace_rows(run, batch, keyed)
            if query.stamp:
                stamp = moment(turn.clock, query.columns[query.stamp])
                run.session.execute(f"update {table.relation} set {query.stamp} = {stamp} where {query.stamp} is null")
    load.finish(run, batch, later, counts)
    checks.verify(run, Subject(table.relation, alteration.columns, query))
    return replace(counts, deleted=counts.deleted + cleared)


def _to_first_load(table: Table, query: Query) -> Alteration:
    stored, incoming = table.columns, query.columns
    return Alteration(
        table,
        added=[column for name, column in incoming.items() if name not in stored],
        dropped=[column for name, column in stored.items() if name not in incoming and not column.self_filling],
        retyped=[
            replace(column, type=incoming[name].type, collation=incoming[name].collation)
            for name, column in stored.items()
            if name in incoming and _needs_retyping(column, incoming[name])
        ],
    )


def _needs_retyping(stored: Column, incoming: Column) -> bool:
    if stored.identity:
        return not stored.type.holds(incoming.type)
    return not stored.generated and stored.type_sql != incoming.type_sql


def _discard_unfit_values(run: Run, alteration: Alteration, key: list[Name]) -> int:
    """Old values that do not fit the new types are about to be replaced anyway. Returns how many rows went."""
    table = alteration.table
    alteration.emptied = [
        column
        for column in alteration.retyped
        if casts.first_loss(run.session, table.relation, table.columns[column.name], column.type)
    ]
    if not any(column.not_null or column.type.is_domain or column.name in key for column in alteration.emptied):
        return 0
    deleted = deletes.delete_rows(run.session, table, f"select tableoid, ctid from {table.relation}")
    run.session.execute("set constraints all immediate")
    return deleted


def _replace_rows(run: Run, batch: Batch, keyed: Batch | None) -> Counts:
    if keyed:
        try:
            with run.session.savepoint():
                return _replace_by_key(run, keyed)
        except DatabaseError as error:
            # An update cannot have two rows trade the values of a unique column, nor set an identity.
            if error.code not in (errorcodes.UNIQUE_VIOLATION, errorcodes.GENERATED_ALWAYS):
                raise
    return by_value.replace(run, batch)


def _identified(run: Run, batch: Batch) -> Batch | None:
    """The batch under a key by which rows can be updated in place, which spares the foreign keys that refer to them."""
    usable = {column.name for column in batch.columns} & batch.table.columns.keys()
    if run.options.merges and usable.issuperset(batch.query.key):
        return batch
    for index in sorted(batch.table.indexes, key=lambda index: not index.primary):
        key = [name for name in index.columns if name and name in usable]
        if index.unique and len(key) == len(index.columns):
            found = keys.survey(run.session, STAGE, batch.query.named(key))
            if not found.has_duplicates:
                query = replace(batch.query, key=key)
                return replace(batch, query=query, shapes=found.shapes, is_indexed=not index.partial)
    return None


def _replace_by_key(run: Run, batch: Batch) -> Counts:
    table, key = batch.table, batch.query.key
    is_unique = indexes.keep_unique(table.indexes, key)
    stored = keys.survey(run.session, table.relation, batch.query.named(key), is_unique=is_unique)
    gone = [
        f"""select tableoid, ctid from {table.relation} {DEST} where {shape.of(DEST)}
            and not exists (select from {STAGE} {SOURCE} where {shape.joins(DEST, SOURCE)})"""
        for shape in stored.shapes
    ]
    copies = f"""
        select home, place from (
            select tableoid, ctid, row_number() over (partition by {commas(key)}) from {table.relation}
        ) numbered(home, place, copy) where copy > 1"""
    doomed = " union ".join([*gone, copies] if stored.has_duplicates else gone)
    deleted = deletes.delete_rows(run.session, table, doomed) if doomed else 0
    counts = merge.merge(run, batch, [column.name for column in batch.columns])
    return replace(counts, deleted=deleted)
