"""Takes one tool through the cases, and notes what it leaves after each step."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import psycopg2
from harness.waiting import wait_for
from psycopg2.errors import UndefinedTable
from psycopg2.sql import SQL, Identifier

from benchmarks.engine.differential.case import GATE, GRANTS, Case, Step
from benchmarks.engine.differential.tools import Errors, Tool

# The tools run at different times, so what they took from the clock is compared by its order and not by its value.
IS_RECENT = "between now() - interval '1 day' and now() + interval '1 day'"
SNAPSHOT_TIME = f"""case when t.{{column}} {IS_RECENT} then (
        select 'run ' || count(distinct moment)
        from {{table}} other, unnest(array[other.dbt_valid_from, other.dbt_valid_to]) moment
        where moment {IS_RECENT} and moment <= t.{{column}})
    else t.{{column}}::text end"""
COMPARED = {
    "batch_timestamp": "dense_rank() over (order by {column})",
    "dbt_scd_id": f"""case when dbt_valid_from {IS_RECENT}
        then count(*) over (partition by dbt_scd_id)::text else dbt_scd_id end""",
    **dict.fromkeys(("dbt_updated_at", "dbt_valid_from", "dbt_valid_to"), SNAPSHOT_TIME),
}


@dataclass(frozen=True)
class Observation:
    """:param table: the target's kind, columns, rows and grants; empty if there is no target."""

    error: str | None
    probed: str | None
    table: dict[str, Any]


class Database:
    def __init__(self, url: str) -> None:
        self._connection = psycopg2.connect(url)
        self._connection.autocommit = True

    def rows(self, sql: Any) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description is not None else []

    def close(self) -> None:
        self._connection.close()


def play(tool: Tool, dbt: Tool, cases: list[Case]) -> dict[str, list[Observation]]:
    """
    All cases take their first step together, then their second, since dbt needs seconds to start.

    :param dbt: takes the steps that are `by_dbt`, in the tool's database.
    """
    observations: dict[str, list[Observation]] = {case.name: [] for case in cases}
    with closing(Database(tool.url)) as database:
        database.rows("create schema raw; create schema analytics")
        for case in cases:
            tool.write_model(case.name, case.fill(tool.first_model(case)))
            if case.properties:
                for each in (tool, dbt):
                    each.describe(case.name, case.properties)
            if case.upstream:
                tool.write_model(_upstream_name(case), case.fill(case.upstream))
        for number in range(max(len(case.steps) for case in cases)):
            steps = [(case, case.steps[number]) for case in cases if number < len(case.steps)]
            print(f"{tool.label}: step {number + 1}, {len(steps)} cases", flush=True)
            errors = _take_steps(tool, dbt, database, steps)
            for case, _ in steps:
                observed = Observation(errors[case.name], _probe(database, case, case.probe), _table(database, case))
                observations[case.name].append(observed)
    return observations


def _take_steps(tool: Tool, dbt: Tool, database: Database, steps: list[tuple[Case, Step]]) -> Errors:
    errors: Errors = {}
    together: dict[tuple[Tool, bool, tuple[str, str] | None], list[str]] = {}
    with ExitStack() as after_runs:
        for case, step in steps:
            if step.uncommitted:
                writer = after_runs.enter_context(closing(Database(tool.url)))
                writer.rows(f"begin; {case.fill(step.uncommitted)}")
                after_runs.callback(writer.rows, "commit")
            if step.sql:
                database.rows(case.fill(step.sql))
            if step.model:
                tool.write_model(case.name, case.fill(step.model))
            if step.by_dbt:
                dbt.write_model(case.name, case.fill(case.model))
            if step.overlapping:
                errors[case.name] = _run_overlapping(tool, database, case.name, step.full_refresh)
            else:
                names = [_upstream_name(case), case.name] if case.upstream else [case.name]
                together.setdefault((dbt if step.by_dbt else tool, step.full_refresh, step.backfill), []).extend(names)
        for (runner, full_refresh, backfill), names in together.items():
            errors |= runner.run(names, full_refresh, backfill)
    return errors


def _run_overlapping(tool: Tool, database: Database, name: str, full_refresh: bool) -> str | None:
    """Start a second run while the first stands at the gate, and open the gate once both wait."""
    runs: list[Future[Errors]] = []
    with ThreadPoolExecutor() as pool:
        database.rows(f"select pg_advisory_lock({GATE})")
        try:
            for _ in range(2):
                runs.append(pool.submit(tool.run, [name], full_refresh))
                wait_for(f"{tool.label} to wait in {name}", partial(_all_wait, database, runs))
        finally:
            database.rows(f"select pg_advisory_unlock({GATE})")
    return next(filter(None, (run.result()[name] for run in runs)), None)


def _all_wait(database: Database, runs: list[Future[Errors]]) -> bool:
    if ended := [run.result() for run in runs if run.done()]:
        raise RuntimeError(f"A run ended before the gate opened: {ended}")
    return len(database.rows("select pid from pg_stat_activity where wait_event_type = 'Lock'")) == len(runs)


def _upstream_name(case: Case) -> str:
    return f"{case.name}_upstream"


def _probe(database: Database, case: Case, query: str) -> str | None:
    try:
        return " ".join(sorted(row for (row,) in database.rows(f"select found::text from ({case.fill(query)}) found")))
    except UndefinedTable:
        return None


def _table(database: Database, case: Case) -> dict[str, Any]:
    target = case.fill("$target")
    kind = database.rows(f"select relkind, relpersistence from pg_class where oid = to_regclass('{target}')")
    if not kind:
        return {}
    columns = database.rows(f"""
        select attname, format_type(atttypid, atttypmod), attnotnull, attcollation::regcollation::text
        from pg_attribute where attrelid = '{target}'::regclass and attnum > 0 and not attisdropped order by attnum""")
    values = SQL(", ").join(
        SQL(COMPARED.get(name, "{column}")).format(column=Identifier(name), table=SQL(target)) for name, *_ in columns
    )
    rows = database.rows(SQL("select row({})::text from {} t order by 1").format(values, SQL(target)))
    return {"kind": kind, "columns": columns, "rows": rows, "grants": _probe(database, case, GRANTS)}
