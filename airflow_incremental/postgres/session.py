"""One connection whose statements can be interrupted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg2
import psycopg2.extensions
from psycopg2 import errorcodes

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.worker import Job, T, Worker

Row = Sequence[Any]
Connect = Callable[[], psycopg2.extensions.connection]

# With this, the server ends the query of a killed worker. On Windows it cannot, and refuses any value but 0.
_CLIENT_CHECK = "set local client_connection_check_interval = 1000;"
# Everything is local to the transaction, so it holds behind PgBouncer and leaves nothing on a pooled connection.
_BEGIN = """
    begin isolation level {isolation}; {client_check}
    set local extra_float_digits = 1  -- floats print without rounding
"""


@dataclass
class Database:
    """
    How to reach a database, and a switch that stops all work on it.

    :param on_wait: called several times a second while a statement runs.
    :ivar can_check_client: the server has not refused to watch for a client that is gone.
    """

    connect: Connect
    on_wait: Callable[[], None] = lambda: None
    # A plain flag rather than an Event: it is set from a signal handler, where taking a lock can deadlock.
    cancelled: bool = field(default=False, init=False)
    can_check_client: bool = field(default=True, init=False)

    @contextmanager
    def session(self) -> Iterator[Session]:
        try:
            connection = self.connect()
        except psycopg2.Error as error:
            raise IncrementalError(
                f"cannot connect to Postgres: {' '.join(str(error).split())}",
                "Check the Airflow connection and that the server is up.",
                retryable=True,
            ) from None
        session = Session(connection, self)
        try:
            yield session
        finally:
            session.close()


class Session:
    """Runs SQL as written: ``%`` and ``:name`` mean nothing special."""

    def __init__(self, connection: psycopg2.extensions.connection, database: Database) -> None:
        connection.autocommit = True
        self._driver = connection
        self.database = database
        self._worker = Worker()
        self._waiting = ""
        self.known_to_exist: set[object] = set()

    @property
    def info(self) -> psycopg2.extensions.ConnectionInfo:
        return self._driver.info

    @property
    def is_usable(self) -> bool:
        return not self._driver.closed and not self._worker.is_busy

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

    def call(self, work: Callable[[Any], T], unblock: Callable[[], None] = lambda: None) -> T:
        """
        Do something with a psycopg2 cursor.

        :param unblock: ends any wait of the work's that a cancel on the server would not.
        """
        return self.start(work, unblock).result(self._on_wait)

    def start(self, work: Callable[[Any], T], unblock: Callable[[], None] = lambda: None) -> Job[T]:
        """``call`` without waiting for the result."""

        def interrupt() -> None:
            unblock()
            self._cancel()

        if self._waiting:
            self.execute("select")
        return self._worker.start(lambda: self._with_cursor(work), interrupt)

    def begin(self, isolation: str = "read committed") -> None:
        """Start a transaction that the caller commits, or ends by closing the session."""
        self.later(_BEGIN.format(isolation=isolation, client_check=_CLIENT_CHECK * self.database.can_check_client))

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[None]:
        self.begin()
        with self._bracket("commit" if commit else "rollback", "rollback"):
            yield

    def discard(self) -> None:
        """Undo all that the transaction has done, which leaves it nothing to commit."""
        self.later("rollback and chain")

    @contextmanager
    def savepoint(self, *, keep: bool = True) -> Iterator[None]:
        # Not sent later: a syntax error in the next statement would keep it from running at all.
        self.execute("savepoint attempt")
        undo = "rollback to attempt; release attempt"
        with self._bracket("release attempt" if keep else undo, undo):
            yield

    @contextmanager
    def attempt(self, is_tolerated: Callable[[DatabaseError], bool]) -> Iterator[None]:
        """Undo the block and carry on after it, if it fails with an error that is tolerated."""
        try:
            with self.savepoint():
                yield
        except DatabaseError as error:
            if not is_tolerated(error):
                raise

    def close(self) -> None:
        self._worker.close(self._driver.close)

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
        running = self._worker.start(lambda: self._fetch(waiting, sql), self._cancel)
        try:
            return running.result(self._on_wait if cancellable else self.database.on_wait)
        except DatabaseError as error:
            # Postgres translates the message, but not the setting's name in it.
            is_refusal = "client_connection_check_interval" in error.primary and _CLIENT_CHECK in waiting
            if not (is_refusal and error.code == errorcodes.INVALID_PARAMETER_VALUE):
                raise
        # The transaction has done nothing yet, so all that was sent can be sent again.
        self.database.can_check_client = False
        self._waiting = f"rollback; {waiting.replace(_CLIENT_CHECK, '')}"
        return self._run(sql, cancellable=cancellable)

    def _fetch(self, waiting: str, sql: str) -> tuple[list[Row], int]:
        def fetch(cursor: Any) -> tuple[list[Row], int]:
            cursor.execute(waiting + sql)
            return ([] if cursor.description is None else list(cursor)), cursor.rowcount

        return self._with_cursor(fetch, offset=len(waiting))

    def _with_cursor(self, work: Callable[[Any], T], offset: int = 0) -> T:
        try:
            with self._driver.cursor() as cursor:
                return work(cursor)
        except psycopg2.Error as error:
            raise DatabaseError(error, offset, self) from None

    def _stop_if_cancelled(self) -> None:
        if self.database.cancelled:
            raise IncrementalError("the run was cancelled.", retryable=True)

    def _on_wait(self) -> None:
        self._stop_if_cancelled()
        self.database.on_wait()

    def _cancel(self) -> None:
        with suppress(psycopg2.Error):
            self._driver.cancel()
