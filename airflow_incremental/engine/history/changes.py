"""What the recorded runs have done to a table since a given time."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow_incremental.engine.history import store
from airflow_incremental.engine.result import COUNTS
from airflow_incremental.engine.task import Task
from airflow_incremental.postgres.names import Relation, commas, literal
from airflow_incremental.postgres.session import Session

# Nothing tells whether a view's rows changed, or how many rows a table had before it was rebuilt empty.
_CHANGED = f"""(rows_inserted + rows_updated + rows_deleted > 0
    or materialized = 'view' or (mode = 'full_refresh' and rows_read = 0)
    or exists (select from jsonb_array_elements(schema_changes) change where {store.ALTERS_TABLE}))"""


@dataclass(frozen=True)
class Changes:
    """
    The changes of one or more runs.

    :param until: when the last of the runs ended, by the database's clock.
    :param counts: the sums over the runs that changed something.
    """

    until: datetime
    counts: dict[str, int]
    schema_changes: list[dict[str, Any]]


def since(session: Session, target: Relation, moment: datetime | None, task: Task) -> Changes | None:
    """Sum up the changes after ``moment``, if there are any. Those of this try of the task always count."""
    runs = f"{store.table_for(target)} where target = {literal(target.name.text)}"
    time = literal(moment.isoformat() if moment else "-infinity")
    is_own = f"""run_key = {literal(task.run_key)} and task_id = {literal(task.task_id)}
        and map_index = {task.map_index} and try_number = {task.try_number}"""
    # This lets an index pass over old runs. None takes an hour from its record to its commit.
    old = f"""select id from {runs} and status = 'success' and finished_at < least({time}, now() - interval '1 hour')
        order by id desc limit 1"""
    # Progress is that of the batches of a run that has not succeeded, or not yet.
    until, altered, *counts = session.row(f"""
        with changing as (
            select * from {runs} and status in ('success', 'progress') and id > coalesce(({old}), 0)
                and (finished_at > {time} or {is_own}) and {_CHANGED})
        select max(finished_at),
            array(select change from changing, jsonb_array_elements(schema_changes) change
                  where {store.ALTERS_TABLE} order by id),
            {commas(f"sum({name})::bigint" for name in COUNTS)}
        from changing""")
    return Changes(until, dict(zip(COUNTS, counts, strict=True)), altered) if until else None
