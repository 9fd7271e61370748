"""Giving a ``post_hook`` its own columns as it would find them on a new table."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.table import hook_columns
from airflow_incremental.engine.write.operations import Operation
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import commas, null_test


def around(scope: Scope, table: Table, writes: list[Operation]) -> list[Operation]:
    """The writes, and in a build or under auto what the hooks' columns need before and after them."""
    run, is_kept = scope.run, scope.run.options.keeps_rows and scope.decision.mode not in ("create", "full_refresh")
    if is_kept and not (run.options.strategy == "auto" and hook_columns.are_filled(run)):
        return writes
    columns = [c for c in hook_columns.find(run, table, scope.query.columns) if not (c.generated or c.identity)]
    required = [column for column in columns if column.not_null and not column.self_filling]
    return [*([_AllowNulls(required)] if required else []), *writes, *([_Empty(columns)] if columns else [])]


@dataclass(frozen=True)
class _AllowNulls(Operation):
    """Let rows in without values that the hook has yet to give them, before it sets NOT NULL again."""

    columns: list[Column]

    def apply(self, run: Run, changes: ChangeSet) -> None:
        clauses = commas(f"alter {column.name} drop not null" for column in self.columns)
        locks.run_exclusively(run.session, f"alter table {run.target} {clauses}", changes.table, run.options.lock_wait)


@dataclass(frozen=True)
class _Empty(Operation):
    columns: list[Column]

    def apply(self, run: Run, changes: ChangeSet) -> None:
        values = commas(f"{column.name} = default" for column in self.columns)
        is_filled = " or ".join("true" if c.self_filling else null_test(c.name, null=False) for c in self.columns)
        with run.log.step("apply"):
            run.session.execute(f"update {run.target} set {values} where {is_filled}")
