"""The database that both tools work in, and the source that they read."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from threading import Event, Thread
from typing import Any

import psycopg2

from benchmarks.engine.speed.cases import Case, Step

WRITERS = 4


@dataclass(frozen=True)
class Cost:
    seconds: float
    wal_bytes: int
    result: Any


class Warehouse:
    def __init__(self, url: str) -> None:
        self.url = url
        self._connection = psycopg2.connect(url)
        self._connection.autocommit = True

    def execute(self, sql: str) -> Any:
        """Returns the first value, if there is one."""
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchone()[0] if cursor.description else None

    def measure(self, work: Callable[[], Any]) -> Cost:
        # Scheduled runs are further apart than checkpoints, so each pays for the full pages that it touches.
        self.execute("checkpoint")
        position = self.execute("select pg_current_wal_insert_lsn()")
        started = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - started
        return Cost(seconds, int(self.execute(f"select pg_current_wal_insert_lsn() - '{position}'")), result)

    def digest(self, table: str) -> str:
        return self.execute(f"select concat(count(*), ' ', sum(hashtextextended(r::text, 0))) from {table} r")

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Sessions that always have a short write open, as an application's do."""
        self.execute("create table if not exists raw.traffic (at timestamptz default now())")
        stop = Event()

        def write() -> None:
            with closing(psycopg2.connect(self.url)) as connection:
                while not stop.is_set():
                    connection.cursor().execute("insert into raw.traffic default values")
                    time.sleep(random.uniform(0.001, 0.02))
                    connection.commit()

        writers = [Thread(target=write) for _ in range(WRITERS)]
        for writer in writers:
            writer.start()
        try:
            yield
        finally:
            stop.set()
            for writer in writers:
                writer.join()


class Source:
    """`raw.src`, made afresh for a case, beside an empty schema `analytics`."""

    def __init__(self, warehouse: Warehouse, case: Case) -> None:
        self._warehouse, self._case = warehouse, case
        self._rows, self._changes = case.rows, 0
        warehouse.execute(f"""
            drop schema if exists raw, analytics cascade; create schema raw; create schema analytics;
            create table raw.src as {self._select(1, case.rows, f"timestamptz '2024-01-01' + {case.stamp}")};
            alter table raw.src add primary key (id); create index on raw.src (updated_at)""")
        warehouse.execute("vacuum analyze raw.src")

    def change(self, step: Step) -> None:
        self._changes += 1
        if step.adds_column:
            self._warehouse.execute(f"alter table raw.src add extra_{self._changes} int")
        if not step.changed:
            return
        updated = step.changed // 2 if self._case.key else 0
        first, self._rows = self._rows + 1, self._rows + step.changed - updated
        latest = f"timestamptz '{self._warehouse.execute('select max(updated_at) from raw.src')}'"
        if updated:
            # Odd ids only, and other ones each time.
            stride = self._case.rows // updated // 2 * 2
            start = (2 * self._changes + 1) % stride
            self._warehouse.execute(f"""
                update raw.src set amount = amount + 1, updated_at = {latest} + (1 + id / {stride}) * interval '1 ms'
                where id in (select generate_series({start}, {self._case.rows}, {stride}))""")
        stamp = f"{latest} + (n - {first - 1}) * interval '1 ms'"
        if "day" in self._case.stamp:
            stamp = f"{latest} + (1 + (n - {first}) / 10000) * interval '1 day'"
        self._warehouse.execute(f"insert into raw.src {self._select(first, self._rows, stamp)}")
        # Or the first tool to read would pay for tidying the source's pages.
        self._warehouse.execute("vacuum analyze raw.src")

    def _select(self, first: int, last: int, stamp: str) -> str:
        return f"""select n::bigint as id, {self._case.columns}, {stamp} as updated_at
            from generate_series({first}, {last}) n"""
