"""Building a new table: under the target's name for a first load, or aside, to be swapped in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import Counts, DryRun
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import SOURCE, is_set
from airflow_incremental.engine.strategies.base import Strategy
from airflow_incremental.engine.table import checks, indexes, keys, partitions
from airflow_incremental.engine.table.indexes import IndexSpec
from airflow_incremental.engine.write import constraints, operations
from airflow_incremental.engine.write.operations import CheckTable, Operation, Plan, ReplaceRelation
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog, planner
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.postgres.tables import swap, views
from airflow_incremental.postgres.tables.swap import IndexCopy


def obstacle(scope: Scope, old: Table, leaving: list[views.View]) -> str | None:
    """Name what a swap would lose of the old table, once the ``leaving`` views are dropped."""
    session, gains_partitions = scope.run.session, _gains_partitions(scope.query, old)
    all_leave = bool(leaving) and all(view in leaving for view in views.dependents(session, old))
    found = swap.obstacle(session, old, moves_views=gains_partitions or all_leave)
    if found and gains_partitions:
        raise IncrementalError(
            f"partitioning the table means re-creating it, which would lose {found}.",
            "Drop that, rebuild the table and create it again, or remove partition_by.",
        )
    return found


def plan(scope: Scope, old: Table | None) -> Plan:
    """Plan to build a table, and to put it in the place of the ``old`` table or view, if there is one."""
    run, query, strategy = scope.run, scope.query, scope.strategy
    new, swapped = operations.aside(run) if old else run.target, old if old and old.is_table else None
    unlogged, storage, copies, present = bool(run.options.unlogged), "", [], []
    take_over: list[Operation] = []
    if swapped:
        unlogged = swapped.unlogged if run.options.unlogged is None else unlogged
        storage = swap.storage_clause(run.session, swapped)
        leaving = constraints.outdated(scope, swapped)
        outdated = {*leaving.names, *(index.name for index in indexes.outdated(run, query, swapped))}
        swapped = leaving.removed_from(swapped)
        copies = [c for c in swap.index_copies(run.session, swapped, new, query.columns) if c.name not in outdated]
        present = [index for index in swapped.indexes if any(index.name == copy.name for copy in copies)]
        take_over = [_Swap(swapped, new, copies, _gains_partitions(query, swapped))]
    elif old:
        take_over = [ReplaceRelation(old, f"alter table {new} rename to {run.target.name}", "swap")]
    into = Into(new, f"create {'unlogged ' * unlogged}table {new} {storage}")
    wanted = indexes.missing(run, query, query.columns, present, is_new=True)
    is_unique = indexes.keep_unique([*present, *(index.as_built for index in wanted)], query.key)
    values = strategy.first_values(query, scope.lock.clock)
    # The rows must be seen before they can be dated or given partitions. Otherwise they go straight to their table.
    is_staged = bool(values or query.partitioned_by)
    steps = [
        _IndexTable(new, wanted, swapped, copies, None if is_staged else strategy, is_unique),
        CheckTable(new, [check for check in run.options.checks if not checks.reads_tables(check)]),
        *take_over,
        *([constraints.Add()] if constraints.are_due(scope) else []),
        CheckTable(run.target, list(filter(checks.reads_tables, run.options.checks))),
    ]
    note = "Building a new table to swap in" if swapped else ""
    return Plan([_FillTable(into, strategy, values), *steps], note=note) if is_staged else Plan(steps, into, note=note)


@dataclass(frozen=True)
class _FillTable(Operation):
    """Make the new table from the staged rows, with ``values`` for the columns that the strategy fills."""

    into: Into
    strategy: Strategy
    values: dict[Name, str]

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        session, query, into = run.session, changes.query, self.into
        removed = _deduplicate(run, self.strategy, query, catalog.existing(session, changes.rows), is_unique=False)
        if name := query.partitioned_by:
            session.execute(f"create table {into.relation} (like {changes.rows}) partition by range ({name})")
            empty, into = catalog.existing(session, into.relation), Into(into.relation)
            partitions.add(run, empty, partitions.missing(run, query, empty, changes.rows))
        outputs = commas(f"{self.values.get(name, name)} as {name}" for name in query.columns)
        with run.log.step("apply"):
            session.execute(into.filled_by(f"select {outputs} from {changes.rows} {SOURCE}"))
        return Counts(inserted=changes.size - removed)

    def describe(self, scope: Scope, found: DryRun) -> None:
        operations.describe_partitions(scope, found)


@dataclass(frozen=True)
class _IndexTable(Operation):
    """
    Give the new table the ``wanted`` indexes, and ``copies`` of the indexes and constraints of the ``old`` one.

    :param strategy: given if the rows are yet to be deduplicated.
    :param is_unique: one of the indexes keeps the key unique.
    """

    new: Relation
    wanted: list[IndexSpec]
    old: Table | None
    copies: Sequence[IndexCopy]
    strategy: Strategy | None
    is_unique: bool

    def apply(self, run: Run, changes: ChangeSet) -> Counts | None:
        table, strategy, counts = catalog.existing(run.session, self.new), self.strategy, None
        # Looking for duplicates takes as long as building an index, and a unique index finds them on the way.
        is_indexed = bool(strategy and strategy.one_row_per_key and self.is_unique and self._try_to_index(run, table))
        if strategy:
            removed = _deduplicate(run, strategy, changes.query, table, is_unique=is_indexed)
            counts = Counts(inserted=changes.size - removed)
        if not is_indexed:
            self._index(run, table)
        with run.log.step("analyze"):
            planner.sample(run.session, self.new, changes.query.indexed)
        return counts

    def describe(self, scope: Scope, found: DryRun) -> None:
        operations.describe_indexes(self.wanted, found)

    def _index(self, run: Run, table: Table) -> None:
        if self.old:
            with run.log.step("index"):
                swap.carry_over(run.session, self.old, table, self.copies)
        for index in self.wanted:
            indexes.create(run, table, index)

    def _try_to_index(self, run: Run, table: Table) -> bool:
        with run.session.attempt(lambda error: error.is_about_values):
            self._index(run, table)
            return True
        return False


@dataclass(frozen=True)
class _Swap(Operation):
    old: Table
    new: Relation
    copies: Sequence[IndexCopy]
    moves_views: bool

    def apply(self, run: Run, changes: ChangeSet) -> None:
        with run.log.step("swap"):
            swap.exchange(run.session, self.old, self.new, self.copies, lambda: self._moved(run), run.options.lock_wait)

    def describe(self, scope: Scope, found: DryRun) -> None:
        found.rebuild = "a new table is built aside and swapped in"
        operations.describe_moved(self._moved(scope.run), found)

    def _moved(self, run: Run) -> list[views.View]:
        return views.dependents(run.session, self.old) if self.moves_views else []


def _gains_partitions(query: Query, old: Table) -> bool:
    return query.partitioned_by is not None and old.kind != "p"


def _deduplicate(run: Run, strategy: Strategy, query: Query, table: Table, *, is_unique: bool) -> int:
    """Leave one row per key, if the strategy asks for that, and none that is flagged. Returns how many went."""
    session, rows, key, removed = run.session, table.relation, query.named(query.key), 0
    with run.log.step("check rows"):
        is_keyed = strategy.one_row_per_key and key
        repeats = is_keyed and keys.stats(session, rows, key, is_unique=is_unique).has_duplicates
        if repeats or query.flag:
            operations.allow_changes(run, table)
        if repeats:
            removed += strategy.deduplicate(run, rows, query, list(table.columns.values()))
        if query.flag:
            removed += session.execute(f"delete from {rows} where {is_set(query.flag)}")
    return removed
