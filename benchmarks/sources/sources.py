"""The same rows in either kind of source."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from harness.mariadb import throwaway_mariadb
from harness.postgres import throwaway_postgres
from sqlalchemy import create_engine


class Source:
    def __init__(self, url: str) -> None:
        self.url = url
        self._turns = count(1)
        self._is_postgres = url.startswith("postgres")
        engine = create_engine(url.replace("postgresql:", "postgresql+psycopg2:"), isolation_level="AUTOCOMMIT")
        self.execute = engine.connect().execution_options(no_parameters=True).exec_driver_sql
        self.create("tiny", 1)

    def create(self, table: str, rows: int, *, note: str = "concat('status ', n % 7)") -> None:
        if self._is_postgres:
            numbers, time, text = f"generate_series(1, {rows}) n", "timestamptz", "text"
            stamp = "timestamptz '2024-01-01' + n * interval '10 ms'"
        else:
            numbers, time, text = f"(select seq as n from seq_1_to_{rows}) s", "datetime(6)", "mediumtext"
            stamp = "timestamp '2024-01-01 00:00:00' + interval n * 10000 microsecond"
        columns = f"id bigint, customer_id integer, amount decimal(12, 2), note {text}, updated_at {time}"
        self.execute(f"create table {table} ({columns}, primary key (id))")
        self.execute(f"insert into {table} select n, n % 50000, n % 9973 / 100.0, {note}, {stamp} from {numbers}")
        self.execute(f"create index {table}_updated_at on {table} (updated_at)")
        self._tidy(table)

    def change(self, table: str, rows: int, changed: int) -> None:
        """Update rows all over a Postgres table, and other ones at each turn."""
        turn = next(self._turns)
        self.execute(f"""
            update {table} set amount = amount + 1,
                updated_at = timestamptz '2025-01-01' + interval '{turn} days' + id * interval '1 ms'
            where id in (select generate_series({turn}, {rows}, {rows // changed}))""")
        self._tidy(table)

    def digest(self, table: str) -> str:
        return str(self.execute(digest(table)).scalar())

    def _tidy(self, table: str) -> None:
        self.execute(f"vacuum analyze {table}" if self._is_postgres else f"analyze table {table}").close()


def digest(table: str) -> str:
    return f"select concat(count(*), ' ', sum(id), ' ', round(sum(amount), 2), ' ', sum(length(note))) from {table}"


@contextmanager
def postgres() -> Iterator[Source]:
    with throwaway_postgres({"autovacuum": "off"}) as server:
        yield Source(server.url)


@contextmanager
def mariadb() -> Iterator[Source]:
    with throwaway_mariadb("--innodb-buffer-pool-size=2G") as url:
        with create_engine(url).connect() as connection:
            connection.exec_driver_sql("create database app character set utf8mb4")
        yield Source(f"{url}/app")
