"""One interruptible connection to a database that is not Postgres."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain, repeat, takewhile
from threading import Thread
from typing import Any

from sqlalchemy import Connection, CursorResult, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from airflow_incremental.engine.sources.dbapi.dialect import Dialect
from airflow_incremental.engine.sources.remote import SourceContext
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.copy import Pipe
from airflow_incremental.postgres.session import Row
from airflow_incremental.postgres.worker import Job, T, Worker

# Few enough that memory stays small when the rows turn out to be large.
_ROWS_AT_ONCE = 16
_INTERRUPT_SECONDS = 3


class DbapiConnection:
    """A connection on which statements run as written, each a transaction of its own unless one was started."""

    def __init__(self, context: SourceContext, dialect: Dialect, connect: Callable[[], Any]) -> None:
        self.context = context
        self._dialect = dialect
        self._worker = Worker()
        self._interrupt: Callable[[], None] = lambda: None
        self._connection = self._worker.start(partial(self._open, connect)).future.result()

    def rows(self, sql: str) -> list[Row]:
        """Run a statement and return its rows, with bytes as text."""

        def fetch(result: CursorResult[Any]) -> list[Row]:
            return [[_decoded(value) for value in row] for row in result] if result.returns_rows else []

        return self._ask(sql, fetch)

    def inspect(self, sql: str, look: Callable[[Any], T]) -> T:
        """Run a SELECT that has no rows, and look at the driver's cursor."""

        def fetch(result: CursorResult[Any]) -> T:
            seen = look(result.cursor)
            result.all()
            return seen

        return self._ask(sql, fetch)

    def send(self, sql: str, pipe: Pipe) -> Job[None]:
        """Start sending the values of a SELECT of one column."""

        def produce(file: Any) -> None:
            # SQLAlchemy would have mysql-connector-python fetch all rows first, even if asked to stream them.
            cursor = self._dialect.streaming_cursor(self._connection.connection.driver_connection)
            cursor.execute(sql)
            rows = chain.from_iterable(takewhile(bool, map(cursor.fetchmany, repeat(_ROWS_AT_ONCE))))
            try:
                deque(map(file.write, chain.from_iterable(rows)), maxlen=0)
            except OSError:
                # Otherwise the driver would read the remaining rows before it let go of the cursor.
                self._cancel()
                with suppress(Exception):
                    cursor.close()
                raise
            cursor.close()

        return self._run(lambda: pipe.send(produce))

    def close(self) -> None:
        self._worker.close(self._connection.invalidate)

    def _ask(self, sql: str, fetch: Callable[[CursorResult[Any]], T]) -> T:
        return self._run(lambda: fetch(self._connection.exec_driver_sql(sql))).result(self.context.on_wait)

    def _run(self, work: Callable[[], T]) -> Job[T]:
        def explained() -> T:
            try:
                return work()
            except (DBAPIError, self._connection.dialect.loaded_dbapi.Error) as error:
                message, retryable = self._dialect.explain(getattr(error, "orig", error))
            # Raised out here, so that SQLAlchemy's copy of the whole statement stays out of the traceback.
            raise self.context.error(f"{message.rstrip('.')}.", "", retryable=retryable)

        return self._worker.start(explained, self._cancel)

    def _cancel(self) -> None:
        def interrupt() -> None:
            # If the server cannot be reached, closing the connection is all that is left to do.
            with suppress(Exception):
                self._interrupt()

        # A server that has stopped answering would hold this thread too.
        thread = Thread(target=interrupt, daemon=True)
        thread.start()
        thread.join(_INTERRUPT_SECONDS)

    def _open(self, connect: Callable[[], Any]) -> Connection:
        try:
            connection = create_engine(self._dialect.url, creator=connect, poolclass=NullPool).connect()
            connection = connection.execution_options(isolation_level="AUTOCOMMIT", no_parameters=True)
            self._interrupt = self._dialect.prepare(connection.connection.driver_connection, connect)
        # The hook is another package's, and raises errors of many kinds.
        except Exception as error:
            message, _ = self._dialect.explain(getattr(error, "orig", error))
            raise IncrementalError(
                f"cannot connect: {message}", "Check the Airflow connection and that the server is up.", retryable=True
            ) from None
        return connection


def _decoded(value: object) -> object:
    return value.decode(errors="replace") if isinstance(value, bytes | bytearray) else value
