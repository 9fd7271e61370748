"""A rebuild within the same table, for when more hangs on it than a swap would carry over."""

from __future__ import annotations

from dataclasses import dataclass, replace

from psycopg2 import errorcodes

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import moment
from airflow_incremental.engine.result import Counts, DryRun
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.sources.filters import DEST, SOURCE
from airflow_incremental.engine.strategies import by_value, merge
from airflow_incremental.engine.table import hook_columns, indexes, keys, schema_change
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.engine.write import incremental, operations
from airflow_incremental.engine.write.operations import CheckTable, Plan
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.tables import casts, deletes
from airflow_incremental.postgres.tables.views import View


def plan(scope: Scope, table: Table, leaving: list[View], obstacle: str) -> Plan:
    """Plan to give the table the columns and the rows of a first load, and so to keep the ``obstacle``."""
    run, incoming = scope.run, scope.query.columns
    stored = hook_columns.others(run, table, incoming)
    alteration = Alteration(
        table,
        scope.schema_changes,
        added=[column for name, column in incoming.items() if name not in stored],
        dropped=[column for name, column in stored.items() if name not in incoming and not column.self_filling],
        retyped=[
            replace(column, type=incoming[name].type, collation=incoming[name].collation)
            for name, column in stored.items()
            if name in incoming and _needs_retyping(column, incoming[name])
        ],
    )
    schema_change.refuse_if_read(run, alteration, leaving)
    write, check = _ReplaceRows(scope.strategy, alteration, obstacle), CheckTable(table.relation, run.options.checks)
    planned = incremental.with_upkeep(scope, alteration, [write], check)
    return replace(planned, note=f"Refilling the table in place, to keep {obstacle}")


@dataclass(frozen=True)
class _ReplaceRows(incremental.ApplyChanges):
    obstacle: str

    def describe(self, scope: Scope, found: DryRun) -> None:
        found.rebuild = "the table is refilled in place"
        found.in_the_way.insert(0, f"{self.obstacle}, which a swap would not keep")
        super().describe(scope, found)

    def _write(self, run: Run, changes: ChangeSet) -> Counts:
        query, table = changes.query, changes.table
        operations.allow_changes(run, table)
        with run.log.step("apply"):
            keyed = merge.identified(run, changes)
            alteration, cleared = _discard_unfit_values(run, self.planned, keyed.query.key if keyed else [])
            with schema_change.altered(run, alteration):
                counts = _replace_rows(run, changes, keyed)
                if name := query.stamp:
                    stamp = moment(changes.clock, query.columns[name])
                    run.session.execute(f"update {table.relation} set {name} = {stamp} where {name} is null")
        return counts + Counts(deleted=cleared)


def _needs_retyping(stored: Column, incoming: Column) -> bool:
    if stored.identity:
        return not stored.type.holds(incoming.type)
    return not stored.generated and stored.type_sql != incoming.type_sql


def _discard_unfit_values(run: Run, alteration: Alteration, key: list[Name]) -> tuple[Alteration, int]:
    """Have old values emptied that do not fit the new types. Where that cannot be, delete all rows and count them."""
    table, deleted = alteration.table, 0
    emptied = [
        column
        for column in alteration.retyped
        if casts.first_loss(run.session, table.relation, table.columns[column.name], column.type)
    ]
    if any(column.not_null or column.type.is_domain or column.name in key for column in emptied):
        deleted = deletes.delete_rows(run.session, table, f"select tableoid, ctid from {table.relation}")
        run.session.execute("set constraints all immediate")
    return replace(alteration, emptied=emptied), deleted


def _replace_rows(run: Run, changes: ChangeSet, keyed: ChangeSet | None) -> Counts:
    if keyed:
        # An update cannot have two rows trade the values of a unique column, nor set an identity.
        with run.session.attempt(lambda e: e.code in (errorcodes.UNIQUE_VIOLATION, errorcodes.GENERATED_ALWAYS)):
            return _replace_by_key(run, keyed)
    return by_value.replace(run, changes)


def _replace_by_key(run: Run, changes: ChangeSet) -> Counts:
    table, key = changes.table, changes.query.key
    is_unique = indexes.keep_unique(table.indexes, key)
    stored = keys.stats(run.session, table.relation, changes.query.named(key), is_unique=is_unique)
    gone = [
        f"""select tableoid, ctid from {table.relation} {DEST} where {pattern.of(DEST)}
            and not exists (select from {changes.rows} {SOURCE} where {pattern.joins(DEST, SOURCE)})"""
        for pattern in stored.null_patterns
    ]
    copies = f"""
        select table_oid, row_ctid from (
            select tableoid, ctid, row_number() over (partition by {commas(key)}) from {table.relation}
        ) numbered(table_oid, row_ctid, copy) where copy > 1"""
    deleting = " union ".join([*gone, copies] if stored.has_duplicates else gone)
    deleted = deletes.delete_rows(run.session, table, deleting) if deleting else 0
    counts = merge.merge(run, changes, [column.name for column in changes.columns])
    return replace(counts, deleted=deleted)
