"""Which of a query's rows to read, and how that is said in Postgres's SQL."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, Relation, commas, has_null, literal
from airflow_incremental.postgres.session import Row

# dbt's aliases for an incoming row and a stored one, which incremental_predicates refer to.
SOURCE, DEST = "dbt_internal_source", "dbt_internal_dest"

Constants = Mapping[Name, str | None]
WholeKeys = Literal["any", "unstamped"] | None


@dataclass(frozen=True)
class ColumnRange:
    """
    The rows from ``lowest`` up to, but without, ``before``. With no such end, also those where the column is NULL.

    The bounds are text, which Postgres reads as the column's type: so a zoneless column ignores an offset.
    """

    column: Column
    lowest: str
    before: str | None = None

    def condition(self, prefix: str = "") -> str:
        name, reached = f"{prefix}{self.column.name}", f">= {typed(self.lowest, self.column)}"
        if self.before is None:
            return f"({name} {reached} or {name} is null)"
        return f"({name} {reached} and {name} < {typed(self.before, self.column)})"


@dataclass(frozen=True)
class Keys:
    """Keys as Postgres prints them from those columns. In SQL they stand for a table that holds them."""

    columns: list[Column]
    rows: list[Row]

    def __str__(self) -> str:
        values = (f"({commas(map(typed, row, self.columns))})" for row in self.rows)
        return f"(select * from (values {commas(values)}) as keys({commas(column.name for column in self.columns)}))"

    @property
    def bounds(self) -> str:
        """A condition that keys without a NULL meet. Unlike a join, Postgres moves it below a GROUP BY or a window."""
        values = [dict.fromkeys(row[n] for row in self.rows) for n in range(len(self.columns))]
        return " and ".join(
            f"{column.name} in ({commas(typed(text, column) for text in texts)})"
            for column, texts in zip(self.columns, values, strict=True)
        )


@dataclass(frozen=True)
class RowFilter:
    """
    All rows, unless one of ``span``, ``flagged``, ``listed``, ``unless`` and ``condition`` is given.

    In a key, NULL matches NULL.

    :param whole_keys: also read the rows that share a key with ``any`` row of the span, or with an ``unstamped``
        one, whose column is NULL.
    :param flagged: the rows in which this column is set: see ``is_set``.
    :param listed: the rows whose key is in this table of the target's database. A source may give more than these.
        If they are few, a reader puts the ``Keys`` themselves in the table's place.
    :param unless: leaves out each row ``SOURCE`` for which this SQL is true. Only for the target's own database.
    :param examined: how many rows that is asked of.
    :param condition: on the query's columns, in the source's own SQL.
    """

    span: ColumnRange | None = None
    key: Sequence[Name] = ()
    whole_keys: WholeKeys = None
    flagged: Column | None = None
    listed: Relation | Keys | None = None
    unless: str = ""
    examined: int = 0
    condition: str = ""


ALL_ROWS = RowFilter()


def typed(text: str | None, column: Column) -> str:
    return f"{literal(text)}::{column.type.unconstrained}"


def is_set(flag: Column) -> str:
    """SQL that is true for a time that is not NULL, a number other than zero, and true. Otherwise it is false."""
    if flag.type.is_time:
        return f"({flag.name} is not null)"
    return f"(({flag.name}{' <> 0' if flag.type.is_number else ''}) is true)"


def rows(query: object, names: Iterable[Name], row_filter: RowFilter) -> str:
    """
    SQL, to stand after FROM, for the selected rows.

    :param query: the name of a view, or a SELECT in parentheses; ``names`` are its columns.
    """
    outputs, span, key = commas(names), row_filter.span, row_filter.key
    if row_filter.condition:
        return f"(select {outputs} from {query} as query where {row_filter.condition})"
    if row_filter.flagged:
        return f"(select {outputs} from {query} as query where {is_set(row_filter.flagged)})"
    if row_filter.unless:
        return f"(select * from {query} {SOURCE} where not {row_filter.unless})"
    if row_filter.listed:
        listed, partial = f"{row_filter.listed} as listed", has_null(key)
        bounds = row_filter.listed.bounds if isinstance(row_filter.listed, Keys) else "true"
        return f"""(
            select {outputs} from {query} as query
            where {bounds} and ({commas(key)}) in (select {commas(key)} from {listed})
            union all
            select {outputs} from {query} as query
            where ({partial}) and exists (select from {listed} where {partial}))"""
    if span is None:
        return str(query)
    if row_filter.whole_keys == "any":
        return f"({_sharing_a_key(query, outputs, key, span.condition())})"
    within = f"select {outputs} from {query} as query where {span.condition()}"
    if row_filter.whole_keys is None:
        return f"({within})"
    successors = _sharing_a_key(query, outputs, key, f"{span.column.name} is null")
    return f"({within} union all select * from ({successors}) successors where not {span.condition()})"


def select(rows: str, columns: Sequence[Column], constants: Constants) -> str:
    """A SELECT of the columns from the rows, with constants in the place of some."""
    outputs = (
        f"{literal(constants[column.name])}::{column.type} as {column.name}"
        if column.name in constants
        else column.name
        for column in columns
    )
    return f"select {commas(outputs)} from {rows} as model"


def _sharing_a_key(query: object, outputs: str, names: Sequence[Name], condition: str) -> str:
    """A SELECT of the rows whose key has a row that meets the condition."""
    key, partial = commas(names), has_null(names)
    # The query sees the CTE's name, so that must not be one that a user's table has.
    # PARTITION BY takes NULLs as equal, and needs no join that could be planned badly.
    return f"""
        with _incremental_picked as materialized (select distinct {key} from {query} as query where {condition})
        select {outputs} from {query} as query where ({key}) in (select {key} from _incremental_picked)
        union all
        select {outputs} from (
            select *, bool_or({condition}) over (partition by {key}) as _incremental_shares
            from {query} as query where ({partial}) and exists (select from _incremental_picked where {partial})
        ) with_nulls where _incremental_shares"""
