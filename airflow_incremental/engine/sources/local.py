"""A query that runs in the target's own database."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from airflow_incremental.engine.sources import filters, listed_keys, literals, user_sql, watermarks
from airflow_incremental.engine.sources.base import Into, Reader, Source, Sums
from airflow_incremental.engine.sources.contract import Contract
from airflow_incremental.engine.sources.filters import Constants, RowFilter
from airflow_incremental.engine.sources.hashes import Hashes, HashPair
from airflow_incremental.engine.sources.watermarks import Candidate, ResumePoint
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres import catalog, dependencies
from airflow_incremental.postgres.activity import Instant
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.dependencies import Dependencies
from airflow_incremental.postgres.names import Name, Relation, literal, temporary
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.worker import T


class Local(Source):
    def __init__(self, session: Session, contract: Contract | None = None) -> None:
        self._session = session
        self._contract = contract

    def table_name(self, schema: str, table: str) -> str:
        return str(catalog.locate(self._session, schema, table))

    def open(self, query: Rendered, name: str, stored: Table | None = None, zone: str | None = None) -> Reader:
        return self._open(query, name, stored, zone)[0]

    def open_another(self, query: Rendered, zone: str | None) -> Reader:
        """Read it as a subquery: a view that is dropped, unlike one rolled back, keeps its locks until the commit."""
        session = self._session
        with session.savepoint(keep=False):
            reader, select = self._open(query, "other", None, zone)
        if zone:
            session.later(f"set local timezone = {literal(zone)}")
        return _Query(session, f"({select}\n)", reader.columns)

    def _open(self, query: Rendered, name: str, stored: Table | None, zone: str | None) -> tuple[Reader, str]:
        """Also gives the SELECT that the reader's view stands for."""
        session, view = self._session, temporary(name)
        if zone:
            session.later(f"set local timezone = {literal(zone)}")
        with user_sql.ending_with(query, f"create temporary view {view} as") as statement:
            session.execute(statement)
        columns, select = catalog.columns_of(session, view), user_sql.query_text(query)
        if not (self._contract and self._contract.applies_to(query)):
            return _Query(session, view, literals.noted(session, query, columns, stored)), select
        if outputs := self._contract.outputs(columns):
            select = f"select {outputs} from ({select}\n) model"
            session.execute(f"drop view {view}; create temporary view {view} as {select}")
            columns = catalog.columns_of(session, view)
        return _Query(session, view, columns), select


class _Query(Reader):
    """Reads the user's query through a view, so that the statements that read it are ours alone, or as a subquery."""

    def __init__(self, session: Session, view: Relation | str, columns: dict[Name, Column]) -> None:
        self._session = session
        self._view = view
        self.columns = columns

    def copy(self, row_filter: RowFilter, columns: Sequence[Column], constants: Constants, into: Into) -> int:
        if isinstance(row_filter.listed, Relation):
            keys = listed_keys.if_few(self._session, row_filter.listed, row_filter.key, self.columns)
            row_filter = replace(row_filter, listed=keys) if keys and keys.rows else row_filter
        return self._session.execute(into.filled_by(filters.select(self.peek(row_filter), columns, constants)))

    def peek(self, row_filter: RowFilter, names: Collection[Name] = ()) -> str:
        return filters.rows(self._view, self.columns, row_filter)

    def examine(self, row_filter: RowFilter, question: Callable[[Session, str], T]) -> T:
        return question(self._session, self.peek(row_filter))

    def hashes(self) -> HashPair:
        both = Hashes(version=self._session.info.server_version)
        return HashPair(both, both)

    def copy_sums(self, row_filter: RowFilter, sums: Sums, table: Relation, meanwhile: Callable[[], object]) -> None:
        meanwhile()
        self._session.execute(Into(table).filled_by(sums.over(f"{self.peek(row_filter)} as model")))

    def candidate_watermark(
        self, instant: Instant, row_filter: RowFilter, column: Column, start: ResumePoint
    ) -> Candidate:
        return watermarks.candidate_watermark(self._session, instant, self.peek(row_filter), column, start)

    def dependencies(self, neighbour: str) -> Dependencies:
        return dependencies.find(self._session, f"select {literal(str(self._view))}::regclass::oid", neighbour)

    def session(self) -> AbstractContextManager[Session]:
        return nullcontext(self._session)

    def close(self) -> None:
        # It would outlive the transaction, and stand in the way of changes to the target.
        if isinstance(self._view, Relation):
            self._session.later(f"drop view {self._view}")
