"""Fills a running Airflow and a warehouse, then asks for each view over HTTP."""

import json
import statistics
import sys
import time
from pathlib import Path

from harness.airflow_server import AirflowServer, running_airflow
from harness.postgres import throwaway_postgres

from benchmarks.ui import fill

REPEATS = 10


def main(dags: int, runs: int) -> None:
    with (
        throwaway_postgres() as warehouse,
        running_airflow([Path(__file__).with_name("dag.py")], {"PAGE_LOAD_DAGS": str(dags)}) as airflow,
    ):
        airflow.api.set_postgres_connection("warehouse", warehouse.url)
        airflow.command("dags", "test", "load_0").check_returncode()
        print(f"Recording {dags * 10 * runs:,} runs of {dags * 10} tables, in Airflow too", flush=True)
        fill.history(warehouse.url, dags, runs)
        fill.metadata(airflow.variables["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"].replace("+psycopg2", ""), dags, runs)
        print(f"{'View':<12}{'first':>8}{'median':>8}{'worst':>8}  (seconds; median and worst of {REPEATS} more)")
        report(airflow, "All tables", "/?search=load_", "of 1,000 read", dags * 10)
        report(airflow, "One DAG", "/dags/load_0", "of 1,000 read", 10)
        report(airflow, "One table", "/dags/load_0/tasks/table_0", "<details", min(runs + 1, 50))
        report(airflow, "Graph", "/graph?search=load_", 'data-label="public.load_', dags * 10)
        report(airflow, "DAG's graph", "/graph?dag=load_0", 'data-label="public.load_0_', 10)


def report(airflow: AirflowServer, title: str, path: str, phrase: str, count: int) -> None:
    """A view counts only if it holds the phrase that many times."""
    seconds = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        page = airflow.api.client.get(f"/incremental{path}").raise_for_status().text
        seconds.append(time.perf_counter() - started)
        if page.count(phrase) != count:
            raise RuntimeError(f"{path} holds {phrase!r} {page.count(phrase)} times, not {count}")
    first, *rest = seconds
    print(f"{title:<12}{first:8.2f}{statistics.median(rest):8.2f}{max(rest):8.2f}", flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
