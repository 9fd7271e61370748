"""A query that runs in a database other than Postgres. That database itself prints each row as a line of CSV."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timezone
from functools import partial
from typing import Any

from airflow_incremental.engine.checkpoint import Mark, Start
from airflow_incremental.engine.context import Turn
from airflow_incremental.engine.sources import user_sql, watermarks
from airflow_incremental.engine.sources.base import Reader, Source
from airflow_incremental.engine.sources.dbapi.connection import Link
from airflow_incremental.engine.sources.dbapi.dialect import Dialect, Output
from airflow_incremental.engine.sources.dbapi.filters import Selector, plain
from airflow_incremental.engine.sources.lazy_connection import Line
from airflow_incremental.engine.sources.remote import (
    SAMPLE_SIZE,
    SHOWN_CHARACTERS,
    Receiver,
    RemoteReader,
    Transfer,
    texts_table,
)
from airflow_incremental.engine.sources.selection import Selection
from airflow_incremental.model.model import Rendered
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, commas, readings

# A text that reads NULL is told apart by its quotes.
_CSV = "format csv, null 'NULL'"


class Foreign(Source):
    def __init__(self, receiver: Receiver, dialect: Dialect, connect: Callable[[], Any]) -> None:
        self.receiver = receiver
        self.dialect = self.quoting = dialect
        self.line = Line(receiver, lambda: closing(Link(receiver, dialect, connect)))

    def table_name(self, schema: str, table: str) -> str:
        return ".".join(self.dialect.quote(readings(part)[0]) for part in (schema, table))

    def literal(self, text: str, column: Column) -> str:
        return self.dialect.checkpoint(plain(self.receiver.session, [text], column)[0], column)

    def open(self, query: Rendered, name: str, stored: Table | None = None, zone: str | None = None) -> Reader:
        """The query runs in UTC whatever the ``zone``: MySQL may not know its name, and SQLite has none."""
        if query.context["model"].batch_used and (offset := self.dialect.misread_offset.search(query.sql)):
            raise self.receiver.blame(
                f"a time of model.batch has an offset that it would misread, at {query.excerpt(offset.start())}",
                "Remove that filter: each batch is filtered by event_time without it.",
            )
        with self.line.use() as link:
            # The connection's settings can change how SQL is read.
            text = f"({user_sql.query_text(query, self.dialect.tokens)}\n)"
            describe = partial(self.dialect.describe, query=text, stored=stored)
            outputs = describe(link)
        self.receiver.check_names([output.column.name for output in outputs])
        return _Query(self, text, {output.column.name: output for output in outputs}, describe)

    def close(self) -> None:
        self.line.close()


class _Query(RemoteReader):
    def __init__(
        self, source: Foreign, query: str, outputs: dict[Name, Output], describe: Callable[[Link], list[Output]]
    ) -> None:
        super().__init__(source.receiver, {name: output.column for name, output in outputs.items()})
        self._line, self._dialect, self._outputs = source.line, source.dialect, outputs
        self._describe = describe
        self._selector = Selector(source.receiver.session, source.dialect, query, outputs)

    def fix_mark(self, turn: Turn, selection: Selection, column: Column, start: Start) -> Mark:
        output, rows, highest = self._outputs[column.name], self._selector.rows(selection, None), []
        with self._line.use() as link:
            clock = datetime.fromisoformat(link.rows(f"select {self._dialect.clock}")[0][0])
            if not column.type.is_time:
                found = link.rows(f"""
                    select {self._dialect.line([output.printed])} from {rows}
                    where {self._dialect.quote(column.name)} is not null
                    order by {output.compared} desc limit {SAMPLE_SIZE}""")
                highest = [str(value) for (value,) in found if "\0" not in str(value)]
        values = f"(select value::{column.type_sql} as {column.name} from {texts_table(highest)})"
        there = Turn(clock.replace(tzinfo=timezone.utc), snapshot="")
        # Open transactions cannot be seen here, which is why such a source needs a lookback.
        mark = watermarks.fix_mark(self._receiver.session, there, values, column, start, lambda session: [])
        return mark if column.type.is_time or column.type.is_number else self._if_sorted_alike(mark, column, highest)

    def _transfer(self, transfer: Transfer) -> int:
        dialect, rows = self._dialect, self._selector.rows(transfer.selection, transfer.keys)
        parts = []
        for column in transfer.columns:
            if column.name in transfer.constants:
                value = transfer.constants[column.name]
                parts.append(dialect.string("NULL" if value is None else '"' + value.replace('"', '""') + '"'))
            else:
                parts.append(self._cell(self._outputs[column.name]))
            parts.append("','")
        select = f"select {dialect.line([*parts[:-1], dialect.string(chr(10))])} from {rows}"
        try:
            with self._line.use() as link:
                count = self._stream(transfer.table, _CSV, partial(link.send, select))
                dialect.check_read(link)
                # Postgres would take a time for a date without a word, had the column been altered meanwhile.
                if self._describe(link) != list(self._outputs.values()):
                    raise self._receiver.changed_meanwhile()
                return count
        except DatabaseError as error:
            if error.is_about_values:
                self._locate(error, rows, [c.name for c in transfer.columns if c.name not in transfer.constants])
            raise

    def _cell(self, output: Output) -> str:
        printed = output.printed
        if output.column.type.base in ("text", "json"):
            printed = self._dialect.joined(["'\"'", f"replace({printed}, '\"', '\"\"')", "'\"'"])
        return f"case when {self._dialect.quote(output.column.name)} is null then 'NULL' else {printed} end"

    def _start_of(self, output: Output) -> str:
        """SQL that shows a value, flawed or not."""
        value = self._dialect.quote(output.column.name)
        start = f"substr(coalesce({output.printed}, {value}), 1, {SHOWN_CHARACTERS})"
        return f"case when {value} is not null then {self._dialect.line([start])} end"

    def _locate(self, error: DatabaseError, rows: str, names: list[Name]) -> None:
        """Postgres names a line of a stream that is gone, so ask the source which row has a flaw."""
        flaws = [(name, flaw) for name in names for flaw in self._outputs[name].flaws]
        if not flaws:
            return
        which = f"case {' '.join(f'when {flaw.condition} then {n}' for n, (_, flaw) in enumerate(flaws))} end"
        starts = commas(map(self._start_of, self._outputs.values()))
        with self._line.use() as link:
            found = link.rows(f"select {which}, {starts} from {rows} where {which} is not null limit 1")
        if not found:
            error.remedy = "The source may hold a row that is longer than its max_allowed_packet."
            return
        position, *values = found[0]
        name, flaw = flaws[position]
        remedy = f"Clean it in the query, for example: {flaw.cure} as {self._dialect.quote(name)}"
        self._receiver.blame_value(error, name, flaw.description, remedy)
        error.sample = ""
        error.row = {
            name: None if value is None else str(value).replace("\0", "\\0")
            for name, value in zip(self._outputs, values, strict=True)
        }
