"""
The server of the `auto` benchmarks. Run by itself it stays up, so that they can share it and load their data once.

It has Postgres's default settings, but for fsync, autovacuum and checkpoints. In autovacuum's place the benchmarks
vacuum and analyze after a first load and after large changes, untimed. They take a checkpoint before each timed run.
"""

import os
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from time import perf_counter
from typing import Any, TypeVar
from urllib.parse import urlsplit

import psycopg2
from harness.postgres import throwaway_postgres

from benchmarks.engine.speed.warehouse import Warehouse

T = TypeVar("T")
SETTINGS = {"fsync": "off", "autovacuum": "off", "max_wal_size": "8GB", "checkpoint_timeout": "1h"}


class Database(Warehouse):
    """One data set: its sources in the schema `raw`, and a hook that leads to it."""

    def __init__(self, server: str, name: str) -> None:
        # Airflow reads its settings when it is first imported, which must be after `serving` has set them.
        from airflow_incremental import IncrementalHook

        super().__init__(urlsplit(server)._replace(path=f"/{name}").geturl())
        os.environ[f"AIRFLOW_CONN_{name.upper()}"] = self.url
        self.name, self.hook = name, IncrementalHook(name)

    def limit_runs(self, seconds: int) -> None:
        """Cancel any statement of the hook's that takes longer. 0 is no limit."""
        os.environ[f"AIRFLOW_CONN_{self.name.upper()}"] = f"{self.url}?options=-c%20statement_timeout%3D{seconds}s"

    def discard(self) -> None:
        """Have the next invocation load the data anew."""
        self.execute(f"comment on database {self.name} is null")

    def forget_models(self) -> None:
        """Remove all that was built on the sources, their captures included."""
        schemas = self.execute("""select string_agg(quote_ident(nspname), ', ') from pg_namespace
            where nspname !~ '^pg_' and nspname not in ('raw', 'public', 'information_schema')""")
        self.execute(f"drop schema {schemas} cascade; create schema analytics")

    def side_by_side(self, work: Callable[[Any, T], object], items: Iterable[T]) -> None:
        """Call `work(cursor, item)` for each item, on a connection for each core. For untimed work only."""

        def work_on(item: T) -> None:
            with closing(psycopg2.connect(self.url, options="-c maintenance_work_mem=1GB")) as connection:
                connection.autocommit = True
                work(connection.cursor(), item)

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(work_on, items))

    def execute_all(self, statements: Iterable[str]) -> None:
        self.side_by_side(lambda cursor, sql: cursor.execute(sql), statements)

    def vacuum(self) -> None:
        tables = self.execute("select array_agg(relid::regclass::text) from pg_stat_user_tables")
        self.execute_all(f"vacuum analyze {table}" for table in tables or [])


@contextmanager
def serving(url: str | None) -> Iterator[str]:
    """Give the URL of the server that is up already, or else of a throwaway one."""
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ.update(AIRFLOW_HOME=home, AIRFLOW__LOGGING__LOGGING_LEVEL="CRITICAL")
        url = url or stack.enter_context(throwaway_postgres(SETTINGS)).url
        say(f"Postgres {Warehouse(url).execute('show server_version')}, {os.cpu_count()} cores")
        yield url


def loaded(server: str, name: str, load: Callable[[Database], object]) -> Database:
    """The database `auto_<name>`, which `load` fills unless an earlier invocation has."""
    admin, name = Warehouse(server), f"auto_{name}"
    remark = f"select max(shobj_description(oid, 'pg_database')) from pg_database where datname = '{name}'"
    if admin.execute(remark) == "loaded":
        return Database(server, name)
    started = perf_counter()
    admin.execute(f"drop database if exists {name} with (force)")
    admin.execute(f"create database {name}")
    database = Database(server, name)
    database.execute("create schema raw; create schema analytics")
    load(database)
    database.vacuum()
    admin.execute(f"comment on database {name} is 'loaded'")
    say(f"Loaded {name} in {perf_counter() - started:.0f} s")
    return database


def say(line: str = "") -> None:
    print(line, flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), throwaway_postgres(SETTINGS) as kept:
        say(f"Pass this to the auto benchmarks. Ctrl-C removes the server.\n--server {kept.url}")
        signal.pause()
