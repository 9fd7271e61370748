"""Running the tables' models side by side. One that fails stops no other."""

from __future__ import annotations

import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from threading import Lock

from airflow_incremental.engine.context import Connections, Run
from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.result import FreshnessError, Result
from airflow_incremental.engine.run import materialize
from airflow_incremental.engine.sources.dbapi.source import DbapiSource
from airflow_incremental.engine.sources.postgres.snapshots import Snapshot
from airflow_incremental.engine.sources.postgres.source import Postgres
from airflow_incremental.engine.task import Task
from airflow_incremental.errors import IncrementalError, about
from airflow_incremental.model.replication import TableCopy
from airflow_incremental.postgres.names import MAX_NAME_BYTES
from airflow_incremental.postgres.session import Session

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Outcome:
    """What became of one table: a ``result``, an ``error``, or both if it was committed and is not fresh."""

    copy: TableCopy
    compiled_sql: str
    result: Result | None = None
    error: IncrementalError | None = None


class Queue:
    """The tables that have yet to start. ``connections.database`` is the one to cancel."""

    def __init__(
        self,
        copies: list[TableCopy],
        connections: Connections,
        source_conn_id: str,
        snapshot: Snapshot | None,
        task: Task | None,
        log: RunLog,
    ) -> None:
        self._connections, self._source_conn_id, self._snapshot = connections, source_conn_id, snapshot
        self._task, self._log, self._total = task, log, len(copies)
        self._waiting = deque(enumerate(copies, start=1))
        self._done = SimpleQueue[tuple[Outcome, _TableLog]]()
        self._last_wait = time.monotonic()
        # A task's questions to Airflow share one channel.
        self._asking_airflow = Lock()

    def run(self, workers: int, on_done: Callable[[Outcome], None], on_wait: Callable[[], None]) -> None:
        # Each has a database of its own, which reports the progress of its table.
        own = [replace(self._connections, database=replace(self._connections.database)) for _ in range(workers)]
        with ThreadPoolExecutor(workers, thread_name_prefix="incremental-table") as pool:
            try:
                for connections in own:
                    pool.submit(self._work, connections)
                for _ in range(self._total):
                    self._report(*self._next_done(on_wait), on_done)
            except BaseException:
                # A timeout reaches only this thread.
                for connections in own:
                    connections.database.cancelled = True
                pool.shutdown()
                while not self._done.empty():
                    self._report(*self._done.get(), on_done)
                raise

    def _next_done(self, on_wait: Callable[[], None]) -> tuple[Outcome, _TableLog]:
        while not self._connections.database.cancelled:
            if time.monotonic() - self._last_wait >= _POLL_SECONDS:
                on_wait()
                self._last_wait = time.monotonic()
            with suppress(Empty):
                return self._done.get(timeout=_POLL_SECONDS)
        raise IncrementalError("the run was cancelled.", retryable=True)

    def _report(self, outcome: Outcome, logger: _TableLog, on_done: Callable[[Outcome], None]) -> None:
        on_done(outcome)
        logger.flush(outcome)

    def _work(self, connections: Connections) -> None:
        """Copy tables until none is left. They share connections, since opening those costs more than a small table."""
        opened = None
        with ExitStack() as stack:
            while not connections.database.cancelled and (taken := self._take()):
                copy, logger = taken
                log = RunLog(copy.target.label, logger, self._log.redact)
                connections.database.on_wait = log.progress
                try:
                    with about(copy.target.label):
                        opened = opened or self._open(connections, log, stack)
                        result = self._copy(copy, connections, *opened, log)
                    outcome = Outcome(copy, log.compiled_sql, result)
                except BaseException as error:
                    committed = error.result if isinstance(error, FreshnessError) else None
                    outcome = Outcome(copy, log.compiled_sql, committed, _explained(error, log))
                self._done.put((outcome, logger))
                # What a hook sets on the session must not reach the next table.
                if outcome.error or copy.may_set("pre_hook", "post_hook"):
                    opened = None
                    stack.close()

    def _take(self) -> tuple[TableCopy, _TableLog] | None:
        try:
            number, copy = self._waiting.popleft()
        except IndexError:
            return None
        return copy, _TableLog(f"Table {number:,} of {self._total:,}, {copy.target.label}", self._log)

    def _open(self, connections: Connections, log: RunLog, stack: ExitStack) -> tuple[Session, Postgres | DbapiSource]:
        session = stack.enter_context(connections.database.session())
        return session, stack.enter_context(self._open_source(self._source_conn_id, session, log))

    @contextmanager
    def _open_source(self, conn_id: str, session: Session, log: RunLog) -> Iterator[Postgres | DbapiSource]:
        with self._asking_airflow:
            opened = self._connections.open_source(conn_id, session, log)
        with opened as source:
            assert isinstance(source, Postgres | DbapiSource)
            if isinstance(source, Postgres):
                source.snapshot = self._snapshot
            yield source

    def _copy(
        self, copy: TableCopy, connections: Connections, session: Session, source: Postgres | DbapiSource, log: RunLog
    ) -> Result:
        source.context.log = log
        if len(copy.target.name.text.encode()) > MAX_NAME_BYTES:
            raise IncrementalError("the name is too long for Postgres.", "Set a shorter target for it in overrides.")
        if copy.source.hides_rows:
            log.warn("Row security applies to the source's role, so the copy has only the rows that it may see.")

        def open_source(conn_id: str, own: Session, log: RunLog) -> AbstractContextManager[Postgres | DbapiSource]:
            # Batches that run side by side each have a session of their own, and need a source of their own.
            return nullcontext(source) if own is session else self._open_source(conn_id, own, log)

        with Run.start(replace(connections, open_source=open_source), session, copy.definition, log, self._task) as run:
            return materialize(run)


def _explained(error: BaseException, log: RunLog) -> IncrementalError:
    if isinstance(error, IncrementalError):
        error.cause, error.sample = log.redact(error.cause), log.redact(error.sample)
        return error.with_traceback(None)
    log.say("".join(traceback.format_exception(error)))
    cause = f"it failed with {type(error).__name__}."
    return IncrementalError(cause, "The log has the traceback.", retryable=True, model=log.result.target)


class _TableLog:
    """A logger that keeps a table's lines together, so that those of tables that run at once do not mix."""

    def __init__(self, title: str, log: RunLog) -> None:
        self._title, self._log = title, log
        self._lines: list[str] = []

    def info(self, message: str, /, *args: object) -> None:
        text = message % args if args else message
        if text.startswith(("Still working", "Batch ")):
            self._log.say(f"{self._title}: {text}")
        elif not text.startswith("::"):
            self._lines.append(text)

    def warning(self, message: str, /, *args: object) -> None:
        self._log.warn(f"{self._title}: {message % args}")

    def flush(self, outcome: Outcome) -> None:
        summary = "failed"
        if result := outcome.result:
            written = result.rows_inserted + result.rows_updated + result.rows_deleted
            summary = f"{result.rows_read:,} rows read, {written:,} written in {result.duration:.2f} s"
        self._log.group(f"{self._title}: {summary}", self._lines)
        if outcome.error:
            self._log.warn(str(outcome.error))


def raise_failures(outcomes: Sequence[Outcome]) -> None:
    """Raise one error for all the tables that failed, if any did."""
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        lines = [f"{len(errors):,} of {len(outcomes):,} tables failed.", *map(str, errors)]
        raise IncrementalError(
            "\n".join(lines),
            "Any others are committed. Fix these or exclude them. A table's query is its sql in overrides.",
            retryable=any(error.retryable for error in errors),
        )
