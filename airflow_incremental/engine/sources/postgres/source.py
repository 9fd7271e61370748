"""A query that runs in another Postgres database, to which it writes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from psycopg2 import errorcodes

from airflow_incremental.engine.sources import filters, literals, user_sql, watermarks
from airflow_incremental.engine.sources.base import Reader, Source
from airflow_incremental.engine.sources.filters import Constants, RowFilter
from airflow_incremental.engine.sources.lazy_connection import LazyConnection
from airflow_incremental.engine.sources.postgres import bad_values
from airflow_incremental.engine.sources.postgres.types import Mapped, map_columns
from airflow_incremental.engine.sources.remote import SAMPLE_SIZE, RemoteReader, SourceContext
from airflow_incremental.engine.sources.watermarks import Candidate, ResumePoint
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres import activity, catalog, dependencies, fields
from airflow_incremental.postgres.activity import Instant
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.copy import Pipe
from airflow_incremental.postgres.dependencies import Dependencies
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.fields import Field
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Connect, Database, Session
from airflow_incremental.postgres.types import TEXT
from airflow_incremental.postgres.worker import Job, T

# A large table is then read from its start each time, so that a refused row can be found again by its number.
_IN_ORDER = "set local synchronize_seqscans = off"


class Postgres(Source):
    def __init__(self, context: SourceContext, connect: Connect) -> None:
        self.context = context
        self._connection = LazyConnection(context, Database(connect, context.on_wait).session)
        # It connects while the run looks at the target.
        self._connection.start()

    def table_name(self, schema: str, table: str) -> str:
        with self.transaction() as session:
            return str(catalog.locate(session, schema, table))

    def open(self, query: Rendered, name: str, stored: Table | None = None, zone: str | None = None) -> Reader:
        text = f"({user_sql.query_text(query)}\n)"
        with self.transaction(zone) as session:
            found = _fields(session, query)
            self.context.check_names([field.name for field in found])
            mapped = map_columns(session, self.context.session, text, found)
            columns = {each.column.name: each.column for each in mapped}
            return _Query(self, query, zone, found, mapped, literals.noted(session, query, columns, stored))

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def transaction(self, zone: str | None = None) -> Iterator[Session]:
        """Open a short read-only transaction for one step, so that the source is not held while the target works."""
        with self._connection.use() as session:
            session.begin()
            # Dates and intervals printed in these styles are read the same under any.
            session.later("set transaction read only; set local datestyle = iso; set local intervalstyle = postgres")
            if zone:
                session.later(f"set local timezone = {literal(zone)}")
            try:
                yield session
                session.execute("commit")
            except DatabaseError as error:
                if error.session is not session:
                    raise
                if error.line and error.code in bad_values.BAD_LETTER:
                    raise
                remedy, retryable = error.remedy, error.retryable
                if error.code == errorcodes.INSUFFICIENT_PRIVILEGE:
                    remedy = f"There, the role {Name(session.info.user).label} needs SELECT on what the query reads."
                elif error.code == errorcodes.READ_ONLY_SQL_TRANSACTION:
                    remedy, retryable = "A source is only read: take what writes out of the query.", False
                raise self.context.error(error.cause, remedy, sample=error.sample, retryable=retryable) from None


class _Query(RemoteReader):
    def __init__(
        self,
        source: Postgres,
        query: Rendered,
        zone: str | None,
        found: list[Field],
        mapped: list[Mapped],
        columns: dict[Name, Column],
    ) -> None:
        super().__init__(source.context, columns)
        self._source, self._query, self._zone, self._fields = source, query, zone, found
        self._built_in = {each.column.name for each in mapped if each.is_built_in}
        outputs = (
            f"{each.column.name}{f'::{each.cast}' if each.cast else ''} as {each.column.name}" for each in mapped
        )
        self._sql = f"(select {commas(outputs)} from ({user_sql.query_text(query)}\n) as query)"

    def examine(self, row_filter: RowFilter, question: Callable[[Session, str], T]) -> T:
        with self._source.transaction(self._zone) as session:
            return question(session, self._rows(row_filter))

    def candidate_watermark(
        self, instant: Instant, row_filter: RowFilter, column: Column, start: ResumePoint
    ) -> Candidate:
        rows, run = self._rows(row_filter), activity.identity(self._context.session)
        with self._source.transaction(self._zone) as session:
            is_replica, server = session.row("select pg_is_in_recovery(), pg_postmaster_start_time()")

            def writers(session: Session) -> list[activity.Transaction]:
                # A replica sees none of them. On the target's own server, this very run is among the transactions.
                found = [] if is_replica else activity.open_transactions(session)
                return [each for each in found if (server, each.pid) != run]

            candidate = watermarks.candidate_watermark(session, activity.now(session), rows, column, start, writers)
            if column.type.is_time or column.type.is_number:
                return candidate
            highest = session.rows(f"""
                select top::text from (select distinct {column.name} as top from {rows} as r) t
                where top is not null order by t.top desc limit {SAMPLE_SIZE}""")
        return self._if_sorted_alike(candidate, column, [value for (value,) in highest])

    def dependencies(self, neighbour: str) -> Dependencies:
        with self.session() as session:
            session.later(f"select from {self._sql} as query limit 0")
            return dependencies.find(session, dependencies.LOCKED, neighbour, self._query.sql)

    def session(self) -> AbstractContextManager[Session]:
        return self._source.transaction(self._zone)

    def _transfer(self, row_filter: RowFilter, columns: list[Column], constants: Constants, table: Relation) -> int:
        try:
            with self._context.session.savepoint():
                return self._send(row_filter, columns, constants, table)
        except DatabaseError as error:
            if error.line and error.is_about_values:
                sent = [column for column in columns if column.name not in constants]
                # The error is worth more than its place.
                with suppress(IncrementalError), self._source.transaction(self._zone) as session:
                    session.later(_IN_ORDER)
                    bad_values.locate(error, session, self._rows(row_filter), sent, self._context)
            raise

    def _send(self, row_filter: RowFilter, columns: list[Column], constants: Constants, table: Relation) -> int:
        with self._source.transaction(self._zone) as session:
            session.later(_IN_ORDER)
            # From here on the source's tables are locked against changes of type, which binary data would not show.
            if _fields(session, self._query) != self._fields:
                raise self._context.changed_meanwhile()
            # A newer server has values, such as an infinite interval, that an older one refuses only as text.
            is_binary = session.info.server_version // 10000 <= self._context.session.info.server_version // 10000
            is_binary &= all(
                column.type.is_time and not column.type.is_domain
                if column.name in constants
                else column.name in self._built_in
                for column in columns
            )
            # As text, a constant needs no type, which the source may lack.
            sent = [c if is_binary else Column(c.name, TEXT) for c in columns]
            options = f"format {'binary' if is_binary else 'text'}"
            statement = f"copy ({filters.select(self._rows(row_filter), sent, constants)}) to stdout ({options})"

            def start(pipe: Pipe) -> Job[None]:
                return session.start(lambda cursor: pipe.send(partial(cursor.copy_expert, statement)))

            return self._stream(table, options, start)

    def _rows(self, row_filter: RowFilter) -> str:
        return filters.rows(self._sql, self.columns, row_filter)


def _fields(session: Session, query: Rendered) -> list[Field]:
    with user_sql.ending_with(query, "select * from") as select:
        return fields.of(session, f"{select} as query limit 0")
