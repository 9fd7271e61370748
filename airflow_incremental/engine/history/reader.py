"""Reading ``_incremental_runs`` for people. The cost of a read follows what it returns, not what is stored."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from airflow_incremental.engine.history import store
from airflow_incremental.engine.result import CHECK_FAILED, COUNTS, Batches, Method, SchemaChange, rows_in_words
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Relation, commas, literal
from airflow_incremental.postgres.session import Session

STATUSES = ("success", "failed")
_SCHEMA_EVENTS = 100
# These modes go over old rows. They bring no new ones, and say nothing of whether a load would succeed.
MENDING_MODES = ("backfill", "repair")
_IS_LOAD = f"coalesce(mode, '') not in ({commas(map(literal, MENDING_MODES))})"
_HAS_LOADED = f"status = 'success' and {_IS_LOAD}"
# Nearly all of these lists are empty, and not worth decoding.
_LISTS = {name: f"nullif({name}, '[]')" for name in ("schema_changes", "warnings")}
# Where each is, which runs have it, and of which an overview wants it: a state is as large as the rest of its row.
_IN_RESUME = {
    "method": ("resume->>'method'", "strategy = 'auto'", "successes = 1"),
    "source_changes": ("resume->'source_changes'", "strategy = 'auto'", "successes = 1"),
    "freshness": ("resume->'freshness'", _HAS_LOADED, "loads = 1"),
    "windows": (f"resume->'{store.WINDOWS}'", "strategy = 'microbatch'", "false"),
}


@dataclass(frozen=True)
class Audience:
    """
    Whose runs a reader may see.

    :param dag_ids: None for every run.
    :param sees_hooks: also runs that name no DAG.
    """

    dag_ids: Collection[str] | None = None
    sees_hooks: bool = True

    @property
    def condition(self) -> str:
        if self.dag_ids is None:
            return "true"
        return f"(dag_id = any({_array(self.dag_ids)}) or dag_id is null and {self.sees_hooks})"


class Record(NamedTuple):
    """
    One run, by the names of the history's columns. ``method`` and ``source_changes`` are an auto model's.

    :param windows: those that a microbatch run set out to load.
    :param batches_kept: how many batches it committed without succeeding. The counts of rows are then theirs.
    """

    target: str
    id: int
    status: str
    finished_at: datetime
    materialized: str
    strategy: str | None
    mode: str | None
    reason: str | None
    rows_read: int | None
    rows_inserted: int | None
    rows_updated: int | None
    rows_deleted: int | None
    rows_unchanged: int | None
    checkpoint_before: str | None
    checkpoint_after: str | None
    duration: float | None
    error: str | None
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    try_number: int | None
    schema_changes: list[dict[str, Any]] | None
    warnings: list[str] | None
    method: Method | None
    source_changes: dict[str, int | None] | None
    freshness: dict[str, Any] | None
    timings: dict[str, float] | None = None
    compiled_sql: str | None = None
    windows: dict[str, Any] | None = None
    batches_kept: int = 0

    @property
    def succeeded(self) -> bool:
        return self.status == "success"

    @property
    def is_load(self) -> bool:
        return self.mode not in MENDING_MODES

    @property
    def has_committed(self) -> bool:
        return self.succeeded or self.batches_kept > 0

    @property
    def batches(self) -> Batches | None:
        return Batches(**self.windows) if self.windows and self.windows["version"] == Batches.version else None

    @property
    def rows_in_words(self) -> str:
        return rows_in_words(self._asdict(), is_snapshot=self.materialized == "snapshot")

    @property
    def rows_changed(self) -> int:
        return (self.rows_inserted or 0) + (self.rows_updated or 0) + (self.rows_deleted or 0)

    @property
    def changes(self) -> list[SchemaChange]:
        return [SchemaChange(**change) for change in self.schema_changes or ()]

    @property
    def failed_checks(self) -> list[str]:
        return [warning for warning in self.warnings or () if warning.startswith(CHECK_FAILED)]


class SchemaEvent(NamedTuple):
    """A change that one run made, or a difference that ``runs`` runs met and left as it was."""

    change: SchemaChange
    succeeded: bool
    first_seen: datetime
    last_seen: datetime
    runs: int


def latest(
    session: Session,
    targets: Sequence[Relation],
    audience: Audience,
    limit: int,
    *,
    statuses: Sequence[str] = STATUSES,
    before: int | None = None,
    in_full: bool = False,
    only_loads: bool = False,
) -> dict[Relation, list[Record]]:
    """
    Each target's last ``limit`` runs, newest first, and as many successes, which failures thus never crowd out.

    :param targets: tables of one schema.
    :param before: only runs with a lower id.
    :param in_full: with their timings and SQL. Otherwise only the last success has what ``resume`` holds.
    """
    table, found = store.table_for(targets[0]), {target.name.text: list[Record]() for target in targets}
    if catalog.exists(session, table):
        names = [name for name in Record._fields[:-1] if in_full or name not in Record._field_defaults]
        stored = [name for name in names if name not in _IN_RESUME]
        sql = _LISTS | {
            name: f"""case when {has_it} and {in_full or is_wanted}
                then (select {value} from {table} own where own.id = ranked.id) end"""
            for name, (value, has_it, is_wanted) in _IN_RESUME.items()
        }
        # With the status as a range and in the order, only the index on (target, status, id) fits. Given an
        # equality, the planner may walk the primary key backwards through the runs of every other table.
        rows = session.rows(f"""
            select {commas(sql.get(name, name) for name in names)}
            from unnest({_array(found)}) wanted_target, lateral (
                select run.*, row_number() over newest as age,
                    count(*) filter (where status = 'success') over newest as successes,
                    count(*) filter (where {_HAS_LOADED}) over newest as loads
                from unnest({_array(statuses)}) wanted_status, lateral (
                    select {commas(stored)} from {table}
                    where target = wanted_target and status between wanted_status and wanted_status
                        and {audience.condition} {"" if before is None else f"and id < {before:d}"}
                        and {_IS_LOAD if only_loads else "true"}
                    order by status desc, id desc limit {limit:d}) run
                window newest as (order by id desc rows unbounded preceding)) ranked
            where age <= {limit:d} or status = 'success' order by id desc""")
        for row in rows:
            found[row[0]].append(Record(*row))
    return {target: found[target.name.text] for target in targets}


def latest_with_loads(
    session: Session, targets: Sequence[Relation], audience: Audience, limit: int
) -> dict[Relation, list[Record]]:
    """As ``latest``, and always with the last load and the last that succeeded, however many backfills followed."""
    found = latest(session, targets, audience, limit)
    crowded = [
        target
        for target, runs in found.items()
        if len(runs) >= limit and not any(run.succeeded and run.is_load for run in runs[:limit])
    ]
    for target, loads in (latest(session, crowded, audience, 1, only_loads=True) if crowded else {}).items():
        by_id = {run.id: run for run in (*found[target], *loads)}
        found[target] = [by_id[each] for each in sorted(by_id, reverse=True)]
    return found


def unconcluded(session: Session, target: Relation, audience: Audience) -> list[Record]:
    """
    The sums of the batches that have been committed by each run that has not succeeded.

    Each has the id of its run's failure. A run that was killed or is under way has none, and is ``unfinished``.
    """
    table = store.table_for(target)
    if not catalog.exists(session, table):
        return []
    shared = ("target", "materialized", "strategy", "dag_id", "run_id", "task_id", "map_index", "try_number")
    sql = {name: name for name in shared} | {name: f"sum({name})::bigint" for name in COUNTS}
    failure = f"select id from {table} where attempt = substr(batch.reason, {len(store.BATCH_OF) + 1})::uuid"
    sql |= {
        "id": f"coalesce(({failure}), max(id))",
        "status": f"case when exists ({failure}) then 'failed' else 'unfinished' end",
        "finished_at": "max(finished_at)",
        "batches_kept": "count(*)",
    }
    rows = session.rows(f"""
        select {commas(sql.get(name, "null") for name in Record._fields)} from {table} batch
        where target = {literal(target.name.text)} and status = 'progress' and {audience.condition}
        group by reason, {commas(shared)}""")
    return [Record(*row) for row in rows]


def last_queries(session: Session, targets: Sequence[Relation], audience: Audience) -> dict[Relation, str]:
    """The compiled SQL of each target's last success, or else of its last failure. Empty if there is none."""
    table, found = store.table_for(targets[0]), {}
    if catalog.exists(session, table):
        newest = (
            f"""(select compiled_sql from {table}
                where target = wanted and status between '{status}' and '{status}' and compiled_sql <> ''
                    and {audience.condition}
                order by status desc, id desc limit 1)"""
            for status in STATUSES
        )
        names = _array([target.name.text for target in targets])
        rows = session.rows(f"select wanted, coalesce({commas(newest)}) from unnest({names}) wanted")
        found = {row[0]: row[1] for row in rows}
    return {target: found.get(target.name.text) or "" for target in targets}


def schema_events(session: Session, target: Relation, audience: Audience) -> list[SchemaEvent]:
    table = store.table_for(target)
    if not catalog.exists(session, table):
        return []
    # A batch that altered the table stays committed even if its run fails.
    is_made = f"status <> 'failed' and {store.ALTERS_TABLE}"
    rows = session.rows(f"""
        select change, status <> 'failed', min(finished_at), max(finished_at), count(*)
        from {table}, jsonb_array_elements(schema_changes) change
        where target = {literal(target.name.text)} and (status <> 'progress' or {is_made}) and {audience.condition}
        group by change, status, case when {is_made} then id end
        order by max(id) desc, change->>'column' limit {_SCHEMA_EVENTS}""")
    return [SchemaEvent(SchemaChange(**change), *rest) for change, *rest in rows]


def _array(texts: Collection[str]) -> str:
    return f"array[{commas(map(literal, texts))}]::text[]"
