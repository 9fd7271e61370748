"""A query that runs in another Postgres database, to which it writes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial

from psycopg2 import errorcodes

from airflow_incremental.engine.sources import filters, literals, user_sql, watermarks
from airflow_incremental.engine.sources.base import Reader, Source, Sums
from airflow_incremental.engine.sources.filters import Constants, RowFilter
from airflow_incremental.engine.sources.hashes import Hashes, HashPair
from airflow_incremental.engine.sources.lazy_connection import LazyConnection
from airflow_incremental.engine.sources.postgres import bad_values, snapshots
from airflow_incremental.engine.sources.postgres.types import Mapped, map_columns
from airflow_incremental.engine.sources.remote import SAMPLE_SIZE, RemoteReader, SourceContext
from airflow_incremental.engine.sources.watermarks import Candidate, ResumePoint
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres import activity, catalog, dependencies, fields, planner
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
    """:ivar snapshot: if it is set, everything is read by it."""

    def __init__(self, context: SourceContext, connect: Connect) -> None:
        self.context = context
        self.snapshot: snapshots.Snapshot | None = None
        self._connection = LazyConnection(context, Database(connect, context.on_wait).session)
        # It connects while the run looks at the target.
        self._connection.start()

    @property
    def age(self) -> timedelta:
        return self.snapshot.age if self.snapshot else timedelta(0)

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
    def transaction(
        self, zone: str | None = None, *, for_candidate: bool = False, holds: bool = False
    ) -> Iterator[Session]:
        """
        Open a short read-only transaction for one step, so that the source is not held while the target works.

        :param holds: the steps within the block share this transaction, and its snapshot.
        """
        snapshot = (self.snapshot.earlier if for_candidate else self.snapshot.id) if self.snapshot else None
        is_within, is_repeatable = self._connection.is_held, holds or bool(snapshot)
        with self._connection.use() as session, self._connection.held() if holds else nullcontext():
            if not is_within:
                _begin(session, zone, snapshot, is_repeatable=is_repeatable)
            try:
                yield session
                if is_within:
                    return
                if is_repeatable and (table := activity.changed_since_snapshot(session)):
                    raise self.context.error(f"{table} was replaced or truncated as it was read.", "", retryable=True)
                session.execute("commit")
            except DatabaseError as error:
                if error.session is not session:
                    raise
                if error.line and error.code in bad_values.BAD_LETTER:
                    raise
                if snapshot and snapshot in error.primary:
                    raise self.context.error(*snapshots.LOST, retryable=True) from None
                remedy, retryable = error.remedy, error.retryable
                if error.code == errorcodes.INSUFFICIENT_PRIVILEGE:
                    remedy = f"There, the role {Name(session.info.user).label} needs SELECT on what the query reads."
                elif error.code == errorcodes.READ_ONLY_SQL_TRANSACTION:
                    remedy, retryable = (
                        "The source is opened read-only. Remove the part of the query that writes.",
                        False,
                    )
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

    def hashes(self) -> HashPair:
        with self._source.transaction() as session:
            servers = session.info, self._context.session.info
            encodings = {each.parameter_status("server_encoding") for each in servers}
            version = min(each.server_version for each in servers)
        # SQL_ASCII is no encoding: such a database sends its bytes as they are.
        both = Hashes(recodes=bool(len(encodings) > 1 and encodings - {"UTF8", "SQL_ASCII"}), version=version)
        return HashPair(both, both)

    @contextmanager
    def one_instant(self) -> Iterator[None]:
        with self._source.transaction(self._zone, holds=True) as session:
            # It idles while the target hashes. A filter of many ranges would take long to compile.
            session.later("set local idle_in_transaction_session_timeout = 0; set local jit = off")
            self._check_fields(session)
            yield

    def copy_sums(self, row_filter: RowFilter, sums: Sums, table: Relation, meanwhile: Callable[[], object]) -> None:
        rows = self._rows(row_filter)
        if sums.is_plain:
            rows = planner.in_few_groups(f"select * from {rows} as r")
        select = f"select part::bigint, total::bigint from ({sums.over(f'{rows} as model')}) sums"
        with (
            self._source.transaction(self._zone) as session,
            planner.grouping_by_hash(session) if sums.is_plain else nullcontext(),
        ):
            self._stream(table, "format binary", _sender(session, select, "format binary"), meanwhile, "hashes")

    def candidate_watermark(
        self, instant: Instant, row_filter: RowFilter, column: Column, start: ResumePoint
    ) -> Candidate:
        rows, run = self._rows(row_filter), activity.identity(self._context.session)
        with self._source.transaction(self._zone, for_candidate=True) as session:
            writers: watermarks.Writers
            if snapshot := self._source.snapshot:
                instant, writers = snapshot.instant, snapshot.writers
            else:
                instant, writers = activity.now(session), snapshots.writers_besides(run, session)
            candidate = watermarks.candidate_watermark(session, instant, rows, column, start, writers)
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
            self._check_fields(session)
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
            select = filters.select(self._rows(row_filter), sent, constants)
            return self._stream(table, options, _sender(session, select, options))

    def _check_fields(self, session: Session) -> None:
        # From here on the source's tables are locked against changes of type, which binary data would not show.
        if _fields(session, self._query) != self._fields:
            raise self._context.changed_meanwhile()

    def _rows(self, row_filter: RowFilter) -> str:
        return filters.rows(self._sql, self.columns, row_filter)


def _begin(session: Session, zone: str | None, snapshot: str | None, *, is_repeatable: bool) -> None:
    session.begin("repeatable read" if is_repeatable else "read committed")
    if snapshot:
        session.later(f"set transaction snapshot {literal(snapshot)}")
    # Dates and intervals printed in these styles are read the same under any.
    session.later("set transaction read only; set local datestyle = iso; set local intervalstyle = postgres")
    if zone:
        session.later(f"set local timezone = {literal(zone)}")


def _sender(session: Session, select: str, options: str) -> Callable[[Pipe], Job[None]]:
    statement = f"copy ({select}) to stdout ({options})"
    return lambda pipe: session.start(lambda cursor: pipe.send(partial(cursor.copy_expert, statement)))


def _fields(session: Session, query: Rendered) -> list[Field]:
    with user_sql.ending_with(query, "select * from") as select:
        return fields.of(session, f"{select} as query limit 0")
