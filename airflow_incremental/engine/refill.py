"""A full refresh within the same table, for when more hangs on it than a swap would carry over."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from psycopg2 import errorcodes

from airflow_incremental.engine import load, schema_change
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.schema_change import Alteration
from airflow_incremental.engine.strategies import by_value, keys, merge
from airflow_incremental.engine.strategies.batch import DEST, SOURCE, STAGE, Batch, Counts
from airflow_incremental.postgres import deletes
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, commas


def refill(run: Run, query: Query, table: Table, select: str) -> Counts:
    load.stage(run, select)
    alteration = _to_first_load(table, query)
    batch, later = load.make_ready(run, query, alteration)
    with run.report.step("apply"), ExitStack() as stack:
        cleared = 0
        try:
            with run.session.savepoint():
                stack.enter_context(schema_change.altered(run, alteration))
        except DatabaseError as error:
            if not error.is_about_values:
                raise
            # The old values do not fit the new types, and are about to be replaced anyway.
            cleared = deletes.delete_rows(run.session, table, f"select tableoid, ctid from {table.relation}")
            run.session.execute("set constraints all immediate")
            stack.enter_context(schema_change.altered(run, alteration))
        counts = _replace_rows(run, batch)
        if query.stamp:
            stamp = f"(select {query.stamp} from {STAGE} limit 1)"
            run.session.execute(f"update {table.relation} set {query.stamp} = {stamp} where {query.stamp} is null")
    load.finish(run, table, later)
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
    return not stored.generated and stored.type != incoming.type


def _replace_rows(run: Run, batch: Batch) -> Counts:
    if key := _row_identity(run, batch):
        try:
            with run.session.savepoint():
                return _replace_by_key(run, replace(batch, query=replace(batch.query, key=key)))
        except DatabaseError as error:
            # Row by row, two rows cannot trade the values of a unique column.
            if error.code not in (errorcodes.UNIQUE_VIOLATION, errorcodes.CARDINALITY_VIOLATION):
                raise
    return by_value.replace_rows(run, batch, "true")


def _row_identity(run: Run, batch: Batch) -> list[Name]:
    """Columns by which rows can be updated in place, which spares the foreign keys that refer to them."""
    primary = next((index.columns for index in batch.table.indexes if index.primary), ())
    key = batch.query.key if run.options.strategy == "merge" else [name for name in primary if name]
    loaded = {column.name for column in batch.columns}
    return key if all(name in loaded and name in batch.table.columns for name in key) else []


def _replace_by_key(run: Run, batch: Batch) -> Counts:
    table, key = batch.table, batch.query.key
    gone = [
        f"""select tableoid, ctid from {table.relation} {DEST} where {shape.of(DEST)}
            and not exists (select from {STAGE} {SOURCE} where {shape.joins(DEST, SOURCE)})"""
        for shape in keys.shapes(run.session, table.relation, key)
    ]
    copies = f"""
        select home, place from (
            select tableoid, ctid, row_number() over (partition by {commas(key)}) from {table.relation}
        ) numbered(home, place, copy) where copy > 1"""
    deleted = deletes.delete_rows(run.session, table, " union ".join([*gone, copies]))
    counts = merge.merge(run, batch, [column.name for column in batch.columns])
    return replace(counts, deleted=deleted)
