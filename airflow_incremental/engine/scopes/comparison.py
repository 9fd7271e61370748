"""Comparing the source's rows behind the watermark with the table's, without staging them."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.scopes import margin
from airflow_incremental.engine.scopes.witness import Witness
from airflow_incremental.engine.sources import checksums
from airflow_incremental.engine.sources.base import Reader
from airflow_incremental.engine.sources.filters import ALL_ROWS, ColumnRange, RowFilter, is_set, typed
from airflow_incremental.engine.sources.watermarks import highest, ordering
from airflow_incremental.engine.strategies.rows import row_hash
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, commas


@dataclass(frozen=True)
class Comparison:
    """
    :param column: the checkpoint, as the table has it.
    :param newest_wins: the table is meant to lack a row if its key has a newer one.
    """

    run: Run
    query: Query
    table: Table
    column: Column
    newest_wins: bool

    @property
    def identity(self) -> list[Name]:
        """The columns by which a stored row stands for one of the source's."""
        return list(dict.fromkeys([*self.query.key, self.column.name]))

    def alike(self, reader: Reader, names: Collection[Name]) -> list[Name]:
        """Those of the columns whose values can be compared between the reader and the table."""
        both = [name for name in names if name in reader.columns and name in self.table.columns]
        return [name for name in both if ordering(reader.columns[name]) == ordering(self.table.columns[name])]

    def lowest_missing(self, lowest: str, before: str, rows: int) -> str | None:
        """
        The lowest value in a range at which the source has a row that the table lacks.

        :param rows: about how many the table has there.
        """
        session, query, at = self.run.session, self.query, self.column.name
        span = ColumnRange(self.column, lowest, before)
        row_filter, within, names = RowFilter(span), span.condition(), commas(self.identity)
        stored = f"from {self.table.relation} t where {within}"
        if rows >= margin.MANY_ROWS and all(each.type.is_integer for each in query.named(self.identity)):
            ours = session.row(f"select {checksums.select_list(list(map(str, self.identity)))} {stored}")
            if query.reader.checksum(row_filter, self.identity) == ours:
                return None
        listed = query.reader.peek(row_filter, [*self.identity, *([query.flag.name] if query.flag else [])])
        is_live, is_newest = f"not {is_set(query.flag)}" if query.flag else "true", "true"
        if self.newest_wins:
            same_key = " and ".join(f"newer.{name} = missing.{name}" for name in query.key)
            is_newest = f"""not exists (
                select from (select {names} from {listed} r where {within}) newer
                where {same_key} and newer.{at} > missing.{at})"""
        # Materialized, or the LIMIT would tempt the planner into a search for each row.
        found: str | None = session.value(f"""
            with _incremental_missing as materialized (
                select {at} as value from (
                    select {names} from {listed} r where {within} and {is_live} except all select {names} {stored}
                ) missing where {is_newest})
            select value::text as printed from _incremental_missing order by value limit 1""")
        return found

    def resume_value(self, top: str, names: Collection[Name], witness: Witness | None) -> str | None:
        """
        The highest value, up to ``top``, at which the source still has a stored row. None if there is none near.

        A source that has no row there at all, as when it is emptied after each load, leaves ``top`` as it is.
        """
        run, at = self.run, self.column.name
        reached = f"{at} <= {typed(top, self.column)}"
        # The query's own filter would hide the very rows that are sought.
        with closing(run.source.open(run.model.render(incremental=False), "other", self.table)) as reader:
            if not self.alike(reader, [at]):
                return None
            if witness and set(names) <= set(witness.names) and witness.is_in(run.session, reader, self.column):
                return top
            for rows in (margin.NEWEST_COMPARED, margin.MAX_ROWS):
                lowest = margin.nth_newest(run.session, self.table, self.column, top, rows)
                span = None if lowest is None else ColumnRange(self.column, lowest)
                within = f"{reached} and {span.condition()}" if span else reached
                if (found := self._highest_shared(reader, RowFilter(span), within, names)) is not None:
                    return found
                if span is None:
                    break
            has_any = run.session.rows(f"select 1 from {reader.peek(ALL_ROWS, [at])} r where {reached} limit 1")
        return None if has_any else top

    def _highest_shared(
        self, reader: Reader, row_filter: RowFilter, within: str, names: Collection[Name]
    ) -> str | None:
        compared = self.alike(reader, dict.fromkeys([*self.identity, *names]))
        values = f"{self.column.name}, {row_hash(self.table.columns[name] for name in compared)} as _incremental_hash"
        shared = f"""(select {values} from {reader.peek(row_filter, compared)} r where {within}
            intersect select {values} from {self.table.relation} t where {within})"""
        found = highest(self.run.session, shared, self.column, "true")
        return found.text if found else None
