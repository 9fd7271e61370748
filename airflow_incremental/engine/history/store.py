"""``_incremental_runs``: one row per run, holding its figures and the next run's resume point. Never row data."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any
from uuid import uuid4

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.result import ALTERING_ACTIONS, COUNTS
from airflow_incremental.engine.task import Task
from airflow_incremental.errors import IncrementalError, shortened
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.names import Relation, commas, literal
from airflow_incremental.postgres.session import Session

TABLE_NAME = "_incremental_runs"
FORMAT_VERSION = 1
# For ``change``, one element of a row's schema_changes.
ALTERS_TABLE = f"change->>'action' in ({commas(map(literal, ALTERING_ACTIONS))})"
# The key in ``resume`` that is for the models which read the table, and not for its own next run.
NOTE = "note"
# The key in ``resume`` of the table's row count, which is for a verify.
LIVE = "live"
# The key in ``resume`` of the schema that the run was given.
RUN_SCHEMA = "aim"
# The key in ``resume`` of a microbatch run's windows, which is for people.
WINDOWS = "windows"
# How the ``reason`` of a batch's row begins. Its run's attempt follows.
BATCH_OF = "a batch of "

# Rows that keep a clear of an old task from appending or rebuilding a second time are never pruned.
_PRUNABLE = "not applied_once and rebuild_key is null"
_FRESHNESS = "freshness"
# The key in ``resume``, for a schema's copy, of the table that the run left: its oid, and the history's.
_LEFT = "left"
RETENTION = "90 days"
# A task is not told which Airflow backfill it is part of, so runs this close together count as the same one.
_BACKFILL_GAP = "24 hours"

_DEFINITION = """
    create table {table} (
        id bigint generated always as identity primary key,
        format_version smallint not null,
        attempt uuid not null unique,
        target text not null,
        status text not null,
        finished_at timestamptz not null default clock_timestamp(),
        materialized text not null,
        strategy text,
        mode text,
        reason text,
        rows_read bigint,
        rows_inserted bigint,
        rows_updated bigint,
        rows_deleted bigint,
        rows_unchanged bigint,
        checkpoint_before text,
        checkpoint_after text,
        schema_changes jsonb,
        warnings jsonb,
        duration double precision,
        timings json,
        compiled_sql text,
        error text,
        dag_id text,
        run_id text,
        task_id text,
        map_index integer,
        try_number integer,
        run_key text,
        rebuild_key text,
        applied_once boolean not null,
        resume jsonb,
        hook_objects jsonb not null
    );
    create index on {table} (target, status, id);
    create index on {table} (target, finished_at) where {prunable};
    create index on {table} (target, run_key) where applied_once;
    create index on {table} (target, rebuild_key) where rebuild_key is not null;
    comment on table {table} is 'Run history and resume points of airflow-incremental.'
"""


@dataclass(frozen=True)
class Entry:
    """
    What a successful run leaves for later runs.

    :param resume: the state of its scope. Each kind of scope knows its own by a key that only it has.
    :param hook_objects: what each ``post_hook`` made.
    """

    resume: dict[str, Any] | None = None
    hook_objects: dict[str, list[str]] = field(default_factory=dict)
    rebuild_key: str | None = None
    applied_once: bool = False


def table_for(target: Relation) -> Relation:
    return target.sibling(TABLE_NAME)


def ensure(session: Session, target: Relation, lock_wait: timedelta) -> None:
    """Make the schema and the table in a transaction of their own, so that first builds do not wait for each other."""
    table = table_for(target)
    if table == target:
        raise IncrementalError(f"{TABLE_NAME} holds the run history.", "Choose another target.")
    if exists(session, table):
        return
    with session.transaction():
        locks.lock_run(session, table, lock_wait)
        # IF NOT EXISTS would ask for the right to create even what exists.
        if not catalog.schema_exists(session, table.schema):
            session.execute(f"create schema {table.schema}")
        if not catalog.exists(session, table):
            session.execute(_DEFINITION.format(table=table, prunable=_PRUNABLE))


def last_success(session: Session, target: Relation) -> Entry | None:
    return _latest(session, target, "success")


def last_materialized(session: Session, target: Relation) -> str | None:
    """The kind of model that the latest run or batch was of."""
    latest = latest_of(target, ["success", "progress"])
    rows = session.rows(f"select materialized from ({latest}) latest") if exists(session, table_for(target)) else []
    return rows[0][0] if rows else None


def is_replaced(target: Relation) -> str:
    """SQL for whether another table has taken the place of a copy. A restore gives the history a new oid too."""
    return f"""exists (
        select from ({latest_of(target, ["success", "progress"])}) latest, {_identity(target)} present
        where resume->'{_LEFT}'->'history' = present->'history' and resume->'{_LEFT}'->'table' <> present->'table')"""


def has_rebuilt(session: Session, target: Relation, task: Task) -> bool:
    condition = f"""rebuild_key = {literal(task.rebuild_key)}
        and (run_key = {literal(task.run_key)} or finished_at > now() - interval '{_BACKFILL_GAP}')"""
    return _has_succeeded(session, target, condition)


def has_appended(session: Session, target: Relation, task: Task) -> bool:
    condition = f"""applied_once and run_key = {literal(task.run_key)}
        and task_id = {literal(task.task_id)} and map_index = {task.map_index}"""
    return _has_succeeded(session, target, condition)


def record_success(run: Run, entry: Entry, note: str | None) -> None:
    """
    Add the run's row, and prune older ones. The new row holds the resume point, so that is never lost.

    :param note: SQL for what the row tells the models that read the table.
    """
    run.log.stop_clock()
    prune = f"delete from {table_for(run.target)} where target = {literal(run.target.name.text)}"
    values = {"status": "success", **run.log.result.to_json(), **asdict(entry)}
    # Only auto has these, so they go with its state and need no columns.
    if (refresh := {name: values.pop(name) for name in ("method", "source_changes")})["method"]:
        values["resume"] = {**(entry.resume or {}), **refresh}
    if freshness := values.pop(_FRESHNESS):
        values["resume"] = {**(values["resume"] or {}), _FRESHNESS: freshness}
    run.session.execute(f"""
        {_in_order(run)}; {insert(run, values, note)};
        delete from {batches_of(run)};
        {prune} and {_PRUNABLE} and finished_at < now() - interval '{RETENTION}'""")


def record_progress(run: Run, resume: dict[str, Any] | None, note: str | None) -> None:
    """Keep a batch's figures and resume point, until its run succeeds and takes them over."""
    result = run.log.result.to_json()
    values = {name: result[name] for name in (*COUNTS, "schema_changes")} | asdict(Entry(resume))
    values |= {"status": "progress", "attempt": str(uuid4()), "reason": _batch_of(run), "compiled_sql": None}
    run.session.later(f"{_in_order(run)}; {insert(run, values, note)}")


def batches_of(run: Run) -> str:
    """SQL, to stand after FROM, for the rows of the run's batches."""
    return f"""{table_for(run.target)}
        where target = {literal(run.target.name.text)} and status = 'progress' and reason = {literal(_batch_of(run))}"""


def last_progress(session: Session, target: Relation) -> dict[str, Any] | None:
    """The resume point of the latest run or batch."""
    entry = _latest(session, target, "success", "progress")
    return entry.resume if entry else None


def record_failure(session: Session, run: Run, message: str) -> bool:
    """Add a row for the failed run. False if it has one already, which means that its commit went through."""
    result = run.log.result.to_json()
    kept = ("reason", "checkpoint_before", "schema_changes", "warnings", "duration", "timings")
    values = {name: result[name] for name in kept}
    asked = run.model.definition.backfill
    undecided = "backfill" if asked and not asked.is_optional else None
    values |= {"mode": result["mode"] if result["reason"] else undecided, **asdict(Entry())}
    with session.transaction():
        failed = insert(run, {"status": "failed", "error": shortened(run.log.redact(message)), **values})
        return session.execute(f"set local lock_timeout = '3s'; {failed} on conflict (attempt) do nothing") == 1


def _in_order(run: Run) -> str:
    """SQL by which a table's rows get their ids in the order of their commits, although batches run side by side."""
    # The savepoint gives the row a higher xmin than any that the run wrote. By that a verify tells later edits.
    return f"{locks.part_lock(run.target, 'history')}; savepoint recorded"


def insert(run: Run, values: dict[str, Any], note: str | None = None) -> str:
    """SQL that adds a row for the run."""
    options, table = run.options, table_for(run.target)
    row = {
        **(asdict(run.task) if run.task else {}),
        "attempt": run.attempt,
        "compiled_sql": run.log.compiled_sql,
        **values,
        "format_version": FORMAT_VERSION,
        "target": run.target.name.text,
        "materialized": options.materialized,
        "strategy": options.strategy if options.materialized == "incremental" else None,
    }
    if (run_schema := run.model.run_schema) and row["status"] != "failed":
        row["resume"] = {**(row["resume"] or {}), RUN_SCHEMA: {"version": 1, "schema": run_schema.text}}
    if run.log.batches and row["status"] in ("success", "failed"):
        row["resume"] = {**(row["resume"] or {}), WINDOWS: asdict(run.log.batches)}
    added = [f"'{NOTE}', {note}"] if note else []
    if run.model.definition.claim and row["status"] in ("success", "progress"):
        added.append(f"'{_LEFT}', {_identity(run.target)}")
    noted = {"resume": f"coalesce(resume, '{{}}') || jsonb_build_object({commas(added)})"} if added else {}
    return f"""insert into {table} ({commas(row)}) select {commas(noted.get(name, name) for name in row)}
        from json_populate_record(null::{table}, {literal(json.dumps(row, ensure_ascii=False))})"""


def _identity(target: Relation) -> str:
    table, history = (f"to_regclass({literal(str(each))})::oid" for each in (target, table_for(target)))
    return f"jsonb_build_object('version', 1, 'table', {table}, 'history', {history})"


def _batch_of(run: Run) -> str:
    return f"{BATCH_OF}{run.attempt}"


def exists(session: Session, table: Relation) -> bool:
    # The schema diff and get_checkpoint create nothing, so they can find no history at all.
    if table not in session.known_to_exist and catalog.exists(session, table):
        session.known_to_exist.add(table)
    return table in session.known_to_exist


def latest_of(target: Relation, statuses: Sequence[str], condition: str = "true") -> str:
    """A query for the newest such row. Each status is sought by itself, which the index serves."""
    of_each = " union all ".join(
        f"""(select * from {table_for(target)}
            where target = {literal(target.name.text)} and status = '{status}' and {condition}
            order by id desc limit 1)"""
        for status in statuses
    )
    return f"select * from ({of_each}) of_each order by id desc limit 1"


def _latest(session: Session, target: Relation, *statuses: str) -> Entry | None:
    if not exists(session, table_for(target)):
        return None
    rows = session.rows(f"""
        select format_version,
            resume - array['{NOTE}', '{LIVE}', '{RUN_SCHEMA}', '{_FRESHNESS}', '{_LEFT}', '{WINDOWS}'], hook_objects
        from ({latest_of(target, statuses)}) latest""")
    if not rows:
        return None
    version, resume, hook_objects = rows[0]
    if version > FORMAT_VERSION:
        raise IncrementalError(
            f"its last run was recorded in format {version}, and this release reads up to {FORMAT_VERSION}.",
            "Upgrade airflow-incremental.",
        )
    return Entry(resume or None, hook_objects)


def _has_succeeded(session: Session, target: Relation, condition: str) -> bool:
    table = table_for(target)
    successes = f"{table} where target = {literal(target.name.text)} and status = 'success'"
    return exists(session, table) and bool(session.rows(f"select 1 from {successes} and {condition} limit 1"))
