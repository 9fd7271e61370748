"""Models that are views."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.result import DryRun
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.sources import user_sql
from airflow_incremental.engine.write.operations import CheckTable, Operation, Plan, ReplaceRelation
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.tables import swap


def plan(scope: Scope, old: Table | None) -> Plan:
    """Plan to define the view. Its query has been described aside, so a mistake in it locks nobody out."""
    run, query = scope.run, scope.query
    options = swap.storage_clause(run.session, old) if old and old.is_view else ""
    definition = f"view {run.target} {options} as ({user_sql.query_text(query.rendered)}\n)"
    write: Operation = _DefineView(definition, old)
    if old:
        before, after = ([(name, c.type_sql) for name, c in each.items()] for each in (old.columns, query.columns))
        # Postgres replaces a view in place only if columns are at most added at its end.
        if not (old.is_view and after[: len(before)] == before):
            write = ReplaceRelation(old, f"create {definition}", "apply")
    return Plan([write, CheckTable(run.target, run.options.checks)])


@dataclass(frozen=True)
class _DefineView(Operation):
    definition: str
    old: Table | None

    def apply(self, run: Run, changes: ChangeSet) -> None:
        with run.log.step("apply"):
            if self.old:
                locks.run_exclusively(
                    run.session, f"create or replace {self.definition}", self.old, run.options.lock_wait
                )
            else:
                run.session.execute(f"create {self.definition}")

    def describe(self, scope: Scope, found: DryRun) -> None:
        found.rebuild = "the view is replaced in place" if self.old else None
