"""What every step of a run has at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from uuid import uuid4

from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.result import Mode
from airflow_incremental.engine.sources import lineage
from airflow_incremental.engine.sources.base import Source
from airflow_incremental.engine.sources.contract import Contract
from airflow_incremental.engine.sources.local import Local
from airflow_incremental.engine.sources.seed import Seed
from airflow_incremental.engine.sources.warehouse import SessionWarehouse
from airflow_incremental.engine.task import Task
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.model import Definition, Model
from airflow_incremental.model.options import Options
from airflow_incremental.postgres import activity, locks, write_counts
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Relation
from airflow_incremental.postgres.session import Database, Session
from airflow_incremental.postgres.write_counts import WriteCounts
from airflow_incremental.sql import tables


@dataclass(frozen=True)
class RunLock(activity.Instant):
    """
    The lock by which runs on one table wait for each other, and the moment at which it was granted.

    :param is_shared: others may be writing other windows of the target.
    :param is_held: false for a dry run, which only looks.
    :param is_for_columns: it is that of a schema diff, which does not care which rows would be read.
    :param write_counts: under ``auto``, what Postgres had counted before the transaction's snapshot.
    """

    is_shared: bool = False
    is_held: bool = True
    is_for_columns: bool = False
    write_counts: WriteCounts = field(default_factory=dict)


@dataclass(frozen=True)
class Decision:
    """
    A run's mode, and the facts that it was chosen by.

    :param existing: what stands under the target's name.
    :param is_incremental: the run builds on the stored rows.
    :param rebuild_key: the request to rebuild that this run serves, or that an earlier one served.
    :param applied_once: running this task instance again would append the same rows again.
    :param already_applied: there is nothing to do, since it has appended them before, or the seed is unchanged.
    """

    mode: Mode
    reason: str
    existing: Table | None
    rebuild_key: str | None = None
    is_incremental: bool = False
    applied_once: bool = False
    already_applied: bool = False

    @property
    def kept_table(self) -> Table | None:
        """The table that the rows go into as it stands, unless one is built or rebuilt."""
        return None if self.mode == "full_refresh" else self.existing


@dataclass(frozen=True)
class Connections:
    """
    How a run reaches its databases.

    :param name: that of the target's connection.
    :param open_source: connects to a ``source_conn_id``, for a run that has the given session and log.
    """

    name: str
    database: Database
    open_source: Callable[[str, Session, RunLog], AbstractContextManager[Source]]


@dataclass(frozen=True)
class Run:
    """
    One run of one model.

    :param source: where the query runs.
    :param attempt: its id in the history.
    :param postponed: by option, the hooks' statements that must wait for the commit.
    """

    connections: Connections
    session: Session
    source: Source
    model: Model
    target: Relation
    log: RunLog
    task: Task | None
    contract: Contract | None = None
    attempt: str = field(default_factory=lambda: str(uuid4()))
    postponed: dict[str, list[Rendered]] = field(default_factory=dict)

    @classmethod
    @contextmanager
    def start(
        cls, connections: Connections, session: Session, definition: Definition, log: RunLog, task: Task | None
    ) -> Iterator[Run]:
        with ExitStack() as stack:

            @cache
            def remote(conn_id: str) -> Source:
                return stack.enter_context(connections.open_source(conn_id, session, log))

            model = Model(
                definition,
                SessionWarehouse(session, connections.name),
                lambda conn_id, *name: remote(conn_id).table_name(*name),
                lambda conn_id: remote(conn_id).quoting,
            )
            log.result.target = model.target.label
            contract = Contract(session, model) if model.options.has_contract else None
            local = Seed(session, model.seed, log) if model.seed else Local(session, contract)
            source = remote(model.source_conn_id) if model.source_conn_id else local
            yield cls(connections, session, source, model, model.target, log, task, contract)

    @property
    def options(self) -> Options:
        return self.model.options

    def lock(self, part: str | None = None, *, in_turn: bool = False) -> RunLock:
        """Wait for other runs on the target: all of them, or those that need this ``part`` or the whole table."""
        with self.log.step("wait for other runs"):
            counts = self.count_writes()
            if self.options.strategy == "auto":
                locks.lock_run_before_snapshot(self.session, self.target, self.options.lock_wait, in_turn=in_turn)
            else:
                locks.lock_run(self.session, self.target, self.options.lock_wait, part, in_turn=in_turn)
            return RunLock(**vars(activity.now(self.session)), is_shared=part is not None, write_counts=counts)

    def count_writes(self) -> WriteCounts:
        is_captured = self.options.strategy == "auto" and not self.model.source_conn_id
        return write_counts.read(self.session) if is_captured else {}

    def is_read_by(self, query: Rendered) -> bool:
        """Whether the SQL, or a query that its template ran, reads the target under any name."""
        local = [*query.queries, *([] if self.model.source_conn_id else [query.sql])]
        return any(
            "this" in self.model.names if names is None else lineage.leads_to(self.session, names, self.target)
            for names in (tables.named_in(str(sql)) for sql in local)
        )
