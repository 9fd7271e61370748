"""The windows that a microbatch model must load again, because our runs have written to the tables that it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.sources.filters import typed
from airflow_incremental.engine.table import time_ranges
from airflow_incremental.engine.table.time_ranges import Span
from airflow_incremental.engine.upstream import Upstream
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Grid, Window
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import commas, literal


class Rewritten(NamedTuple):
    """The windows that are due again and why, and those that stay since the query's tables lack some of their rows."""

    windows: frozenset[Window] = frozenset()
    reason: str = ""
    kept: frozenset[Window] = frozenset()


def windows(
    run: Run, upstream: Upstream, column: Column, grid: Grid, span: Span, count_rows: Callable[[Window], int]
) -> Rewritten:
    """
    Find those within the span.

    A table that does not give the rows their event time, such as a joined dimension, belongs to no window.

    :param count_rows: tells how many the query now gives for a window.
    """
    affected = [each for each in upstream.affected if each.is_traced]
    if closed := next((each for each in affected if each.lowest is None), None):
        table = closed.table.relation
        raise IncrementalError(
            f"{closed.reason}, so it cannot tell which windows to load again.",
            f"As the owner, run: GRANT USAGE ON SCHEMA {table.schema.label} TO {upstream.role}; "
            f"GRANT SELECT ON {table.label} TO {upstream.role};",
        )
    written, replaced, short = set[Window](), set[Window](), set[Window]()
    covering = _covering(run, column, grid, span, [(each.lowest, each.highest) for each in affected])
    for each, found in zip(affected, covering, strict=True):
        (short if each.is_short else replaced if each.is_replaced else written).update(found)
    if written and (cut := _cut_short(run, upstream, column, grid, span)) in written - replaced:
        short.add(cut)

    def would_lose_rows(window: Window) -> bool:
        within = time_ranges.between(column, window.start, window.end).condition()
        stored = run.session.value(f"select count(*) from {run.target} where {within}")
        # Corrections take a few rows from a window. One that loses most has only late ones left in a pruned table.
        return bool(stored) if window in short else stored > 1 and stored > 2 * count_rows(window)

    kept = frozenset(filter(would_lose_rows, short | (written - replaced)))
    due = frozenset(written | replaced | short) - kept
    reasons = (each.reason for each, found in zip(affected, covering, strict=True) if due.intersection(found))
    return Rewritten(due, " and ".join(dict.fromkeys(reasons)), kept)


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
