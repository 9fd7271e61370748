"""
The rows of ``_incremental_runs`` that record a verify.

They have a status of their own, so nothing that looks for runs finds them. They hold counts and names of columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import NamedTuple
from uuid import uuid4

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.history.reader import Audience
from airflow_incremental.engine.verification import Verification
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Relation, commas, literal
from airflow_incremental.postgres.session import Session

_VERSION = 1
_FAULTS = " + ".join(f"(v.resume->'found'->>'{name}')::bigint" for name in ("missing", "extra", "different"))


class Verified(NamedTuple):
    """
    A table's latest verify.

    :param after: the id of the last run or batch that it saw.
    """

    found: Verification
    after: int
    finished_at: datetime
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    try_number: int | None


def position(session: Session, target: Relation) -> int:
    """The id of the table's latest run or batch, or 0."""
    if not catalog.exists(session, table := store.table_for(target)):
        return 0
    ids = (_newest("id", table, literal(target.name.text), status) for status in ("success", "progress"))
    return int(session.value(f"select greatest(0, {commas(f'({each})' for each in ids)})"))


def record(run: Run, found: Verification, after: int) -> None:
    run.log.stop_clock()
    resume = {"version": _VERSION, "after": after, "found": asdict(found)}
    values = {"status": "verify", "attempt": str(uuid4()), "duration": run.log.result.duration, "compiled_sql": None}
    with run.session.transaction():
        run.session.execute(store.insert(run, values | asdict(store.Entry(resume))))


def latest(session: Session, targets: Sequence[Relation], audience: Audience) -> dict[Relation, Verified | None]:
    """
    Each target's latest verify, unless it found a difference and a later run has answered for all rows.

    :param targets: tables of one schema.
    """
    table, found = store.table_for(targets[0]), {}
    if catalog.exists(session, table):
        newest = _newest(f"resume, {commas(Verified._fields[2:])}", table, "wanted", "verify", audience.condition)
        # Only a difference is worth a search through the later runs.
        rows = session.rows(f"""
            select wanted, v.* from unnest(array[{commas(literal(each.name.text) for each in targets)}]) wanted,
                lateral ({newest}) v
            where v.resume->>'version' = '{_VERSION}' and case
                when {_FAULTS} = (v.resume->'found'->>'repaired')::bigint then true
                else not exists (
                    select from {table} run
                    where target = wanted and status = 'success' and id > (v.resume->>'after')::bigint
                        and (mode in ('create', 'full_refresh', 'repair') or run.resume->>'method' = 'full'
                            or run.resume ? 'compared')
                    offset 0) end""")
        found = {
            name: Verified(Verification(**resume["found"]), resume["after"], *rest) for name, resume, *rest in rows
        }
    return {target: found.get(target.name.text) for target in targets}


def last_count(session: Session, target: Relation) -> tuple[int, int]:
    """
    The last run that a verify saw, and the live rows that it counted; or zeros.

    A count that goes with a difference waits for the next run. Otherwise a second verify would take a loss for granted.
    """
    after = "(resume->>'after')::bigint"
    is_usable = f"""resume->>'version' = '{_VERSION}' and resume->'found'->>'repaired' = '0'
        and ({_FAULTS} = 0 or {after} < {position(session, target)})"""
    outputs, table = f"{after}, (resume->'found'->>'rows')::bigint", f"{store.table_for(target)} v"
    rows = session.rows(_newest(outputs, table, literal(target.name.text), "verify", is_usable))
    return (rows[0][0], rows[0][1]) if rows else (0, 0)


def _newest(outputs: str, table: object, target: str, status: str, condition: str = "true") -> str:
    # Given an equality, the planner may walk the primary key backwards through the runs of every other table.
    return f"""select {outputs} from {table}
        where target = {target} and status between '{status}' and '{status}' and {condition}
        order by status desc, id desc limit 1"""
