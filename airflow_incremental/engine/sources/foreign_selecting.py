"""A selection as a query for MySQL or SQLite."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_incremental.engine.sources.dialect import Dialect, Output
from airflow_incremental.engine.sources.remote import Keys
from airflow_incremental.engine.sources.selection import Selection, Span, typed
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.session import Row, Session
from airflow_incremental.postgres.types import TIMESTAMPTZ


def plain(session: Session, text: str, column: Column) -> str:
    """A value that Postgres reads as the column's type, in the form that a dialect takes."""
    if not column.type.is_time:
        return text
    zoneless = "at time zone 'utc'" if column.type.family == TIMESTAMPTZ.family else "::timestamp"
    moment = f"greatest({typed(text, column)} {zoneless}, '0001-01-01')"
    return str(session.value(f"select to_char({moment}, 'YYYY-MM-DD HH24:MI:SS.US')"))


@dataclass(frozen=True)
class Selector:
    """
    :param session: the target's.
    :param query: a SELECT in parentheses.
    """

    session: Session
    dialect: Dialect
    query: str
    outputs: dict[Name, Output]

    def rows(self, selection: Selection, keys: Keys | None) -> str:
        """SQL, to stand after FROM, for the selected rows."""
        span, everything = selection.span, f"{self.query} as q"
        if flag := selection.flagged:
            test = "is not null" if flag.type.is_time else "<> 0"
            return self._where(f"{self.dialect.quote(flag.name)} {test}")
        if keys:
            return self._where(_any([self._has_key(keys.columns, row) for row in keys.rows]))
        if span is None:
            return everything
        within = self._within(span)
        if selection.whole_keys is None:
            return self._where(within)
        key = [self.outputs[name].compared for name in selection.key]
        picks = within if selection.whole_keys == "any" else f"{self.dialect.quote(span.column.name)} is null"
        picked = commas(f"{value} as _incremental_{n}" for n, value in enumerate(key))
        same = " and ".join(f"{value} {self.dialect.same} _incremental_{n}" for n, value in enumerate(key))
        sharing = f"""
            select q.* from (select distinct {picked} from {everything} where {picks}) as picked
            join {everything} on {same}"""
        if selection.whole_keys == "any":
            return f"({sharing}) as selected"
        return f"(select * from {everything} where {within} union all {sharing} where not {within}) as selected"

    def _where(self, condition: str) -> str:
        return f"(select * from {self.query} as q where {condition}) as selected"

    def _within(self, span: Span) -> str:
        lowest = plain(self.session, span.lowest, span.column)
        before = span.before and plain(self.session, span.before, span.column)
        between = self.dialect.between(self.outputs[span.column.name], lowest, before)
        return f"({between})" if before else f"({between} or {self.dialect.quote(span.column.name)} is null)"

    def _has_key(self, columns: list[Column], row: Row) -> str:
        constants = (
            "null" if value is None else self.dialect.constant(plain(self.session, value, column), column)
            for column, value in zip(columns, row, strict=True)
        )
        return " and ".join(
            f"{self.outputs[column.name].compared} {self.dialect.same} {constant}"
            for column, constant in zip(columns, constants, strict=True)
        )


def _any(conditions: list[str]) -> str:
    # In halves, since SQLite limits how deep an expression may be.
    half = len(conditions) // 2
    return f"({_any(conditions[:half])} or {_any(conditions[half:])})" if half else conditions[0]
