"""Loads tables while writers commit late, runs overlap and runs are killed. Fails if a row is lost or doubled."""

import json
import os
import re
import secrets
import sys
import tempfile
import time
from contextlib import closing
from typing import Any

import psycopg2
from harness.network import LOOPBACK
from harness.postgres import PostgresServer, throwaway_postgres
from harness.waiting import wait_for

# Airflow reads its settings when it is first imported, and must not find the user's own.
_airflow_home = tempfile.TemporaryDirectory(prefix="airflow-home-")
for _name in [name for name in os.environ if name.startswith("AIRFLOW")]:
    del os.environ[_name]
os.environ.update(AIRFLOW_HOME=_airflow_home.name, AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")

from benchmarks.engine.soak import bank  # noqa: E402
from benchmarks.engine.soak.targets import CONTROL, PLAIN_ROLE, SUPERUSER, TARGETS, Target  # noqa: E402
from benchmarks.engine.soak.workers import WORKERS, Workers  # noqa: E402
from benchmarks.engine.soak.writers import SOURCES, WRITERS, Writers  # noqa: E402


def main(rows: int, kills: int) -> int:
    if rows < 1 or kills < 0:
        sys.exit("--rows must be at least 1, and --kills at least 0.")
    with throwaway_postgres() as server, closing(psycopg2.connect(server.url)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        set_up(server, cursor)
        version = connection.get_parameter_status("server_version")
        print(f"Postgres {version}, {os.cpu_count()} cores, {WRITERS} writers, {WORKERS} workers", flush=True)
        began = time.monotonic()
        with Workers(cursor) as workers, Writers(server.url) as writers:
            for done in range(kills):
                wait_for_rows(writers, workers, rows * (done + 1) // (kills + 1))
                wait_for("a run to kill", workers.try_to_kill_a_run)
                if (done + 1) % 20 == 0:
                    print(f"  {writers.rows:,} rows, {done + 1} kills", flush=True)
            wait_for_rows(writers, workers, rows)
        # One run each must be enough to catch up.
        for target in (*TARGETS, CONTROL, *bank.AUTO_TARGETS):
            target.run(may_rebuild=False)
        seconds = time.monotonic() - began
        print(f"\n{writers.rows:,} rows in each source, {workers.kills.total()} kills, {seconds:.0f} s")
        for (weapon, phase), count in sorted(workers.kills.items()):
            print(f"  {count:>4} by {weapon}, {phase}")
        return 0 if passes(cursor) else 1


def set_up(server: PostgresServer, cursor: Any) -> None:
    password = secrets.token_hex(12)
    cursor.execute(f"""
        {SOURCES}
        create role {PLAIN_ROLE} login password '{password}';
        create schema authorization {PLAIN_ROLE};
        grant create on database postgres to {PLAIN_ROLE};
        {bank.CREATE}""")
    plain_url = f"postgresql://{PLAIN_ROLE}:{password}@{LOOPBACK}:{server.port}/postgres"
    os.environ[f"AIRFLOW_CONN_{SUPERUSER.upper()}"] = server.url
    os.environ[f"AIRFLOW_CONN_{PLAIN_ROLE.upper()}"] = plain_url
    # Triggers can be put on a table only when no transaction is writing to it, which later is seldom.
    for target in bank.AUTO_TARGETS:
        target.run(may_rebuild=False)


def wait_for_rows(writers: Writers, workers: Workers, rows: int) -> None:
    while writers.rows < rows:
        writers.check()
        workers.check()
        time.sleep(0.02)


def passes(cursor: Any) -> bool:
    headings = ("runs", "full reads", "rows read", "rows", "lost", "doubled", "invented")
    print(f"\n{'':<28}{''.join(f'{heading:>12}' for heading in headings)}")
    faults = 0
    for target in (*TARGETS, CONTROL):
        stored, *wrong = target.audit(cursor)
        print(f"{target.table:<28}{''.join(f'{n:>12,}' for n in (*effort(cursor, target), stored, *wrong))}")
        faults += 0 if target is CONTROL else sum(wrong)
    print("The control filters by hand on `at > max(at)`, and is meant to lose rows.\n")
    faults += not bank.passes(cursor)
    for error, count in recorded_errors(cursor):
        print(f"Recorded {count} times: {error}")
    strays = stray_tables(cursor)
    print(f"Stray tables: {', '.join(strays) or 'none'}")
    print("FAILED" if faults or strays else "Passed")
    return not (faults or strays)


def effort(cursor: Any, target: Target) -> tuple[int, int, int]:
    """Successful runs, those that read everything, and the rows read. Reading everything would hide a lost row."""
    cursor.execute(f"""
        select count(*),
            count(*) filter (where mode <> 'incremental' or resume is not null and checkpoint_before is null),
            sum(rows_read)::bigint
        from {target.role}._incremental_runs where target = '{target.name}' and status = 'success'""")
    return cursor.fetchone()


def recorded_errors(cursor: Any) -> list[tuple[str, int]]:
    cursor.execute(f"""
        select split_part(error, E'\\n', 1), count(*)
        from (table {SUPERUSER}._incremental_runs union all table {PLAIN_ROLE}._incremental_runs) runs
        where status = 'failed' group by 1 order by 2 desc""")
    return cursor.fetchall()


def stray_tables(cursor: Any) -> list[str]:
    cursor.execute("""
        select relnamespace::regnamespace || '.' || relname from pg_class where relkind in ('r', 'p', 'v', 'm')
            and relnamespace not in ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)""")
    expected = {"public.events", "public.orders", *bank.TABLES}
    expected |= {target.table for target in (*TARGETS, CONTROL, *bank.AUTO_TARGETS)}
    expected |= {f"{role}._incremental_runs" for role in (SUPERUSER, PLAIN_ROLE)}
    # What auto keeps for itself. A log counts only if it belongs to a capture.
    found = {
        name for (name,) in cursor if not re.fullmatch(r"_incremental_\w+\.(captures|readers|intermediate_\w+)", name)
    }
    for role in (SUPERUSER, PLAIN_ROLE):
        cursor.execute(f"select '_incremental_{role}.log_' || id from _incremental_{role}.captures")
        logs = tuple(log for (log,) in cursor)
        expected |= {name for name in found if name.startswith(logs)}
    return sorted(found - expected)


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
