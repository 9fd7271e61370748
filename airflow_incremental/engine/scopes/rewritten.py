"""The windows that a microbatch model must load again, because our runs have written to the tables that it reads."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.sources.filters import typed
from airflow_incremental.engine.table import time_ranges
from airflow_incremental.engine.table.time_ranges import Span
from airflow_incremental.engine.upstream import Upstream
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Grid, Window
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import commas, literal


def windows(run: Run, upstream: Upstream, column: Column, grid: Grid, span: Span) -> tuple[set[Window], str]:
    """
    Find those within the span, and say why they are due.

    A table that does not give the rows their event time, such as a joined dimension, belongs to no window.
    """
    affected = [each for each in upstream.affected() if each.is_traced]
    if closed := next((each for each in affected if each.lowest is None), None):
        table = closed.table.relation
        raise IncrementalError(
            f"{closed.reason}, so it cannot tell which windows to load again.",
            f"As the owner, run: GRANT USAGE ON SCHEMA {table.schema.label} TO {upstream.role}; "
            f"GRANT SELECT ON {table.label} TO {upstream.role};",
        )
    written, replaced, reasons = set[Window](), set[Window](), []
    covering = _covering(run, column, grid, span, [(each.lowest, each.highest) for each in affected])
    for each, found in zip(affected, covering, strict=True):
        (replaced if each.is_replaced else written).update(found)
        reasons += [each.reason] * bool(found)
    if written and (cut := _cut_short(run, upstream, column, grid, span)) in written - replaced:
        written.remove(cut)
        run.log.say(f"The window {cut} is kept, since the query's tables may no longer have all of its rows")
    return written | replaced, " and ".join(dict.fromkeys(reasons))


def _covering(
    run: Run, column: Column, grid: Grid, span: Span, ranges: Sequence[tuple[str | None, str | None]]
) -> list[list[Window]]:
    """For each range of the column's values, the windows within the span that it touches."""
    if not ranges:
        return []
    kind = "timestamp" if time_ranges.is_zoneless(column) else "timestamptz"
    start, end = (f"{literal(str(each))}::{kind}" for each in span)
    listed = commas(f"({typed(low, column)}::{kind}, {typed(high, column)}::{kind})" for low, high in ranges)
    ends: list[Sequence[datetime | None]] = run.session.rows(f"""
        select case when low < {end} and coalesce(high, {end}) >= {start} then greatest(low, {start}) end,
            greatest(least(high, {end} - interval '1 microsecond'), {start})
        from (values {listed}) ranges(low, high)""")
    return [
        grid.windows(grid.window_of(low).start, grid.window_of(high).end) if low and high else [] for low, high in ends
    ]


def _cut_short(run: Run, upstream: Upstream, column: Column, grid: Grid, span: Span) -> Window | None:
    """The window in which the query's tables begin, if they have dropped older ones that the target still has."""
    oldest = upstream.oldest()
    for window in _covering(run, column, grid, span, [(oldest, oldest)])[0]:
        older = f"{column.name} < {typed(str(window.start), column)}"
        within = time_ranges.between(column, window.start, window.end).condition()
        if all(run.session.rows(f"select 1 from {run.target} where {each} limit 1") for each in (older, within)):
            return window
    return None
