"""A query that runs in the target's own database."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from airflow_incremental.engine import user_sql
from airflow_incremental.engine.checkpoint import Mark, Start
from airflow_incremental.engine.context import Turn
from airflow_incremental.engine.sources import marks, selecting
from airflow_incremental.engine.sources.base import Into, Reader, Source
from airflow_incremental.engine.sources.selection import Selection, typed
from airflow_incremental.model.model import Rendered
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, Relation, commas, literal, temporary
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TEXT


class Local(Source):
    def __init__(self, session: Session) -> None:
        self._session = session

    def table_name(self, schema: str, table: str) -> str:
        return str(catalog.locate(self._session, schema, table))

    def literal(self, text: str, column: Column) -> str:
        return typed(text, column)

    def open(self, query: Rendered, name: str, stored: Table | None = None, zone: str | None = None) -> Reader:
        session, view = self._session, temporary(name)
        if zone:
            session.later(f"set local timezone = {literal(zone)}")
        user_sql.run_query(session, f"create temporary view {view} as", query)
        columns = catalog.existing(session, view).columns
        if stored:
            columns = {name: _noting_untyped(session, query, each, columns, stored) for name, each in columns.items()}
        return _View(session, view, columns)


class _View(Reader):
    """The user's query becomes a view, so that the statements that read it are ours alone."""

    def __init__(self, session: Session, view: Relation, columns: dict[Name, Column]) -> None:
        self._session = session
        self._view = view
        self.columns = columns

    def copy(
        self, selection: Selection, columns: Sequence[Column], constants: Mapping[Name, str | None], into: Into
    ) -> int:
        return self._session.execute(into.filled_by(selecting.select(self.peek(selection), columns, constants)))

    def peek(self, selection: Selection) -> str:
        return selecting.rows(self._view, self.columns, selection)

    def fix_mark(self, turn: Turn, selection: Selection, column: Column, start: Start) -> Mark:
        return marks.fix_mark(self._session, turn, self.peek(selection), column, start)

    def close(self) -> None:
        # It would outlive the transaction, and stand in the way of changes to the target.
        self._session.later(f"drop view {self._view}")


def _noting_untyped(
    session: Session, query: Rendered, column: Column, columns: Mapping[Name, Column], table: Table
) -> Column:
    stored = table.columns.get(column.name)
    if column.type != TEXT or stored is None or stored.type.holds(TEXT):
        return column
    # The catalog calls a bare literal text, but unlike real text it lets a UNION make it an integer.
    probe = commas("null::integer" if name == column.name else "null" for name in columns)
    try:
        with session.savepoint():
            session.execute(f"explain ({user_sql.query_text(query)}\n) union all select {probe}")
    except DatabaseError as error:
        if error.retryable:
            raise
        return replace(column, untyped=error.is_about_values)
    return replace(column, untyped=True)
