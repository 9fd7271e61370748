"""Slowly changing dimensions of type 2: a change closes a key's current row and opens another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.query import Query, moment
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ALL_ROWS, DEST, SOURCE, RowFilter
from airflow_incremental.engine.strategies import joins, snapshot_columns
from airflow_incremental.engine.strategies.base import Strategy
from airflow_incremental.engine.strategies.rows import normalized
from airflow_incremental.engine.strategies.snapshot_columns import Versions, as_type_of
from airflow_incremental.engine.table import key_expressions, keys
from airflow_incremental.engine.table.keys import KeyList, NullPattern
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog, planner
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas, temporary
from airflow_incremental.postgres.types import TEXT

_CHANGED, _DATED = temporary("changed"), temporary("dated")


class Snapshot(Strategy):
    one_row_per_key = True
    keeps_history = True

    def meta_columns(self, run: Run, outputs: Mapping[Name, Column], key: list[Name], decision: Decision) -> Versions:
        return snapshot_columns.describe(run, outputs, key, decision.kept_table)

    def changed_only(self, run: Run, query: Query, table: Table) -> RowFilter | None:
        # Staging a million rows to find a few takes twice as long as joining the source to the table, which Postgres
        # can also do in parallel. But the keys must then be counted in a second pass, so the query has to be cheap.
        stored = {name: column.type_sql for name, column in table.columns.items()}
        if run.model.source_conn_id or any(stored.get(name) != each.type_sql for name, each in query.columns.items()):
            return None
        rows = query.reader.peek(ALL_ROWS)
        if query.key_expressions or not planner.is_one_scan(run.session, rows):
            return None
        planner.begin_bulk_work(run.session)
        with run.log.step("check rows"):
            found = keys.stats(run.session, rows, query.named(query.key))
        if found.has_duplicates:
            return None
        # Keys with a NULL in them find no match here, and are compared once they are staged.
        same_key = NullPattern(dict.fromkeys(query.key, False)).joins(SOURCE, DEST)
        is_same = f"{same_key} and {_is_stored(query, query.columns.values())}"
        total = sum(pattern.keys for pattern in found.null_patterns)
        return RowFilter(unless=f"exists (select from {table.relation} {DEST} where {is_same})", examined=total)

    def deduplicate(self, run: Run, rows: Relation, query: Query, columns: list[Column]) -> int:
        occur, sample = keys.repeated(run.session, rows, query.key) or ("", "")
        raise IncrementalError(
            f"{occur} more than once, and a snapshot has one current row for each.",
            "Return one row per key, or add columns to unique_key.",
            sample=sample,
        )

    def first_values(self, query: Query, clock: datetime) -> dict[Name, str]:
        versions = _versions(query)
        return _values(query, _dated(versions, versions.valid_from, clock), clock, is_deletion=False)

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        table, is_same = changes.table.relation, _is_stored(changes.query, changes.compared)
        changed = " union all ".join(
            f"""select * from {changes.rows} {SOURCE} where {pattern.of(SOURCE)}
                and not exists (select from {table} {DEST} where {pattern.joins(SOURCE, DEST)} and {is_same})"""
            for pattern in changes.null_patterns
        )
        with joins.steered(run, changes, changes.null_patterns):
            size = run.session.execute(Into.temporary(_CHANGED).filled_by(changed))
        if size and changes.query.key_expressions:
            size -= run.session.execute(f"""
                delete from {_CHANGED} {SOURCE} using {table} {DEST}
                where {key_expressions.are_namesakes(changes.query)} and {is_same}""")
        updated = _supersede(run, changes, is_deletion=False) if size else 0
        return Counts(inserted=size - updated, updated=updated)

    def remove(self, run: Run, changes: ChangeSet, gone: KeyList) -> int:
        """Close the current rows of keys that have left the source."""
        names, key = commas(column.name for column in changes.columns), commas(changes.query.key)
        current = gone.rows_in(changes.table.relation, names, changes.query.is_live(DEST))
        with joins.steered(run, changes, gone.null_patterns, gone.size):
            # A table that dbt began can have a key current twice.
            run.session.execute(Into.temporary(_CHANGED).filled_by(f"select distinct on ({key}) * from ({current}) c"))
        if changes.query.key_expressions:
            run.session.execute(f"""
                delete from {_CHANGED} {DEST} using {changes.staged} {SOURCE}
                where {key_expressions.are_namesakes(changes.query)}""")
            if catalog.is_empty(run.session, _CHANGED):
                run.session.later(f"drop table {_CHANGED}")
                return 0
        return _supersede(run, changes, is_deletion=True)


def _is_stored(query: Query, columns: Iterable[Column]) -> str:
    """SQL for whether the row ``DEST`` is the live version of the row ``SOURCE``, given that they share a key."""
    versions = _versions(query)
    if versions.watched is None and versions.dated_by:
        incoming = as_type_of(versions.dated_sql, versions.dated_by, versions.updated_at)
        stored = f"{DEST}.{versions.updated_at.name}"
        # A stamp that is earlier, or gone, leaves it to the values: the version may have been dated by its run.
        is_alike = " and ".join(_is_equal(each) for each in columns if each.name not in query.provided)
        is_earlier = f"{incoming} is null or {incoming} < {stored}"
        tests = [f"({incoming} is not distinct from {stored} or ({is_earlier}) and {is_alike})"]
    else:
        tests = [
            _is_equal(each) for each in columns if each.name in (versions.watched or ()) and each.name != query.stamp
        ]
        tests += (f"row({each.of(DEST)})::text = row({each.of(SOURCE)})::text" for each in versions.watched_expressions)
    return " and ".join([query.is_live(DEST), *tests])


def _supersede(run: Run, changes: ChangeSet, *, is_deletion: bool) -> int:
    """Make the rows of ``_CHANGED`` the newest of their keys. Returns how many of those keys were live."""
    query, session, table = changes.query, run.session, changes.table.relation
    versions, changed = _versions(query), keys.listed(session, _CHANGED, query.named(query.key))
    start, end, now = versions.valid_from, versions.valid_to, moment(changes.clock, versions.valid_from)
    proposed = now if is_deletion else _dated(versions, start, changes.clock)
    # A version lasts for at least one tick, and starts no earlier than the last one ended.
    free_from = f"""case when {versions.is_current(DEST)} then {DEST}.{start.name} + interval '1 microsecond'
        else {as_type_of(f"{DEST}.{end.name}", end, start)} end"""
    dated = " union all ".join(
        f"""select {SOURCE}.*, past.was_live as _incremental_was_live, past.has_open_end as _incremental_open_end,
                case when {proposed} >= past.free_from is not false then {proposed}
                    else greatest({now}, past.free_from) end as _incremental_start
            from {_CHANGED} {SOURCE}, lateral (
                select max({free_from}), bool_or({query.is_live(DEST)}),
                    max({free_from}) > greatest({now}, max({DEST}.{start.name})) + interval '1 day'
                from {table} {DEST} where {pattern.joins(SOURCE, DEST)}) past(free_from, was_live, has_open_end)
            where {pattern.of(SOURCE)}"""
        for pattern in changed.null_patterns
    )
    session.execute(Into.temporary(_DATED).filled_by(dated))
    is_namesake = query.key_expressions and f"{key_expressions.are_namesakes(query)} and {versions.is_current(DEST)}"
    if is_namesake:
        session.execute(f"""
            update {_DATED} {SOURCE} set _incremental_was_live = _incremental_was_live or {query.is_live(DEST)},
                _incremental_start = case when _incremental_start >= {free_from} then _incremental_start
                    else greatest({now}, {free_from}) end
            from {table} {DEST} where {is_namesake}""")
    live, never_ends = session.row(f"""
        select count(*) filter (where _incremental_was_live), bool_or(_incremental_open_end) from {_DATED}""")
    if never_ends:
        raise IncrementalError(
            f"the newest rows of some keys end in the future, in {end.name.label}.",
            "If such rows are the current ones, set dbt_valid_to_current to that date.",
        )
    begins = f"{SOURCE}._incremental_start"
    stamp = {query.stamp: moment(changes.clock, query.columns[query.stamp])} if query.stamp else {}
    closing = commas(f"{name} = {value}" for name, value in {end.name: as_type_of(begins, start, end), **stamp}.items())
    with joins.steered(run, changes, changed.null_patterns, changed.size):
        for pattern in changed.null_patterns:
            session.execute(f"""
                update {table} {DEST} set {closing} from {_DATED} {SOURCE}
                where {pattern.of(SOURCE)} and {pattern.joins(SOURCE, DEST)} and {versions.is_current(DEST)}""")
    if is_namesake:
        session.execute(f"update {table} {DEST} set {closing} from {_DATED} {SOURCE} where {is_namesake}")
    if not is_deletion or run.options.on_hard_delete == "new_record":
        own = {**_values(query, begins, changes.clock, is_deletion=is_deletion), **stamp}
        names = [column.name for column in changes.columns]
        session.execute(f"""
            insert into {table} ({commas(names)}) overriding system value
            select {commas(own.get(name, name) for name in names)} from {_DATED} {SOURCE}""")
    session.later(f"drop table {_CHANGED}, {_DATED}")
    return int(live)


def _values(query: Query, start: str, clock: datetime, *, is_deletion: bool) -> dict[Name, str]:
    """SQL for the snapshot's own columns of a new version of the row ``SOURCE``."""
    versions = _versions(query)
    parts = " || '|' || ".join(
        f"coalesce(({value})::varchar, '')" for value in (*(query.key_expressions or query.key), start)
    )
    updated_at = versions.updated_at
    values = {
        versions.scd_id.name: f"md5({parts})",
        updated_at.name: moment(clock, updated_at) if is_deletion else _updated_at(versions, clock),
        versions.valid_from.name: start,
        versions.valid_to.name: versions.open_end or f"null::{versions.valid_to.type}",
    }
    return values | ({versions.is_deleted.name: f"'{is_deletion}'::text"} if versions.is_deleted else {})


def _dated(versions: Versions, column: Column, clock: datetime) -> str:
    """When the row ``SOURCE`` says that it changed, or else now."""
    source, now = versions.dated_by, moment(clock, column)
    return f"coalesce({as_type_of(versions.dated_sql, source, column)}, {now})" if source else now


def _updated_at(versions: Versions, clock: datetime) -> str:
    # Where the source has no time it stays NULL, so that any time which it gets later counts as a change.
    source, column = versions.dated_by, versions.updated_at
    return as_type_of(versions.dated_sql, source, column) if source else moment(clock, column)


def _is_equal(column: Column) -> str:
    if column.type.is_number or column.type.is_time or (column.type == TEXT and not column.collation):
        return f"{DEST}.{column.name} is not distinct from {SOURCE}.{column.name}"
    # Slower, but it also serves types that have no equality, or a lax one.
    return f"row({normalized(column, f'{DEST}.')})::record *= row({normalized(column, f'{SOURCE}.')})::record"


def _versions(query: Query) -> Versions:
    assert isinstance(query.meta, Versions)
    return query.meta
