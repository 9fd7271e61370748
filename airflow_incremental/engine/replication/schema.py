"""Finding a schema's tables, and holding one state of the source while they are copied."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from airflow_incremental.engine.context import Connections
from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.replication.tables import Outcome, Queue
from airflow_incremental.engine.sources import listing
from airflow_incremental.engine.sources.base import Source
from airflow_incremental.engine.sources.postgres import snapshots
from airflow_incremental.engine.sources.postgres.source import Postgres
from airflow_incremental.engine.task import Task
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import fingerprint
from airflow_incremental.model.options import parse
from airflow_incremental.model.options.values import listed
from airflow_incremental.model.replication import Replication, TableCopy
from airflow_incremental.postgres import activity, catalog, locks
from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.postgres.session import Session

_DATABASE = "select pg_postmaster_start_time(), current_database()"


@dataclass(frozen=True)
class SchemaCopy:
    """
    One copy of a schema.

    :param session: on the target's database. Cancelling it stops all tables.
    """

    replication: Replication
    connections: Connections
    session: Session
    source: Source
    log: RunLog

    def tables(self) -> list[TableCopy]:
        """The copies to make, the largest first."""
        found = listing.tables_of(self.source, self.replication.source_schema)
        schema = catalog.locate(self.session, self.replication.schema, "_").schema
        if isinstance(self.source, Postgres) and schema.text == found[0].schema:
            with self.source.transaction() as theirs:
                is_source = theirs.row(_DATABASE) == self.session.row(_DATABASE)
            if is_source:
                raise IncrementalError(
                    f"both connections lead to one database, so {schema.label} would be copied onto itself.",
                    "Choose another schema, or correct a connection.",
                )
        return self.replication.copies(found, schema)

    def run(self, copies: list[TableCopy], task: Task | None, on_done: Callable[[Outcome], None]) -> None:
        """Copy the tables. ``on_done`` is told of each, in this thread, also if it has failed."""
        with ExitStack() as stack:
            snapshot, idle = None, []
            if isinstance(self.source, Postgres) and self.replication.single_snapshot:
                stack.enter_context(self.session.transaction(commit=False))
                as_of = self._wait_for_other_runs(copies[0].target.schema)
                copies, own = [_as_of(copy, as_of) for copy in copies], activity.identity(self.session)
                theirs = stack.enter_context(self.source.transaction())
                has_checkpoints = any(copy.may_set("checkpoint_column") for copy in copies)
                snapshot = snapshots.export(theirs, own, has_checkpoints=has_checkpoints)
                idle = [self.session, theirs]
            workers = min(self.replication.concurrent_tables, len(copies))
            state = ", all from one snapshot of the source" if snapshot else ""
            self.log.say(f"Copying {len(copies):,} table{'s' * (len(copies) > 1)}, {workers} at a time{state}")
            queue = Queue(copies, self.connections, self.replication.source_conn_id, snapshot, task, self.log)
            queue.run(workers, on_done, partial(_keep_alive, idle))
            # The tables are committed, so it no longer matters if a connection that only waited was lost.
            with suppress(IncrementalError):
                stack.close()

    def _wait_for_other_runs(self, schema: Name) -> datetime:
        """Take a lock, since the run that takes the later snapshot must also write later. Returns the target's time."""
        asked = self.replication
        chosen = [sorted(listed(names or [])) for names in (asked.include, asked.exclude)]
        name = Name(fingerprint.digest([asked.source_conn_id, asked.source_schema, chosen]))
        with self.log.step("wait for other runs"):
            locks.lock_run(self.session, Relation(schema, name), parse({}).lock_wait)
            return activity.now(self.session).clock


def _keep_alive(sessions: list[Session]) -> None:
    """Keep a pooler or a firewall from ending them. If the snapshot is lost, each table that needs it says so."""
    for session in sessions:
        with suppress(IncrementalError):
            session.execute("select")


def _as_of(copy: TableCopy, moment: datetime) -> TableCopy:
    assert copy.definition.claim
    return replace(copy, definition=replace(copy.definition, claim=replace(copy.definition.claim, as_of=moment)))
