"""Refusing a model of another kind on a snapshot's table, whose earlier versions no query can bring back."""

from __future__ import annotations

from itertools import combinations

from airflow_incremental.engine.history import store
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name
from airflow_incremental.postgres.session import Session

_SCD_ID = Name("dbt_scd_id")
# dbt_updated_at, dbt_valid_from and dbt_valid_to, under whatever names.
_TIME_COLUMNS = 3
_SAMPLE_ROWS = 100


def check(scope: Scope) -> None:
    run, table = scope.run, scope.decision.existing
    if not (table and table.is_table and scope.has_rows) or run.options.materialized == "snapshot":
        return
    lacked = [column for name, column in table.columns.items() if name not in scope.query.columns]
    lost_times = sum(column.type.is_time for column in lacked)
    has_id, loses_times = _SCD_ID in table.columns, lost_times >= _TIME_COLUMNS
    # One of the times may have been given a name that the query has too, such as updated_at.
    renamed = _renamed_signs(table, lacked) if lost_times >= _TIME_COLUMNS - 1 else None
    # Most runs need not ask the history.
    if not (has_id or loses_times or renamed):
        return
    last = store.last_materialized(run.session, run.target)
    # What dbt built has no record. A model that selects from a snapshot has its columns too, but goes on giving them.
    is_dbt_s = last is None and ((has_id and loses_times) or (renamed and _holds(run.session, table, renamed)))
    if last == "snapshot" or is_dbt_s:
        raise IncrementalError(
            "the target holds a snapshot's history, which would be lost now that the model is not a snapshot.",
            "Give the model another name, or rename the table. If the history is not needed, drop the table.",
        )


def _renamed_signs(table: Table, lacked: list[Column]) -> str | None:
    """An aggregate for whether rows are versions: each has an MD5 for its id, and is valid from its update."""
    times = [name for name, column in table.columns.items() if column.type.is_time]
    ids = [each.name for each in lacked if each.type.family in ("text", "character varying") and not each.type.is_array]
    if not ids or len(times) < _TIME_COLUMNS:
        return None
    has_id = " or ".join(f"""every(({name} collate "C" ~ '^[0-9a-f]{{32}}$') is true)""" for name in ids)
    has_twins = " or ".join(f"every(({one} = {other}) is true)" for one, other in combinations(times, 2))
    return f"({has_id}) and ({has_twins})"


def _holds(session: Session, table: Table, signs: str) -> bool:
    return bool(session.value(f"select {signs} from (select * from {table.relation} limit {_SAMPLE_ROWS}) sample"))
