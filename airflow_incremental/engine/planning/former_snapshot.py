"""Refusing a model of another kind on a snapshot's table, whose earlier versions no query can bring back."""

from __future__ import annotations

from airflow_incremental.engine.history import store
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name

_SCD_ID = Name("dbt_scd_id")
# dbt_updated_at, dbt_valid_from and dbt_valid_to, under whatever names.
_TIME_COLUMNS = 3


def check(scope: Scope) -> None:
    run, table = scope.run, scope.decision.existing
    if not (table and table.is_table and scope.has_rows) or run.options.materialized == "snapshot":
        return
    lacked = [name for name, column in table.columns.items() if column.type.is_time and name not in scope.query.columns]
    has_id, loses_times = _SCD_ID in table.columns, len(lacked) >= _TIME_COLUMNS
    # Most runs need not ask the history.
    if not (has_id or loses_times):
        return
    last = store.last_materialized(run.session, run.target)
    # What dbt built has no record. A model that selects from a snapshot has its columns too, but goes on giving them.
    if last == "snapshot" or (last is None and has_id and loses_times):
        raise IncrementalError(
            "the target holds a snapshot's history, which would be lost now that the model is not a snapshot.",
            "Give the model another name, or rename the table. If the history is not needed, drop the table.",
        )
