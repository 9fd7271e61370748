"""One connection whose statements can be interrupted."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg2
import psycopg2.extensions
from sqlalchemy import Connection, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.errors import DatabaseError

Row = Sequence[Any]
Connect = Callable[[], psycopg2.extensions.connection]

_POLL_SECONDS = 0.25
_CANCEL_SECONDS = 4

# Everything is local to the transaction, so it holds behind PgBouncer and leaves nothing on a pooled connection.
_BEGIN = """
    begin isolation level read committed;
    set local client_connection_check_interval = 1000;  -- the server ends the query of a killed worker
    set local extra_float_digits = 1  -- floats print without rounding
"""


@dataclass
class Database:
    """
    How to reach a database, and a switch that stops all work on it.

    :param on_wait: called several times a second while a statement runs.
    """

    connect: Connect
    on_wait: Callable[[], None] = lambda: None
    # A plain flag rather than an Event: it is set from a signal handler, where taking a lock can deadlock.
    cancelled: bool = field(default=False, init=False)

    @contextmanager
    def session(self) -> Iterator[Session]:
        engine = create_engine(
            "postgresql+psycopg2://",
            creator=self.connect,
            poolclass=NullPool,
            # Spares five round trips that ask the server for facts which plain SQL has no use for.
            _initialize=False,
        )
        try:
            connection = engine.connect().execution_options(isolation_level="AUTOCOMMIT", no_parameters=True)
        except DBAPIError as error:
            raise IncrementalError(
                f"cannot connect to Postgres: {' '.join(str(error.orig).split())}",
                "Check the Airflow connection and that the server is up.",
                retryable=True,
            ) from None
        session = Session(connection, self)
        try:
            yield session
        finally:
            session.close()


class Session:
    """
    Runs SQL as written: ``%`` and ``:name`` mean nothing special.

    psycopg2 blocks signals while it waits, so neither a task's timeout nor a kill would be seen. Statements
    therefore run in a second thread while the caller's thread waits, ready to cancel them on the server.
    """

    def __init__(self, connection: Connection, database: Database) -> None:
        self._connection = connection
        self._driver: Any = connection.connection.driver_connection
        self._database = database
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="incremental-sql")
        self._running: Future[Any] | None = None
        self._waiting = ""
        self.known_to_exist: set[object] = set()

    @property
    def info(self) -> psycopg2.extensions.ConnectionInfo:
        info: psycopg2.extensions.ConnectionInfo = self._driver.info
        return info

    @property
    def is_usable(self) -> bool:
        return not self._driver.closed and (self._running is None or self._running.done())

    def execute(self, sql: str) -> int:
        """Run one or more statements and return how many rows the last one affected."""
        return self._run(sql)[1]

    def later(self, sql: str) -> None:
        """Send a statement along with the next one, to save a round trip. An error in it is raised from there."""
        self._waiting += f"{sql}\n;"

    def rows(self, sql: str) -> list[Row]:
        return self._run(sql)[0]

    def row(self, sql: str) -> Row:
        return self.rows(sql)[0]

    def value(self, sql: str) -> Any:
        """The first value of the first row, or None."""
        rows = self.rows(sql)
        return rows[0][0] if rows else None

    def sleep(self, seconds: float) -> None:
        # On the server, so that an idle-in-transaction timeout does not end the session.
        self.execute(f"select pg_sleep({seconds})")

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[None]:
        self.later(_BEGIN)
        with self._bracket("commit" if commit else "rollback", "rollback"):
            yield

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        # Not sent later: a syntax error in the next statement would keep it from running at all.
        self.execute("savepoint attempt")
        with self._bracket("release attempt", "rollback to attempt; release attempt"):
            yield

    def close(self) -> None:
        # A statement that outlived its cancel still holds the connection, so closing queues behind it.
        closed = self._thread.submit(self._connection.invalidate)
        self._thread.shutdown(wait=False)
        wait([closed], timeout=_POLL_SECONDS)

    @contextmanager
    def _bracket(self, finish: str, undo: str) -> Iterator[None]:
        try:
            yield
            self.execute(finish)
        except BaseException:
            self._waiting = ""
            if self.is_usable:
                with suppress(IncrementalError):
                    self._run(undo, cancellable=False)
            raise

    def _run(self, sql: str, *, cancellable: bool = True) -> tuple[list[Row], int]:
        if cancellable:
            self._stop_if_cancelled()
        if not self.is_usable:
            raise IncrementalError("the connection to Postgres was lost.", "Run it again.", retryable=True)
        waiting, self._waiting = self._waiting, ""
        self._running = running = self._thread.submit(self._fetch, waiting, sql)
        try:
            while not wait([running], timeout=_POLL_SECONDS).done:
                if cancellable:
                    self._stop_if_cancelled()
                self._database.on_wait()
        except BaseException:
            self._cancel(running)
            raise
        outcome = running.result()
        if isinstance(outcome, DatabaseError):
            raise outcome
        return outcome

    def _fetch(self, waiting: str, sql: str) -> tuple[list[Row], int] | DatabaseError:
        try:
            result = self._connection.exec_driver_sql(waiting + sql)
            return (list(result) if result.returns_rows else []), result.rowcount
        except DBAPIError as error:
            # Returned, not raised, so that SQLAlchemy's copy of the whole statement stays out of the traceback.
            assert isinstance(error.orig, psycopg2.Error)
            return DatabaseError(error.orig, offset=len(waiting))

    def _stop_if_cancelled(self) -> None:
        if self._database.cancelled:
            raise IncrementalError("the run was cancelled.", retryable=True)

    def _cancel(self, running: Future[Any]) -> None:
        # A cancel that reaches the server ahead of its statement does nothing, hence the repeats.
        deadline = time.monotonic() + _CANCEL_SECONDS
        while not running.done() and time.monotonic() < deadline:
            with suppress(psycopg2.Error):
                self._driver.cancel()
            wait([running], timeout=_POLL_SECONDS)
