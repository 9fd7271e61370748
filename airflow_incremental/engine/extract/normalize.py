"""Making staged rows fit a table that stays. Nothing here changes the table, or needs a lock on it."""

from __future__ import annotations

from dataclasses import replace

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.sources.filters import DEST, SOURCE, ColumnRange, is_set, typed
from airflow_incremental.engine.strategies.base import Strategy
from airflow_incremental.engine.strategies.rows import differ
from airflow_incremental.engine.table import indexes, keys, partitions, schema_change
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import commas, has_null, temporary

_MANY_ROWS = 1000
_MANY_SHARING = 100


def normalize(
    run: Run, changes: ChangeSet, strategy: Strategy, alteration: Alteration, lookback: ColumnRange | None
) -> ChangeSet:
    """
    Give the rows the table's types, leave out those that are not to be written, and find the partitions that they need.

    :param lookback: the range that was read, if most of its rows are stored already.
    """
    session, query, table = run.session, changes.query, alteration.table
    with run.log.step("check schema"):
        alteration = schema_change.settle(session, alteration, query, lambda: changes.staged)
        schema_change.conform(session, changes.rows, query, alteration.loaded(query))
    run.log.schema_changes(alteration.changes)
    is_indexed = table.owned or any(map(indexes.IndexSpec(tuple(query.key)).is_served_by, table.indexes))
    changes = replace(changes, alteration=alteration, is_indexed=is_indexed)
    # Where the table can hold a key twice, one copy being current says nothing of the other.
    is_unique = strategy.one_row_per_key and indexes.keep_unique(table.indexes, query.key)
    with run.log.step("check rows"):
        if lookback and changes.size > _MANY_ROWS and is_unique and not alteration.changes_table:
            changes = _without_unchanged(run, changes, typed(lookback.lowest, lookback.column))
        if query.key and changes.size:
            found = keys.stats(session, changes.rows, query.named(query.key))
            removed = strategy.deduplicate(run, changes.rows, query, changes.columns) if found.has_duplicates else 0
            changes = replace(changes, null_patterns=found.null_patterns, size=changes.size - removed)
            if changes.size - sum(pattern.keys for pattern in found.null_patterns) > _MANY_SHARING:
                # Or the planner, taking a few large keys for many, may go through the stage for each stored row.
                planner.sample(session, changes.rows, query.key)
        if query.flag:
            changes = _without_flagged(run, changes, is_set(query.flag))
        return replace(changes, new_partitions=partitions.missing(run, query, table, changes.rows))


def _without_unchanged(run: Run, changes: ChangeSet, lowest: str) -> ChangeSet:
    """
    Keep only the keys that have a row which is flagged as deleted, or is not stored as it is.

    The stored rows lie together in the checkpoint's index, which is far quicker than a look-up for each.
    """
    query, key, kept = changes.query, commas(changes.query.key), temporary("differing")
    same = " and ".join(f"{DEST}.{name} = {SOURCE}.{name}" for name in (*query.key, query.checkpoint))
    # The table need not have the flag's column, and so may hold what looks like the same row.
    flagged = f"union all select {key} from {changes.rows} where {is_set(query.flag)}" if query.flag else ""
    with planner.without(run.session, planner.JOIN_IN_BULK):
        size = run.session.execute(f"""
            create temporary table {kept} on commit drop as
            with changed as materialized (
                select {key} from {changes.rows} {SOURCE} where not exists (
                    select from {changes.table.relation} {DEST}
                    where {DEST}.{query.checkpoint} >= {lowest} and {same}
                        and not {differ([column.name for column in changes.compared])})
                {flagged})
            select * from {changes.rows} where ({key}) in (select {key} from changed)
            union all
            select * from {changes.rows} where {has_null(query.key)}""")
    return replace(changes, rows=kept, size=size)


def _without_flagged(run: Run, changes: ChangeSet, is_flagged: str) -> ChangeSet:
    """Take out the rows that have ``deleted_column`` set, and list the keys that this leaves without a row."""
    query, rows, key, listed = changes.query, changes.rows, commas(changes.query.key), temporary("deleted")
    taken = run.session.execute(f"""
        create temporary table {listed} on commit drop as
        select {key} from {rows} where {is_flagged} except select {key} from {rows} where not {is_flagged};
        delete from {rows} where {is_flagged}""")
    flagged = keys.listed(run.session, listed, query.named(query.key)) if taken else None
    return replace(changes, size=changes.size - taken, flagged=flagged)
