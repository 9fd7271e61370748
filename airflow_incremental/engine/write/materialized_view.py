"""Models that are materialized views: refreshed while their query stays, and otherwise made anew."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.result import Counts, DryRun
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.sources import user_sql
from airflow_incremental.engine.table import indexes
from airflow_incremental.engine.table.indexes import IndexSpec
from airflow_incremental.engine.write import operations
from airflow_incremental.engine.write.operations import CheckTable, Operation, Plan, ReplaceRelation
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.catalog import Index, Table
from airflow_incremental.postgres.names import Relation, commas, literal, temporary
from airflow_incremental.postgres.tables import swap
from airflow_incremental.postgres.tables.swap import IndexCopy

# The names that the ``indexes`` option leads to, here and in dbt. An index of any other name was made by hand.
_ONCE_DECLARED = re.compile(r".*_[0-9a-f]{8}_[0-9a-f]+|[0-9a-f]{32}")


def plan(scope: Scope, old: Table | None) -> Plan:
    run, query = scope.run, scope.query
    present = old.indexes if old and old.is_materialized_view else []
    declared = indexes.missing(run, query, query.columns, [])
    unwanted = [each for each in present if _ONCE_DECLARED.fullmatch(each.name.text) and not _is_in(each, declared)]
    present = [each for each in present if each not in unwanted]
    check = CheckTable(run.target, run.options.checks)
    if old and old.is_materialized_view and not run.options.full_refresh and _has_query(run, old):
        return Plan([_refresh(run, old, unwanted, indexes.missing(run, query, query.columns, present)), check])
    new, storage, copies = operations.aside(run) if old else run.target, "", []
    if old and old.is_materialized_view:
        storage, names = swap.storage_clause(run.session, old), [each.name for each in present]
        copies = [copy for copy in swap.index_copies(run.session, old, new, query.columns) if copy.name in names]
    present = [each for each in present if any(each.name == copy.name for copy in copies)]
    create = f"create materialized view {new} {storage} as ({user_sql.query_text(query.rendered)}\n)"
    build = _Build(new, create, old, copies, indexes.missing(run, query, query.columns, present))
    rename = ";".join([f"alter table {new} rename to {run.target.name}", *(copy.finish for copy in copies)])
    return Plan([build, *([ReplaceRelation(old, rename, "swap")] if old else []), check])


def _is_in(index: Index, declared: list[IndexSpec]) -> bool:
    return any(spec.is_served_by(index) and spec.unique == index.unique for spec in declared)


def _has_query(run: Run, old: Table) -> bool:
    """Compare the two as Postgres prints them. So dbt's view counts too, and a ``*`` that has grown is an edit."""
    described = literal(str(temporary("query")))
    return bool(run.session.value(f"select pg_get_viewdef({old.oid}) = pg_get_viewdef({described}::regclass)"))


def _refresh(run: Run, old: Table, unwanted: list[Index], wanted: list[IndexSpec]) -> Operation:
    policy = run.options.on_configuration_change
    if policy == "apply" or not (unwanted or wanted):
        return _Refresh(old, unwanted, wanted)
    changes = [*(f"drop {each.name.label}" for each in unwanted), *(f"add ({i.columns_in_words})" for i in wanted)]
    cause = f"the option indexes has changed ({commas(changes)}), and on_configuration_change is {policy!r}"
    if policy == "fail":
        raise IncrementalError(f"{cause}.", "Run once with full_refresh, or set on_configuration_change='apply'.")
    return _Refresh(old, [], [], f"The indexes stay as they are: {cause}")


@dataclass(frozen=True)
class _Refresh(Operation):
    view: Table
    unwanted: Sequence[Index]
    wanted: Sequence[IndexSpec]
    warning: str = ""

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        if self.warning:
            run.log.warn(self.warning)
        statements = [f"drop index {Relation(run.target.schema, index.name)}" for index in self.unwanted]
        statements.append(f"refresh materialized view {run.target}")
        with run.log.step("apply"):
            locks.run_exclusively(run.session, ";".join(statements), self.view, run.options.lock_wait)
            rows = run.session.value(f"select count(*) from {run.target}")
        for index in self.wanted:
            indexes.create(run, self.view, index)
        return Counts(read=rows, inserted=rows)

    def describe(self, scope: Scope, found: DryRun) -> None:
        found.rebuild = "the materialized view is refreshed"
        found.also += (f"the index {index.name.label} is dropped" for index in self.unwanted)
        found.warnings += filter(None, [self.warning])
        operations.describe_indexes(list(self.wanted), found)


@dataclass(frozen=True)
class _Build(Operation):
    """Make the ``new`` view, with the ``wanted`` indexes and ``copies`` of those of the ``old`` one."""

    new: Relation
    statement: str
    old: Table | None
    copies: Sequence[IndexCopy]
    wanted: list[IndexSpec]

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        with run.log.step("apply"):
            rows = run.session.execute(self.statement)
        view = catalog.existing(run.session, self.new)
        if self.old and self.copies:
            swap.carry_over(run.session, self.old, view, self.copies)
        for index in self.wanted:
            indexes.create(run, view, index)
        return Counts(read=rows, inserted=rows)

    def describe(self, scope: Scope, found: DryRun) -> None:
        operations.describe_indexes(self.wanted, found)
