"""What every step of a run has at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.sources.base import Source
from airflow_incremental.engine.sources.warehouse import SessionWarehouse
from airflow_incremental.engine.task import Task
from airflow_incremental.model.model import Definition, Model
from airflow_incremental.model.options import Options
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.names import Relation
from airflow_incremental.postgres.session import Database, Session


class NeedsWholeTable(Exception):
    """The work cannot be done in a shared turn. It is rolled back, to be done again in a turn of its own."""


@dataclass(frozen=True)
class Turn:
    """
    The server's clock and snapshot at the moment that the run's turn came.

    :param is_shared: others may be writing other windows of the target.
    """

    clock: datetime
    snapshot: str
    is_shared: bool = False

    @classmethod
    def now(cls, session: Session, *, is_shared: bool = False) -> Turn:
        clock, snapshot = session.row("select clock_timestamp(), pg_current_snapshot()::text")
        return cls(clock, snapshot, is_shared)


@dataclass(frozen=True)
class Connections:
    """
    :param name: that of the target's connection.
    :param open_source: connects to a ``source_conn_id``, for a run that has the given session and report.
    """

    name: str
    database: Database
    open_source: Callable[[str, Session, RunLog], AbstractContextManager[Source]]


@dataclass(frozen=True)
class Run:
    """:param remote: where the query runs, unless that is the target's database."""

    connections: Connections
    session: Session
    remote: Source | None
    model: Model
    target: Relation
    report: RunLog
    task: Task | None

    @classmethod
    @contextmanager
    def start(
        cls, connections: Connections, definition: Definition, report: RunLog, task: Task | None
    ) -> Iterator[Run]:
        with ExitStack() as stack:
            session = stack.enter_context(connections.database.session())

            @cache
            def source(conn_id: str) -> Source:
                return stack.enter_context(connections.open_source(conn_id, session, report))

            warehouse = SessionWarehouse(session, connections.name)
            model = Model(
                definition,
                warehouse,
                lambda conn_id, *name: source(conn_id).table_name(*name),
                lambda conn_id: source(conn_id).quoting,
            )
            report.result.target = model.target.label
            remote = source(model.source_conn_id) if model.source_conn_id else None
            yield cls(connections, session, remote, model, model.target, report, task)

    @property
    def options(self) -> Options:
        return self.model.options

    def take_turn(self, window: str | None = None) -> Turn:
        """:param window: wait only for runs that need this window, or the whole table."""
        with self.report.step("wait for other runs"):
            locks.take_turn(self.session, self.target, self.options.lock_wait, window)
            return Turn.now(self.session, is_shared=window is not None)
