"""The demo itself: changes the shop's tables, runs an example DAG, and prints what became of its target."""

import random
import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NoReturn

import psycopg2
from psycopg2.extras import RealDictCursor

from harness.airflow_server import USERNAME, AirflowServer, running_airflow
from harness.postgres import throwaway_postgres

Rows = dict[Any, dict[str, Any]]

SECONDS_BETWEEN_ORDERS = 2
CUSTOMERS = ("Alice", "Bob", "Charlie", "Diana", "Erin")


@dataclass(frozen=True)
class Step:
    """One DAG run. The task loads the table of its own name in `analytics`."""

    title: str
    story: str
    source_changes: tuple[str, ...] = ()
    conf: Mapping[str, Any] = field(default_factory=dict)
    dag_id: str = "shop"
    task_id: str = "orders"


STEPS = (
    Step("First load", "raw.orders has three orders, and analytics.orders does not exist yet."),
    Step(
        "Incremental run",
        "Bob's order is shipped, and Diana places one. The run reads from the checkpoint on, ties included.",
        (
            "update raw.orders set status = 'shipped', updated_at = now() where customer = 'Bob'",
            "insert into raw.orders (customer, amount) values ('Diana', 60)",
        ),
    ),
    Step(
        "Schema change",
        "The source gains a currency column, and Erin places an order. Rows before the checkpoint keep NULL.",
        (
            "alter table raw.orders add column currency text default 'EUR'",
            "insert into raw.orders (customer, amount, currency) values ('Erin', 35.50, 'USD')",
        ),
    ),
    Step(
        "Full refresh",
        "Alice's order is erased from the source, and the DAG is triggered with full_refresh.",
        ("delete from raw.orders where customer = 'Alice'",),
        {"full_refresh": True},
    ),
    Step(
        "A join with totals",
        "analytics.revenue sums the orders by their customer's country. It is a plain SELECT, with the strategy auto.",
        dag_id="shop_revenue",
        task_id="revenue",
    ),
    Step(
        "Only what changed",
        "Charlie moves to France, and Diana's order is erased. No timestamp shows either, and both arrive.",
        (
            "update raw.customers set country = 'France' where name = 'Charlie'",
            "delete from raw.orders where customer = 'Diana'",
        ),
        dag_id="shop_revenue",
        task_id="revenue",
    ),
)


def main(stay_up: bool) -> None:
    print("Starting a throwaway Postgres and Airflow.", flush=True)
    with (
        throwaway_postgres() as warehouse,
        closing(psycopg2.connect(warehouse.url)) as connection,
        running_airflow() as airflow,
    ):
        connection.autocommit = True
        cursor = connection.cursor(cursor_factory=RealDictCursor)
        airflow.api.set_postgres_connection("warehouse", warehouse.url)
        play_steps(airflow, cursor)
        if stay_up:
            print(f"\nAirflow:    {airflow.url}/dags/shop (user {USERNAME}, password {airflow.password})")
            print(f"Its tables: {airflow.url}/plugin/incremental")
            print(f"Warehouse:  {warehouse.url}")
            print(f"raw.orders gets an order every {SECONDS_BETWEEN_ORDERS} s. Trigger a DAG to load them.")
            print("Ctrl-C stops and removes everything.", flush=True)
            keep_ordering(cursor)


def play_steps(airflow: AirflowServer, cursor: RealDictCursor) -> None:
    tables: dict[str, Rows] = {}
    for number, step in enumerate(STEPS, start=1):
        print(f"\n{number}. {step.title}\n   {step.story}", flush=True)
        for statement in step.source_changes:
            cursor.execute(statement)
        result = airflow.api.run(step.dag_id, step.conf).result(step.task_id)
        cursor.execute(f"select * from analytics.{step.task_id}")
        after = {next(iter(row.values())): dict(row) for row in cursor}
        for line in (*summary(result), "", *table_lines(tables.get(step.task_id, {}), after)):
            print(f"   {line}".rstrip(), flush=True)
        tables[step.task_id] = after


def keep_ordering(cursor: RealDictCursor) -> NoReturn:
    while True:
        order = (random.choice(CUSTOMERS), random.randint(5, 200))
        cursor.execute("insert into raw.orders (customer, amount) values (%s, %s)", order)
        time.sleep(SECONDS_BETWEEN_ORDERS)


def summary(result: Mapping[str, Any]) -> list[str]:
    kinds = ("read", "inserted", "updated", "deleted", "unchanged")
    lines = [f"Mode {result['mode']}: " + ", ".join(f"{result[f'rows_{kind}']} {kind}" for kind in kinds) + "."]
    if result["method"] == "full":
        lines.append(f"Method full, because {result['reason']}.")
    elif result["method"]:
        changes = ", ".join(f"{rows} in {table}" for table, rows in sorted(result["source_changes"].items()))
        lines.append(f"Method {result['method']}. Changed rows: {changes}.")
    return lines


def table_lines(before: Rows, after: Rows) -> list[str]:
    columns = list(next(iter(after.values())))
    rows = [[*columns, ""]]
    for key, row in sorted((before | after).items()):
        rows.append([*(cell(row.get(name)) for name in columns), change(before.get(key), after.get(key))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)) for row in rows]


def cell(value: object) -> str:
    if value is None:
        return "NULL"
    return f"{value:%H:%M:%S}" if isinstance(value, datetime) else str(value)


def change(old: Mapping[str, Any] | None, new: Mapping[str, Any] | None) -> str:
    if old is None:
        return "<- new"
    if new is None:
        return "<- removed"
    return "<- changed" if any(old.get(name) != value for name, value in new.items()) else ""


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(stay_up="--ui" in sys.argv)
