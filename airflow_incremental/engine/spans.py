"""Windows of time as spans of a column."""

from __future__ import annotations

from datetime import datetime, time
from decimal import Decimal, InvalidOperation

from airflow_incremental.engine import checkpoint
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query, find_column
from airflow_incremental.engine.sources.selection import Span
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Backfill, Grid, Window
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TIMESTAMPTZ


def between(column: Column, start: datetime, end: datetime) -> Span:
    check_time(column)
    if column.type.family == "date" and (start.time(), end.time()) != (time(), time()):
        raise IncrementalError(
            f"{column.name.label} is a date, so its windows cannot start or end within a day.",
            "Use whole days, or a column that is a timestamp.",
        )
    return Span(column, str(start), str(end))


def of_backfill(run: Run, query: Query, asked: Backfill) -> Span:
    written = run.options.event_time
    name = find_column("event_time", written, query.reader.columns) if written else query.checkpoint
    assert name
    column = query.columns[name]
    if column.type.is_time:
        return between(column, *asked.moments(run.options.batch_timezone))
    if column.type.is_number:
        try:
            if Decimal(asked.start) >= Decimal(asked.end):
                raise asked.is_empty()
        except InvalidOperation:
            raise IncrementalError(
                f"cannot backfill from {asked.start!r} to {asked.end!r}, since {name.label} is a number.",
                "Give two numbers, or set event_time to a column that holds a time.",
            ) from None
    return Span(column, asked.start, asked.end)


def check_stored(span: Span, table: Table) -> None:
    """Rows are read and deleted by the same bounds, which must therefore mean the same on both sides."""
    name = span.column.name
    if name not in table.columns or checkpoint.ordering(table.columns[name]) != checkpoint.ordering(span.column):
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
    is_instant = column.type.family == TIMESTAMPTZ.family
    start = (
        f"date_trunc({unit}, {name}, {literal(grid.zone)})" if is_instant else f"date_trunc({unit}, {name}::timestamp)"
    )
    found = session.rows(f"""
        select distinct case when {is_in_calendar(column)} then {start} end from {rows}
        order by 1 nulls first limit {limit}""")
    return [grid.window_at(moment) for (moment,) in found if moment], any(row[0] is None for row in found)
