"""A query that runs in a database other than Postgres. That database itself prints each row as a line of CSV."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, timezone
from functools import partial
from typing import Any

from airflow_incremental.engine.sources import checksums, user_sql, watermarks
from airflow_incremental.engine.sources.base import Reader, Source, Sums
from airflow_incremental.engine.sources.dbapi import definitions, mysql_hashes, select_list
from airflow_incremental.engine.sources.dbapi.connection import DbapiConnection
from airflow_incremental.engine.sources.dbapi.dialect import Dialect, Output
from airflow_incremental.engine.sources.dbapi.filters import FilterBuilder, as_constants
from airflow_incremental.engine.sources.filters import Constants, RowFilter
from airflow_incremental.engine.sources.hashes import HashPair
from airflow_incremental.engine.sources.lazy_connection import LazyConnection
from airflow_incremental.engine.sources.remote import (
    SAMPLE_SIZE,
    SHOWN_CHARACTERS,
    RemoteReader,
    SourceContext,
    texts_table,
)
from airflow_incremental.engine.sources.watermarks import Candidate, ResumePoint
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres.activity import Instant
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.dependencies import Dependencies
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, Relation, commas, readings
from airflow_incremental.postgres.planner import Outline
from airflow_incremental.postgres.session import Row

# A text that reads NULL is told apart by its quotes.
_CSV = "format csv, null 'NULL'"


class DbapiSource(Source):
    def __init__(self, context: SourceContext, dialect: Dialect, connect: Callable[[], Any]) -> None:
        self.context = context
        self.dialect = self.quoting = dialect
        self.connection = LazyConnection(context, lambda: closing(DbapiConnection(context, dialect, connect)))

    def table_name(self, schema: str, table: str) -> str:
        return ".".join(self.dialect.quote(readings(part)[0]) for part in (schema, table))

    def literal(self, text: str, column: Column) -> str:
        return self.dialect.checkpoint(as_constants(self.context.session, [text], column)[0], column)

    def open(self, query: Rendered, name: str, stored: Table | None = None, zone: str | None = None) -> Reader:
        """Describe a query. It runs in UTC whatever the ``zone``: MySQL may not know its name, and SQLite has none."""
        if query.context["model"].batch_used and (offset := self.dialect.misread_offset.search(query.sql)):
            raise self.context.error(
                "a time from model.batch has a UTC offset that this database would misread, "
                f"at {query.excerpt(offset.start())}",
                "Remove that filter: each batch is filtered by event_time without it.",
            )
        with self.connection.use() as connection:
            # The connection's settings can change how SQL is read.
            text = f"({user_sql.query_text(query, self.dialect.tokens)}\n)"
            outputs = self.dialect.describe(connection, text, stored)
        self.context.check_names([output.column.name for output in outputs])
        return _Query(self, text, {output.column.name: output for output in outputs}, stored)

    def close(self) -> None:
        self.connection.close()


class _Query(RemoteReader):
    def __init__(self, source: DbapiSource, query: str, outputs: dict[Name, Output], stored: Table | None) -> None:
        super().__init__(source.context, {name: output.column for name, output in outputs.items()})
        self._connection, self._dialect, self._outputs = source.connection, source.dialect, outputs
        self._query, self._stored = query, stored
        self._filters = FilterBuilder(source.context.session, source.dialect, query, outputs)

    def outline(self, row_filter: RowFilter, names: Sequence[Name], expected: int) -> Outline:
        words = [token.text for token in self._dialect.tokens(self._query)]
        return Outline(select_list.copied_columns(words, names), is_quick=True)

    def checksum(self, row_filter: RowFilter, names: Sequence[Name]) -> Row:
        sums, rows = checksums.select_list(list(map(self._dialect.quote, names))), self._filters.rows(row_filter)
        with self._connection.use() as connection:
            return tuple(map(int, connection.rows(f"select {sums} from {rows}")[0]))

    def hashes(self) -> HashPair | None:
        return None if self._dialect.is_file else mysql_hashes.pair(self._dialect, self._outputs)

    @contextmanager
    def one_instant(self) -> Iterator[None]:
        with self._connection.use() as connection, self._connection.held():
            connection.rows("set transaction isolation level repeatable read")
            connection.rows("start transaction with consistent snapshot")
            yield
            connection.rows("commit")

    def copy_sums(self, row_filter: RowFilter, sums: Sums, table: Relation, meanwhile: Callable[[], object]) -> None:
        line = self._dialect.line(["coalesce(part, 'NULL')", "','", "total", self._dialect.string("\n")])
        select = f"select {line} from ({sums.over(self._filters.rows(row_filter))}) as sums"
        with self._connection.use() as connection:
            self._stream(table, _CSV, partial(connection.send, select), meanwhile, "hashes")
            self._dialect.check_read(connection)

    def candidate_watermark(
        self, instant: Instant, row_filter: RowFilter, column: Column, start: ResumePoint
    ) -> Candidate:
        output, rows, highest = self._outputs[column.name], self._filters.rows(row_filter), []
        with self._connection.use() as connection:
            clock = datetime.fromisoformat(connection.rows(f"select {self._dialect.clock}")[0][0])
            if not column.type.is_time:
                found = connection.rows(f"""
                    select {self._dialect.line([output.printed])} from {rows}
                    where {self._dialect.quote(column.name)} is not null
                    order by {output.compared} desc limit {SAMPLE_SIZE}""")
                highest = [str(value) for (value,) in found if "\0" not in str(value)]
        values = f"(select value::{column.type_sql} as {column.name} from {texts_table(highest)})"
        there = Instant(clock.replace(tzinfo=timezone.utc), snapshot="")
        # Open transactions cannot be seen here, so it is the margin that brings their rows.
        candidate = watermarks.candidate_watermark(
            self._context.session, there, values, column, start, lambda session: []
        )
        if column.type.is_time or column.type.is_number:
            return candidate
        return self._if_sorted_alike(candidate, column, highest)

    def dependencies(self, neighbour: str) -> Dependencies:
        with self._connection.use() as connection:
            return Dependencies(definitions.behind(connection, self._dialect, self._query))

    def _transfer(self, row_filter: RowFilter, columns: list[Column], constants: Constants, table: Relation) -> int:
        dialect, rows = self._dialect, self._filters.rows(row_filter)
        parts = []
        for column in columns:
            if column.name in constants:
                value = constants[column.name]
                parts.append(dialect.string("NULL" if value is None else '"' + value.replace('"', '""') + '"'))
            else:
                parts.append(self._cell(self._outputs[column.name]))
            parts.append("','")
        select = f"select {dialect.line([*parts[:-1], dialect.string(chr(10))])} from {rows}"
        try:
            with self._connection.use() as connection:
                count = self._stream(table, _CSV, partial(connection.send, select))
                dialect.check_read(connection)
                # Postgres would take a time for a date without a word, had the column been altered meanwhile.
                if dialect.describe(connection, self._query, self._stored) != list(self._outputs.values()):
                    raise self._context.changed_meanwhile()
                return count
        except DatabaseError as error:
            if error.is_about_values:
                self._locate(error, rows, [c.name for c in columns if c.name not in constants])
            raise

    def _cell(self, output: Output) -> str:
        printed = output.printed
        if output.column.type.base in ("text", "json"):
            printed = self._dialect.joined(["'\"'", f"replace({printed}, '\"', '\"\"')", "'\"'"])
        return f"case when {self._dialect.quote(output.column.name)} is null then 'NULL' else {printed} end"

    def _start_of(self, output: Output) -> str:
        """SQL that shows a value, flawed or not."""
        value = self._dialect.quote(output.column.name)
        # Each is converted by itself, since their character sets may not mix.
        printed, raw = (self._dialect.line([f"substr({v}, 1, {SHOWN_CHARACTERS})"]) for v in (output.printed, value))
        return f"case when {value} is null then null when {output.printed} is null then {raw} else {printed} end"

    def _locate(self, error: DatabaseError, rows: str, names: list[Name]) -> None:
        """Ask the source which row has a flaw, since Postgres names only a line of a stream that is gone."""
        flaws = [(name, flaw) for name in names for flaw in self._outputs[name].flaws]
        if not flaws:
            return
        which = f"case {' '.join(f'when {flaw.condition} then {n}' for n, (_, flaw) in enumerate(flaws))} end"
        starts = commas(map(self._start_of, self._outputs.values()))
        with self._connection.use() as connection:
            found = connection.rows(f"select {which}, {starts} from {rows} where {which} is not null limit 1")
        if not found:
            error.remedy = "The source may hold a row that is longer than its max_allowed_packet."
            return
        position, *values = found[0]
        name, flaw = flaws[position]
        remedy = f"Clean it in the query, for example: {flaw.cure} as {self._dialect.quote(name)}"
        self._context.explain_value(error, name, flaw.description, remedy)
        error.sample = ""
        error.row = {
            name: None if value is None else str(value).replace("\0", "\\0")
            for name, value in zip(self._outputs, values, strict=True)
        }
