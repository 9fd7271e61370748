"""Windows of time as ranges of a column."""

from __future__ import annotations

from datetime import datetime

from airflow_incremental.engine.sources.filters import ColumnRange
from airflow_incremental.engine.sources.watermarks import ordering
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Grid, Window, wall_clock
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TIMESTAMPTZ

Span = tuple[datetime, datetime]


def between(column: Column, start: datetime, end: datetime) -> ColumnRange:
    check_time(column)
    return ColumnRange(column, str(start), str(end))


def of_windows(column: Column, grid: Grid, span: Window, within: Span | None = None) -> ColumnRange:
    """The range of some whole windows, or of as much of them as lies ``within`` a backfill's span."""
    if column.type.family == "date" and grid.unit == "hour":
        raise _within_a_day(column)
    if within is None:
        return between(column, span.start, span.end)
    start, end = _fitted(column, within, grid.zone)
    order = wall_clock if is_zoneless(column) else lambda moment: moment
    return between(column, max(span.start, start, key=order), min(span.end, end, key=order))


def of_backfill(column: Column, span: Span, zone: str) -> ColumnRange:
    return between(column, *_fitted(column, span, zone))


def is_zoneless(column: Column) -> bool:
    return column.type.family != TIMESTAMPTZ.family


def check_stored(span: ColumnRange, table: Table) -> None:
    """Raise unless the bounds mean the same in the table as in the query: rows are read and deleted by them."""
    name = span.column.name
    if name not in table.columns or ordering(table.columns[name]) != ordering(span.column):
        raise IncrementalError(
            f"the table has no column {name.label} that is {span.column.type}, so no window of it can be replaced.",
            "Cast it in the query to the type that the table has, or rebuild the table with full_refresh.",
        )


def check_time(column: Column) -> None:
    if not column.type.is_time:
        raise IncrementalError(
            f"{column.name.label} is {column.type}, and cannot be cut into windows of time.",
            "Cast it to a date or a timestamp in the query.",
        )


def is_in_calendar(column: Column) -> str:
    """SQL for whether Python can hold a time and the windows around it."""
    return f"{column.name} between '0003-01-01' and '9997-01-01'"


def occupied(session: Session, rows: object, column: Column, grid: Grid, limit: int) -> tuple[list[Window], bool]:
    """The windows in which there are rows, and whether some row is in none: NULL, infinite or beyond the calendar."""
    name, unit = column.name, literal(grid.unit)
    start = f"date_trunc({unit}, {name}{'::timestamp' if is_zoneless(column) else f', {literal(grid.zone)}'})"
    found = session.rows(f"""
        select distinct case when {is_in_calendar(column)} then {start} end from {rows}
        order by 1 nulls first limit {limit}""")
    return [grid.window_of(moment) for (moment,) in found if moment], any(row[0] is None for row in found)


def _fitted(column: Column, span: Span, zone: str) -> Span:
    """A date stands for the start of its day, so a span that ends within a day holds that date."""
    if column.type.family != "date":
        return span
    first, last = map(Grid("day", zone).window_at, span)
    if first.start != span[0]:
        raise _within_a_day(column)
    return first.start, last.start if last.start == span[1] else last.end


def _within_a_day(column: Column) -> IncrementalError:
    return IncrementalError(
        f"{column.name.label} is a date, so its windows cannot start within a day.",
        "Use whole days, or a column that is a timestamp.",
    )
