"""A row filter as a query for MySQL or SQLite."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from airflow_incremental.engine.sources.dbapi.dialect import Dialect, Output, chained
from airflow_incremental.engine.sources.filters import ColumnRange, Keys, RowFilter
from airflow_incremental.engine.sources.remote import texts_table
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TIMESTAMPTZ


def as_constants(session: Session, texts: Sequence[str | None], column: Column) -> list[Any]:
    """Values that Postgres reads as the column's type, each in the one form that a dialect takes."""
    value = f"value::{column.type.unconstrained}"
    if column.type.is_time:
        zoneless = " at time zone 'utc'" if column.type.family == TIMESTAMPTZ.family else "::timestamp"
        # to_char() would drop the era of a lookback that reaches too far.
        value = f"to_char(greatest({value}{zoneless}, '0001-01-01'), 'YYYY-MM-DD HH24:MI:SS.US')"
    elif column.type.base == "bytea":
        value = f"encode({value}, 'hex')"
    found = session.rows(f"select case when value is not null then {value}::text end from {texts_table(texts)}")
    return [text for (text,) in found]


@dataclass(frozen=True)
class FilterBuilder:
    """
    Writes the SQL that reads some rows of one query.

    :param session: the target's.
    :param query: a SELECT in parentheses.
    """

    session: Session
    dialect: Dialect
    query: str
    outputs: dict[Name, Output]

    def rows(self, row_filter: RowFilter) -> str:
        """SQL, to stand after FROM, for the selected rows."""
        span, everything = row_filter.span, f"{self.query} as q"
        if row_filter.condition:
            return self._where(row_filter.condition)
        if flag := row_filter.flagged:
            test = "is not null" if flag.type.is_time else "<> 0"
            return self._where(f"{self.dialect.quote(flag.name)} {test}")
        if isinstance(row_filter.listed, Keys):
            return self._where(self._has_one_of(row_filter.listed))
        if span is None:
            return everything
        within = self._within(span)
        if row_filter.whole_keys is None:
            return self._where(within)
        key = [self.outputs[name].compared for name in row_filter.key]
        picks = within if row_filter.whole_keys == "any" else f"{self.dialect.quote(span.column.name)} is null"
        picked = commas(f"{value} as _incremental_{n}" for n, value in enumerate(key))
        same = " and ".join(f"{value} {self.dialect.same} _incremental_{n}" for n, value in enumerate(key))
        sharing = f"""
            select q.* from (select distinct {picked} from {everything} where {picks}) as _incremental_picked
            join {everything} on {same}"""
        if row_filter.whole_keys == "any":
            return f"({sharing}) as selected"
        return f"(select * from {everything} where {within} union all {sharing} where not {within}) as selected"

    def _where(self, condition: str) -> str:
        return f"(select * from {self.query} as q where {condition}) as selected"

    def _within(self, span: ColumnRange) -> str:
        lowest, before = as_constants(self.session, [span.lowest, span.before], span.column)
        between = self.dialect.between(self.outputs[span.column.name], lowest, before)
        return f"({between} or {self.dialect.quote(span.column.name)} is null)" if before is None else f"({between})"

    def _has_one_of(self, keys: Keys) -> str:
        tests = []
        for column, texts in zip(keys.columns, zip(*keys.rows, strict=True), strict=True):
            values = as_constants(self.session, texts, column)
            constants = ("null" if text is None else self.dialect.constant(text, column) for text in values)
            tests.append([f"{self.outputs[column.name].compared} {self.dialect.same} {each}" for each in constants])
        return chained("or", [" and ".join(parts) for parts in zip(*tests, strict=True)])
