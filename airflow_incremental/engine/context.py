"""What every step of a run has at hand."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from airflow_incremental.engine.report import Report
from airflow_incremental.engine.task import Task
from airflow_incremental.model.model import Definition, Model
from airflow_incremental.model.options import Options
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.names import Relation
from airflow_incremental.postgres.session import Session


@dataclass(frozen=True)
class Turn:
    """The server's clock and snapshot at the moment that the run had the target to itself."""

    clock: datetime
    snapshot: str


@dataclass(frozen=True)
class Run:
    session: Session
    model: Model
    target: Relation
    report: Report
    task: Task | None

    @classmethod
    def start(cls, session: Session, name: str, definition: Definition, report: Report, task: Task | None) -> Run:
        """:param name: the connection's name, which templates know as ``target.name``."""
        info = session.info
        connection = {"name": name, "type": "postgres", "database": info.dbname, "dbname": info.dbname}
        connection |= {"user": info.user, "host": info.host, "port": str(info.port)}
        model = Model(definition, partial(catalog.locate, session), connection)
        report.result.target = model.target.label
        return cls(session, model, model.target, report, task)

    @property
    def options(self) -> Options:
        return self.model.options

    def take_turn(self) -> Turn:
        with self.report.step("wait for other runs"):
            locks.take_turn(self.session, self.target, self.options.lock_wait)
            return Turn(*self.session.row("select clock_timestamp(), pg_current_snapshot()::text"))
