"""Reading a query's rows into a table beside the target, and going back to the source for those of some keys."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from datetime import datetime

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.base import Into, Reader
from airflow_incremental.engine.sources.filters import DEST, ColumnRange, RowFilter
from airflow_incremental.engine.table import keys
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas, temporary

# Columns to add to the rows that are read, each with its one value.
Tags = Sequence[tuple[Column, str]]


@dataclass
class Stage:
    """
    The table that receives the rows of one unit of work.

    :param zone: the time zone that the query runs in.
    :param size: how many rows it holds so far.
    """

    run: Run
    query: Query
    into: Into
    clock: datetime
    zone: str | None
    size: int = 0

    @property
    def rows(self) -> Relation:
        return self.into.relation

    @property
    def key(self) -> str:
        return commas(self.query.key)

    @property
    def unfiltered(self) -> Rendered:
        """The query without the filter of its incremental branch, which would make rows look gone."""
        return self.run.model.render(incremental=False)

    def read(self, row_filter: RowFilter, further: Iterable[tuple[Rendered, RowFilter]] = ()) -> None:
        """Make the table from the query's rows, and add those of any ``further`` renderings."""
        with self.run.log.step("read"):
            self.size = self._copy(self.query.reader, row_filter, self.into)
            self.query.reader.close()
            for rendered, its_filter in further:
                self.size += self.read_into(rendered, its_filter, Into(self.rows))
        planner.begin_bulk_work(self.run.session)

    def reread(self, wanted: KeyList, origins: Iterable[tuple[Rendered, str]]) -> None:
        """Add the rows of some keys. Each origin is a rendering to look in, with a condition that rows must meet."""
        for rendered, condition in origins:
            found = self.read_aside(rendered, RowFilter(key=self.query.key, listed=wanted.relation))
            self.add(found, wanted.rows_in(found, "*", condition))

    def read_aside(self, rendered: Rendered, row_filter: RowFilter) -> Relation:
        """Read rows into a table of their own, from which ``add`` then picks."""
        into = Into.temporary(temporary("aside"))
        self.read_into(rendered, row_filter, into)
        return into.relation

    def read_into(self, rendered: Rendered, row_filter: RowFilter, into: Into, tags: Tags = ()) -> int:
        with self.open(rendered) as reader:
            return self._copy(reader, row_filter, into, tags)

    def count(self, rendered: Rendered, row_filter: RowFilter, column: Column) -> int:
        """How many rows a rendering gives. Only the one column is read."""
        into = Into.temporary(temporary("counted"))
        with self.open(rendered) as reader:
            found = reader.copy(row_filter, [column], {}, into)
        self.run.session.later(f"drop table {into.relation}")
        return found

    def add(self, aside: Relation, select: str) -> int:
        added = self.run.session.execute(f"insert into {self.rows} {select}")
        self.run.session.later(f"drop table {aside}")
        self.size += added
        return added

    def open(self, rendered: Rendered) -> AbstractContextManager[Reader]:
        return closing(self.run.source.open_another(rendered, self.zone))

    def live_keys(self, table: Table) -> str:
        """A query for the keys of the table's live rows."""
        return f"select {self.key} from {table.relation} {DEST} where {self.query.is_live(DEST, table)}"

    def list_keys(self, name: str, select: str) -> KeyList | None:
        """Put the keys that a query gives, if it gives any, in a temporary table of that name."""
        if not self.run.session.execute(Into.temporary(temporary(name)).filled_by(select)):
            return None
        return keys.listed(self.run.session, temporary(name), self.query.named(self.query.key))

    def unread(self, name: str, select: str) -> KeyList | None:
        """List those of a query's keys that have no staged row."""
        return self.list_keys(name, f"({select}) except select {self.key} from {self.rows}")

    def unread_in(self, table: Table, window: ColumnRange) -> KeyList | None:
        """List the keys that are stored in the window and have no staged row."""
        return self.unread("unread", f"{self.live_keys(table)} and {window.condition()}") if self.query.key else None

    def _copy(self, reader: Reader, row_filter: RowFilter, into: Into, tags: Tags = ()) -> int:
        if _types(reader) != _types(self.query.reader):
            raise IncrementalError(
                "the query's columns depend on is_incremental() or on the batch.",
                "Make it return the same columns, with the same types, however it is rendered.",
            )
        columns = [*self.query.columns.values(), *(column for column, _ in tags)]
        constants = self.query.constants(self.clock) | {column.name: value for column, value in tags}
        return reader.copy(row_filter, columns, constants, into)


def _types(reader: Reader) -> dict[Name, str]:
    return {name: column.type_sql for name, column in reader.columns.items()}
