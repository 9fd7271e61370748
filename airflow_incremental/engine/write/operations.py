"""What a plan is, and the operations that every way of writing shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.result import Counts, DryRun
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.table import checks, foreign_keys
from airflow_incremental.engine.table.checks import CheckedRows
from airflow_incremental.engine.table.indexes import IndexSpec
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.model.options import CheckOption
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Relation, suffixed, temporary
from airflow_incremental.postgres.tables import metadata, views


class Operation(ABC):
    """One step of a plan, which a run applies and a dry run describes."""

    @abstractmethod
    def apply(self, run: Run, changes: ChangeSet) -> Counts | None:
        """Do it, and return the rows that it wrote, if that is its job."""

    def describe(self, scope: Scope, found: DryRun) -> None:  # noqa: B027
        """Say what it would do, if that is of interest. Raises where it is sure to fail."""

    def needs_whole_table(self, changes: ChangeSet) -> bool:
        """Whether it cannot go ahead while others write other windows."""
        return True


@dataclass(frozen=True)
class Plan:
    """
    The operations that bring a scope's rows into the target, in order.

    :param into: the table to extract the rows into.
    :param alteration: what is done to the columns of the table that they are for, if that one stays.
    :param note: for the log: which way was chosen, if there was a choice.
    """

    operations: list[Operation]
    into: Into = field(default_factory=lambda: Into.temporary(temporary("stage")))
    alteration: Alteration | None = None
    note: str = ""


@dataclass(frozen=True)
class DropViews(Operation):
    """Drop a project's views that the new columns break. Their own runs make them again, and need this one first."""

    table: Table
    leaving: list[views.View]

    def apply(self, run: Run, changes: ChangeSet) -> None:
        # The run of another table under them may have been first.
        drops = ";".join(f"drop {view.keyword} if exists {view.relation}" for view in reversed(self.leaving))
        locks.run_exclusively(run.session, drops, self.table, run.options.lock_wait, [v.oid for v in self.leaving])
        names = ", ".join(view.relation.label for view in self.leaving)
        run.log.warn(f"These views do not fit the new columns, and are dropped until their own models run: {names}")

    def describe(self, scope: Scope, found: DryRun) -> None:
        found.in_the_way += map(_dropped, self.leaving)


@dataclass(frozen=True)
class ReplaceRelation(Operation):
    """Drop a table or view, and give the one that ``statement`` makes its owner, grants, comments and views."""

    old: Table
    statement: str
    step: str

    def apply(self, run: Run, changes: ChangeSet) -> None:
        session, old = run.session, self.old
        with run.log.step(self.step):
            saved, drop = metadata.read(session, old.oid), f"drop {old.keyword} {old.relation}"
            with (
                foreign_keys.set_aside(run, foreign_keys.of_models(run) if old.is_table else []),
                views.set_aside(session, old, lambda: self._dependents(run), drop, run.options.lock_wait),
            ):
                session.execute(self.statement)
                metadata.restore(session, old.relation, saved)

    def describe(self, scope: Scope, found: DryRun) -> None:
        found.rebuild = f"the {self.old.keyword} is dropped, and its replacement takes its name"
        describe_moved(self._dependents(scope.run), found)

    def _dependents(self, run: Run) -> list[views.View]:
        if self.old.is_view:
            views.check_bare(run.session, self.old)
        return views.dependents(run.session, self.old)


@dataclass(frozen=True)
class CheckTable(Operation):
    """Run checks on all the rows of a table."""

    table: Relation
    due: Sequence[CheckOption]

    def apply(self, run: Run, changes: ChangeSet) -> None:
        columns = changes.alteration.columns if changes.alteration else changes.query.columns
        checks.verify(run, CheckedRows(self.table, columns, changes.query), self.due)

    def describe(self, scope: Scope, found: DryRun) -> None:
        count = len(scope.run.options.checks)
        if count and (line := f"the rows must pass {count} check{'s' * (count > 1)}") not in found.also:
            found.also.append(line)

    def needs_whole_table(self, changes: ChangeSet) -> bool:
        return False


def aside(run: Run) -> Relation:
    """The name under which the target's replacement is built."""
    # Never committed under this name, and no two live sessions share a pid.
    pid = run.session.value("select pg_backend_pid()")
    return Relation(run.target.schema, suffixed(run.target.name.text, f"_incremental_{pid}"))


def allow_changes(run: Run, table: Table) -> None:
    """Give a published table the replica identity without which Postgres refuses UPDATE and DELETE."""
    if table.refuses_changes:
        statement = f"alter table {table.relation} replica identity full"
        locks.run_exclusively(run.session, statement, table, run.options.lock_wait)
        run.log.warn("The table is published and had no replica identity, so it now has REPLICA IDENTITY FULL")


def describe_moved(moved: list[views.View], found: DryRun) -> None:
    """Name the views that are dropped and made again. Raises if one cannot be."""
    staying = [view for view in moved if _dropped(view) not in found.in_the_way]
    found.in_the_way += (f"{view.keyword} {view.relation.label}, which is dropped and made again" for view in staying)
    views.check_movable(staying)


def describe_indexes(new: list[IndexSpec], found: DryRun) -> None:
    found.new_indexes += (f"{'unique ' * index.unique}{index.method} ({index.columns_in_words})" for index in new)


def describe_partitions(scope: Scope, found: DryRun) -> None:
    if (name := scope.query.partitioned_by) and (option := scope.run.options.partition_by):
        found.also.append(f"a partition is added for each {option.interval} of {name.label} that has none")


def _dropped(view: views.View) -> str:
    return f"{view.keyword} {view.relation.label}, which is dropped until its own model runs"
