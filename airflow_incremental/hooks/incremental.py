"""Run models from any Python code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook

from airflow_incremental.engine.context import Connections, Run
from airflow_incremental.engine.history import changes
from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.planning import dry_run
from airflow_incremental.engine.project_sql import ProjectSql
from airflow_incremental.engine.result import Compiled, DryRun, Result, SchemaDiff
from airflow_incremental.engine.run import materialize
from airflow_incremental.engine.scopes import watermark
from airflow_incremental.engine.sources import lineage
from airflow_incremental.engine.sources.warehouse import SessionWarehouse
from airflow_incremental.engine.task import Task
from airflow_incremental.engine.verification import Verification
from airflow_incremental.errors import about
from airflow_incremental.hooks import secrets
from airflow_incremental.hooks.connection import connector
from airflow_incremental.model.jinja.rendering import RenderContext
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.model.replication import Replication
from airflow_incremental.model.windows import Backfill
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Relation, split_table
from airflow_incremental.postgres.session import Database, Session
from airflow_incremental.project.project import Project

# Each task is a new process, so what only some of them need is imported where it is used.
if TYPE_CHECKING:
    from airflow_incremental.engine.replication.schema import SchemaCopy
    from airflow_incremental.engine.sources.base import Source


class IncrementalHook(BaseHook):
    """
    Keeps Postgres tables up to date from a SELECT, inside a task or outside Airflow.

    :param conn_id: an Airflow connection of type postgres.
    :ivar compiled_sql: the query of the latest run, as rendered.
    :ivar target: its table, as the database names it.
    :ivar source_conn_id: the connection that ran its query, unless that is the target's.
    """

    target: Relation
    source_conn_id: str | None

    def __init__(self, conn_id: str = "postgres_default") -> None:
        super().__init__()
        self.conn_id = conn_id
        self.compiled_sql = ""
        self._databases: list[Database] = []
        self._kept: Session | None = None

    def materialize(
        self,
        *,
        sql: str | Path,
        target: str,
        full_refresh: bool = False,
        backfill: Sequence[Any] | None = None,
        allow_empty: bool = False,
        **options: Any,
    ) -> Result:
        """
        Bring the target up to date, in one transaction, or under microbatch in one for each batch.

        :param sql: one SELECT with dbt's Jinja, or the path of a ``.sql`` file.
        :param target: ``table`` or ``schema.table``.
        :param full_refresh: rebuild the table from scratch.
        :param backfill: a ``(start, end)`` window to read again and replace.
        :param allow_empty: let the backfill empty its window, or the rebuild the table.
        :param options: any option of a model; each wins over the same one in ``config()``.
        """
        options["allow_empty"] = allow_empty or None
        with about(target):
            return self.run(replace(_define(sql, target, full_refresh, options), backfill=Backfill.read(backfill)))

    def diff_schema(self, *, sql: str | Path, target: str, full_refresh: bool = False, **options: Any) -> SchemaDiff:
        """Compare the query's columns with the table's, and change nothing. Takes what ``materialize`` takes."""
        with about(target):
            return self.diff(_define(sql, target, full_refresh, options))

    def verify(self, *, sql: str | Path, target: str, repair: bool = False, **options: Any) -> Verification:
        """
        Compare the table with its whole query, by the model's own rules. A difference is returned, and not raised.

        :param repair: rewrite the rows that are wrong, in one transaction.
        :param options: those that the model runs with.
        """
        with about(target):
            return self.verify_model(_define(sql, target, False, options), repair=read_flag("repair", repair))

    def replicate(
        self, *, source_conn_id: str, schema: str, full_refresh: bool = False, **options: Any
    ) -> list[Result]:
        """
        Copy the tables of a source's schema. If some fail, the others are committed before that is raised.

        :param options: the other arguments of ``ReplicateSchemaOperator``, and ``allow_empty``.
        """
        from airflow_incremental.engine.replication.tables import Outcome, raise_failures

        outcomes: list[Outcome] = []
        with about(schema):
            with self.schema_copy(Replication.read(source_conn_id, schema, full_refresh, options)) as copy:
                copy.run(copy.tables(), None, outcomes.append)
            raise_failures(outcomes)
        return [outcome.result for outcome in outcomes if outcome.result]

    def get_checkpoint(self, *, target: str, column: str, schema: str | None = None) -> Any:
        """The value from which the next run resumes, before any lookback. None if it will read everything."""
        with about(target), self._session() as session, session.transaction(commit=False):
            own_schema, name = split_table(target)
            table = catalog.inspect(session, catalog.locate(session, own_schema or schema, name))
            found = watermark.current(session, table, column) if table else None
        return found and found.value

    def cancel(self) -> None:
        """End the work in progress on the server and roll it back. Safe to call from a signal handler or a thread."""
        for database in self._databases:
            database.cancelled = True

    def run(self, definition: Definition, task: Task | None = None) -> Result:
        """``materialize`` for operators, which bring a template context and a task instance."""
        with self._started(definition, task) as run:
            self.target, self.source_conn_id = run.target, run.model.source_conn_id
            try:
                return materialize(run)
            finally:
                self.compiled_sql = run.log.compiled_sql

    def diff(self, definition: Definition, task: Task | None = None) -> SchemaDiff:
        """``diff_schema`` for operators."""
        with self._started(definition, task) as run:
            return dry_run.diff_schema(run)

    def verify_model(self, definition: Definition, task: Task | None = None, *, repair: bool = False) -> Verification:
        """``verify`` for operators. What the DAG run asks of the model's own task does not apply to it."""
        from airflow_incremental.engine.verify.run import verify

        ordinary = replace(definition, arguments={**definition.arguments, "full_refresh": False}, backfill=None)
        with self._started(ordinary, task) as run:
            self.target, self.source_conn_id = run.target, run.model.source_conn_id
            return verify(run, repair=repair)

    def dry_run(self, definition: Definition) -> DryRun:
        """What ``run`` would do. Changes nothing, and waits for no other run."""
        with self._started(definition, None) as run:
            return dry_run.describe_run(run)

    def compile(self, definition: Definition) -> Compiled:
        """The query that ``run`` would read."""
        with self._started(definition, None) as run:
            return dry_run.compile_query(run)

    def changes_since(
        self, moment: datetime | None, task: Task, table: Relation | None = None
    ) -> changes.Changes | None:
        """What has been done since then to the table, which by default is the latest run's."""
        with self._session() as session:
            return changes.since(session, table or self.target, moment, task)

    def inspect_target(self, table: Relation | None = None) -> tuple[str, catalog.Table]:
        """The name of the database, and the table, which by default is the latest run's."""
        with self._session() as session:
            return session.info.dbname, catalog.existing(session, table or self.target)

    def tables_read(self) -> list[catalog.Table]:
        """Those that the latest run's query names, if it ran in the target's database."""
        with self._session() as session:
            return lineage.tables_read(session, self.compiled_sql)

    @contextmanager
    def project_sql(
        self, project: Project, context: Mapping[str, Any], *, full_refresh: bool = False
    ) -> Iterator[ProjectSql]:
        """A connection for a project's tests and hooks."""
        log = RunLog("", self.log, secrets.hidden)
        with self._session() as session:
            session.database.on_wait = log.progress
            warehouse = SessionWarehouse(session, self.conn_id)
            rendering = RenderContext(warehouse.connection, cache(warehouse.locate), context, secrets.mask, warehouse)
            yield ProjectSql(project, session, replace(rendering, full_refresh=full_refresh), log)

    @contextmanager
    def schema_copy(self, replication: Replication) -> Iterator[SchemaCopy]:
        """The connections for a schema's copy."""
        from airflow_incremental.engine.replication.schema import SchemaCopy

        replication.check(self.conn_id)
        log = RunLog(replication.schema, self.log, secrets.hidden)
        with self._session() as session, _open_source(replication.source_conn_id, session, log) as source:
            session.database.on_wait = log.progress
            connections = Connections(self.conn_id, session.database, _open_source)
            yield SchemaCopy(replace(replication, on_env_var=secrets.mask), connections, session, source, log)

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Have the calls within the block, all from one thread, share a connection for as long as it lasts."""
        with self._session() as self._kept:
            try:
                yield
            finally:
                self._kept = None

    @contextmanager
    def _started(self, definition: Definition, task: Task | None) -> Iterator[Run]:
        log = RunLog(definition.target, self.log, secrets.hidden)
        with self._session() as session:
            session.database.on_wait = log.progress
            connections = Connections(self.conn_id, session.database, _open_source)
            with Run.start(connections, session, replace(definition, on_env_var=secrets.mask), log, task) as run:
                yield run

    @contextmanager
    def _session(self) -> Iterator[Session]:
        if self._kept and self._kept.is_usable:
            yield self._kept
            return
        database = Database(connector(self.conn_id))
        self._databases.append(database)
        try:
            with secrets.hidden_in_errors(), database.session() as session:
                yield session
        finally:
            self._databases.remove(database)


def _open_source(conn_id: str, session: Session, log: RunLog) -> AbstractContextManager[Source]:
    from airflow_incremental.hooks.sources import open_source

    return open_source(conn_id, session, log)


def _define(sql: str | Path, target: str, full_refresh: bool, options: dict[str, Any]) -> Definition:
    asked = read_flag("full_refresh", full_refresh or False)
    return Definition(Template.load(sql), target, {**options, "full_refresh": asked or None})
