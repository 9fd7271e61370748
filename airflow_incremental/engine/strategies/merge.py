"""MERGE: one row per key, written only if it has changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.sources.filters import DEST, SOURCE, ColumnRange, RowFilter, WholeKeys
from airflow_incremental.engine.strategies import joins
from airflow_incremental.engine.strategies.base import Strategy, delete_namesakes, predicates
from airflow_incremental.engine.strategies.rows import differ, row_hash
from airflow_incremental.engine.table import keys
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, Relation, commas

_MERGE_RETURNS_SINCE = 170000


class Merge(Strategy):
    one_row_per_key = True

    def row_filter(self, query: Query, span: ColumnRange) -> RowFilter:
        if query.checkpoint and span.before:
            # What is newest of a key may lie outside a backfill's window.
            return RowFilter(span, query.key, "any")
        return super().row_filter(query, span)

    def whole_keys(self, query: Query) -> WholeKeys:
        if query.checkpoint is None or (query.checkpoint in query.updatable and not query.flag):
            return None
        # No stored checkpoint can tell that a NULL-stamped row is outdated, so its successors are read with it.
        return "unstamped"

    def deduplicate(self, run: Run, rows: Relation, query: Query, columns: list[Column]) -> int:
        """Leave one row per key: the newest by checkpoint, or one of several that are identical."""
        session, key = run.session, commas(query.key)
        # The flag decides what becomes of the key, even if the table has no column for it.
        value = row_hash(column for column in (*columns, query.flag) if column and column.name != query.stamp)
        newest_first = f"order by {query.ordered_by} desc nulls last" if query.ordered_by else ""
        removed = session.execute(f"""
            delete from {rows} where ctid in (
                select row_ctid from (
                    select ctid, rank() over (partition by {key} {newest_first}),
                        row_number() over (partition by {key}, {value})
                    from {rows}) ranked(row_ctid, age, copy)
                where age > 1 or copy > 1)""")
        if conflicts := keys.repeated(session, rows, query.key):
            raise _conflict(query, *conflicts)
        return removed

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        return delete_namesakes(run, changes) + merge(run, changes, changes.query.updatable, predicates(run, changes))


def merge(run: Run, changes: ChangeSet, updatable: list[Name], limits: Sequence[str] = ()) -> Counts:
    """Merge the rows into the table. ``limits`` are conditions that a stored row must meet to count as a match."""
    table, session = changes.table.relation, run.session
    names = [column.name for column in changes.columns]
    inserted = written = 0
    for pattern in changes.null_patterns:
        same_key = pattern.joins(SOURCE, DEST)
        matches = " and ".join([same_key, *limits])
        wanted = pattern.of(SOURCE)
        if limits:
            # A row whose key lies beyond the limits is inserted, as in dbt, but not again each time it is read.
            is_stored = f"{same_key} and not {differ([column.name for column in changes.compared])}"
            wanted += f" and not exists (select from {table} {DEST} where {is_stored})"
        source = f"(select * from {changes.rows} {SOURCE} where {wanted})"
        # In key order, the look-ups walk the index instead of jumping about in it.
        statement = f"""
            merge into {table} {DEST} using ({source} order by {commas(changes.query.key)}) {SOURCE} on {matches}
            {_when_matched(changes, updatable)}
            when not matched then insert ({commas(names)}) overriding system value
                values ({commas(names, f"{SOURCE}.")})"""
        with joins.steered(run, changes, [pattern]):
            if session.info.server_version >= _MERGE_RETURNS_SINCE:
                new, total = session.row(f"""
                    with written as ({statement} returning merge_action() as action)
                    select count(*) filter (where action = 'INSERT'), count(*) from written""")
            else:
                is_new = f"not exists (select from {table} {DEST} where {matches})"
                new = session.value(f"select count(*) from {source} {SOURCE} where {is_new}")
                total = session.execute(statement)
        inserted, written = inserted + new, written + total
    return Counts(inserted=inserted, updated=max(0, written - inserted))


def identified(run: Run, changes: ChangeSet) -> ChangeSet | None:
    """The change set under a key by which rows can be updated, which spares the foreign keys that refer to them."""
    usable = {column.name for column in changes.columns} & changes.table.columns.keys()
    if run.options.merges and usable.issuperset(changes.query.key):
        return changes
    for index in sorted(changes.table.indexes, key=lambda index: not index.primary):
        key = [name for name in index.columns if name and name in usable]
        if index.unique and len(key) == len(index.columns):
            found = keys.stats(run.session, changes.rows, changes.query.named(key))
            if not found.has_duplicates:
                query = replace(changes.query, key=key)
                return replace(changes, query=query, null_patterns=found.null_patterns, is_indexed=not index.partial)
    return None


def _when_matched(changes: ChangeSet, updatable: list[Name]) -> str:
    # An identity column may refuse even its own value.
    fixed = [column.name for column in changes.columns if column.identity and column.name in changes.query.key]
    changing = [column.name for column in changes.compared if column.name in updatable and column.name not in fixed]
    if not changing:
        return ""
    written = [*changing, changes.query.stamp] if changes.query.stamp else changing
    assignments = commas(f"{name} = {SOURCE}.{name}" for name in written)
    return f"when matched and {differ(changing)} then update set {assignments}"


def _conflict(query: Query, occur: str, sample: str) -> IncrementalError:
    if query.ordered_by:
        cause = f"{occur} more than once with different values at the same {query.ordered_by.label}."
        remedy = f"Return one row per key and {'checkpoint value' if query.checkpoint else 'event time'}"
    else:
        cause = f"{occur} more than once with different values."
        remedy = "Set checkpoint_column so that the newest wins"
    other = (
        "remove unique_key" if query.ordered_by and not query.checkpoint else "use incremental_strategy='delete+insert'"
    )
    return IncrementalError(cause, f"{remedy}, add columns to unique_key, or {other}.", sample=sample)
