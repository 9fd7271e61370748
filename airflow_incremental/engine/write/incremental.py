"""Writing into a table that stays as it is, but for the schema changes allowed."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.result import Counts, DryRun
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import DEST
from airflow_incremental.engine.strategies import base, joins
from airflow_incremental.engine.strategies.base import Strategy
from airflow_incremental.engine.table import checks, indexes, keys, partitions, schema_change, time_ranges
from airflow_incremental.engine.table.checks import CheckedRows
from airflow_incremental.engine.table.indexes import IndexSpec
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.engine.write import constraints, copies, hook_columns, operations
from airflow_incremental.engine.write.operations import CheckTable, Operation, Plan
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres import catalog, locks, planner
from airflow_incremental.postgres.catalog import Index, Table
from airflow_incremental.postgres.names import Relation, commas, temporary
from airflow_incremental.postgres.tables.views import View

_MANY_ROWS = 1000


def plan(scope: Scope, table: Table, leaving: list[View]) -> Plan:
    """Plan to apply the scope's rows by the model's strategy. The ``leaving`` views are dropped first."""
    run = scope.run
    alteration = schema_change.plan(run, table, scope.query, scope.schema_changes)
    schema_change.refuse_if_read(run, alteration, leaving)
    if scope.window:
        time_ranges.check_stored(scope.window, table)
    if scope.window or run.options.on_hard_delete != "ignore" or (scope.span and scope.query.flag):
        keys.check_comparable(scope.query.key, table, scope.query.columns)
    due = run.options.checks
    check = (
        CheckTable(table.relation, due) if scope.checks_all_rows else _CheckChanges(table.relation, due, scope.batch)
    )
    writes: list[Operation] = [ApplyChanges(scope.strategy, alteration)]
    writes += [copies.RemoveCopies()] if copies.may_exist(scope, table) else []
    return with_upkeep(scope, alteration, writes, check)


def with_upkeep(scope: Scope, alteration: Alteration, writes: list[Operation], check: CheckTable) -> Plan:
    """Plan a write and its checks, with the indexes, keys, partitions and logging that the table needs around them."""
    run, table = scope.run, alteration.table
    outdated = indexes.outdated(run, scope.query, table)
    table = replace(table, indexes=[index for index in table.indexes if index not in outdated])
    missing = indexes.missing(run, scope.query, alteration.columns, table.indexes)
    new = [index for index in missing if table.owned or index.declared]
    steps = [
        *map(_DropIndex, outdated),
        *(_AskForIndex(index) for index in missing if index not in new),
        *map(_TryIndex, new),
        _AddPartitions() if scope.query.partitioned_by else None,
        *constraints.around(scope, table, hook_columns.around(scope, table, writes)),
        *map(_CreateIndex, new),
        _SetLogging() if run.options.changes_logging(table.unlogged) else None,
        check if check.due else None,
    ]
    return Plan(list(filter(None, steps)), alteration=replace(alteration, table=table))


@dataclass(frozen=True)
class ApplyChanges(Operation):
    """Alter the table's columns, and write the rows."""

    strategy: Strategy
    planned: Alteration

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        counts, table = self._write(run, changes), changes.table
        if table.owned and counts.inserted > max(_MANY_ROWS, table.estimated_rows):
            # The next run would plan for a table half this size, or less.
            with run.log.step("analyze"):
                planner.sample(run.session, table.relation, changes.query.indexed)
        return counts

    def describe(self, scope: Scope, found: DryRun) -> None:
        session, query = scope.run.session, scope.query
        alteration = schema_change.settle(session, self.planned, query, lambda: query.reader.peek(scope.row_filter))
        found.schema_changes = alteration.changes
        operations.describe_moved(schema_change.views_in_the_way(session, alteration), found)

    def needs_whole_table(self, changes: ChangeSet) -> bool:
        return changes.table.refuses_changes or bool(changes.alteration and changes.alteration.changes_table)

    def _write(self, run: Run, changes: ChangeSet) -> Counts:
        assert changes.alteration
        removes = changes.window or changes.gone or changes.flagged or changes.obsolete
        if removes or (changes.size and changes.query.key):
            operations.allow_changes(run, changes.table)
        with run.log.step("apply"), schema_change.altered(run, changes.alteration):
            # Rows leave first, since a new one may take over a unique value.
            flagged = base.delete(run, changes, changes.flagged) if changes.flagged else 0
            removed = self.strategy.remove(run, changes, changes.gone) if changes.gone else 0
            is_due = changes.size or changes.obsolete or (changes.window and not changes.query.key)
            counts = self.strategy.apply(run, changes) if is_due else Counts()
        return counts + Counts(deleted=flagged + removed, flagged=flagged)


@dataclass(frozen=True)
class _DropIndex(Operation):
    index: Index

    def apply(self, run: Run, changes: ChangeSet) -> None:
        statement = f"drop index {Relation(run.target.schema, self.index.name)}"
        locks.run_exclusively(run.session, statement, changes.table, run.options.lock_wait)

    def describe(self, scope: Scope, found: DryRun) -> None:
        why = "the key may now repeat" if self.index.unique else "rows are no longer looked up by it"
        found.also.append(f"the {'unique ' * self.index.unique}index {self.index.name.label} is dropped, since {why}")


@dataclass(frozen=True)
class _AskForIndex(Operation):
    """Warn of an index that only the table's owner can add."""

    index: IndexSpec

    def apply(self, run: Run, changes: ChangeSet) -> None:
        run.log.warn(
            "This role does not own the table and cannot index it, so runs are slow. "
            f"As the owner, run: CREATE INDEX ON {run.target.label} ({commas(self.index.parts)});"
        )

    def describe(self, scope: Scope, found: DryRun) -> None:
        columns = self.index.columns_in_words
        found.warnings.append(f"This role does not own the table, so it cannot add the index on ({columns}).")


@dataclass(frozen=True)
class _TryIndex(Operation):
    """Build an index before the write, unless a column is yet to be added, or duplicates yet to be replaced."""

    index: IndexSpec

    def apply(self, run: Run, changes: ChangeSet) -> None:
        with run.session.attempt(lambda error: not error.retryable):
            indexes.create(run, changes.table, self.index)


@dataclass(frozen=True)
class _CreateIndex(Operation):
    """Build an index that had to wait for the write."""

    index: IndexSpec

    def apply(self, run: Run, changes: ChangeSet) -> None:
        if not catalog.exists(run.session, indexes.name_of(run, changes.table, self.index)):
            _settle_constraints(run)
            indexes.create(run, changes.table, self.index)

    def describe(self, scope: Scope, found: DryRun) -> None:
        operations.describe_indexes([self.index], found)


class _AddPartitions(Operation):
    def apply(self, run: Run, changes: ChangeSet) -> None:
        partitions.add(run, changes.table, changes.new_partitions)

    def describe(self, scope: Scope, found: DryRun) -> None:
        operations.describe_partitions(scope, found)

    def needs_whole_table(self, changes: ChangeSet) -> bool:
        return bool(changes.new_partitions)


class _SetLogging(Operation):
    def apply(self, run: Run, changes: ChangeSet) -> None:
        _settle_constraints(run)
        statement = f"alter table {run.target} set {'unlogged' if run.options.unlogged else 'logged'}"
        locks.run_exclusively(run.session, statement, changes.table, run.options.lock_wait)

    def describe(self, scope: Scope, found: DryRun) -> None:
        found.also.append(f"the table is made {'unlogged' if scope.run.options.unlogged else 'logged'}")


@dataclass(frozen=True)
class _CheckChanges(CheckTable):
    """Run checks on the rows that the unit brought."""

    window: Window | None

    def apply(self, run: Run, changes: ChangeSet) -> None:
        assert changes.alteration
        query, rows, columns = changes.query, changes.rows, [column.name for column in changes.columns]
        if query.key:
            # They are checked as they now stand in the table, where a merge may have kept old values.
            stored = KeyList(rows, changes.null_patterns).rows_in(self.table, "*", query.is_live(DEST))
            rows, columns = temporary("brought"), list(changes.alteration.columns)
            with run.log.step("checks"), joins.steered(run, changes, changes.null_patterns):
                run.session.execute(Into.temporary(rows).filled_by(stored))
        checks.verify(run, CheckedRows(self.table, columns, query, rows, self.window), self.due)


def _settle_constraints(run: Run) -> None:
    # Postgres alters no table that has deferred checks outstanding.
    run.session.execute("set constraints all immediate")
