"""Spreads a year's backfill over two Celery workers, checks the table, and shows which worker took which window."""

import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from harness.postgres import throwaway_postgres

from benchmarks.operators.celery_backfill.cluster import running_cluster
from tests.support.database import Database

WORKERS = ("worker-1", "worker-2")
# It reaches a month past each end of the year.
SOURCE = """
    create table events as
    select n as id, timestamptz '2023-12-01Z' + n * interval '30 seconds' as at, n % 997 as amount
    from generate_series(0, 1229759) n;
    create index on events (at); analyze events"""
MISMATCHES = """
    with wanted as (select * from events where at >= '2024-01-01Z' and at < '2025-01-01Z'),
        found as (select id, at, amount from loaded)
    select count(*) from ((table wanted except all table found) union all (table found except all table wanted)) d"""
# A window is read inside its transaction, so reads that overlap show that neither run waited for the other.
WINDOWS = """
    with reads as (
        select to_char(at, 'YYYY-MM') as month, worker, count(*), min(read_at) as first, max(read_at) as last
        from loaded group by 1, 2)
    select month, worker, count,
        extract(epoch from first - min(first) over ()), extract(epoch from last - min(first) over ()),
        (select string_agg(month, ', ' order by month) from reads other
         where other.month <> reads.month and (other.first, other.last) overlaps (reads.first, reads.last))
    from reads order by month"""


def main() -> None:
    with throwaway_postgres() as server, closing(Database(server.url)) as warehouse:
        warehouse.execute(SOURCE)
        with running_cluster(Path(__file__).with_name("dag.py"), WORKERS) as airflow:
            airflow.api.set_postgres_connection("warehouse", server.url)
            airflow.api.run("long_backfill")
        windows, mismatches = warehouse.rows(WINDOWS), warehouse.value(MISMATCHES)
    print(f"Airflow {version('apache-airflow')}, CeleryExecutor with Celery {version('celery')} and Redis\n")
    print("| Window | Worker | Rows | Read from, s | Until, s | At the same time as |\n|---|---|---|---|---|---|")
    for month, worker, rows, first, last, others in windows:
        print(f"| {month} | {worker} | {rows:,} | {first:.1f} | {last:.1f} | {others or ''} |")
    overlapping = sum(bool(window[-1]) for window in windows)
    print(f"\n{overlapping} of {len(windows)} windows overlapped another. {mismatches} rows are missing or extra.")
    if mismatches:
        sys.exit("The table differs from the source's year.")
    if not overlapping or {window[1] for window in windows} != set(WORKERS):
        sys.exit("The workers did not load windows side by side.")


if __name__ == "__main__":
    main()
