"""
An event time that has no zone, which may be the local time of any place.

Nothing says whose clock stamped it, so the rows must: those that a clock to the west stamps now lie in windows that
are long past, and those of one to the east in windows that are still to come.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import RowFilter
from airflow_incremental.engine.table import time_ranges
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.windows import MAX_WINDOWS, Grid, Window, in_zone, wall_clock
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import temporary

_FURTHEST_WEST, _FURTHEST_EAST = timezone(timedelta(hours=-12)), timezone(timedelta(hours=14))


def earliest(run: Run, moment: datetime) -> datetime:
    """The earliest time that any clock shows at the moment, as a time of the batches' zone."""
    return in_zone(wall_clock(moment.astimezone(_FURTHEST_WEST)), run.options.batch_timezone)


def latest(run: Run, moment: datetime) -> datetime:
    return in_zone(wall_clock(moment.astimezone(_FURTHEST_EAST)), run.options.batch_timezone)


def surely_reached(run: Run, now: datetime, highest: datetime | None) -> datetime:
    """How far the clock behind a column has come at the least, going by its ``highest`` value."""
    return max(filter(None, [earliest(run, now), highest]))


@dataclass(frozen=True)
class Look:
    """
    Finds windows that are not due by the clock and yet have new rows. It reads only the event times.

    It renders the query once for many windows, and starts one window early: there a query that gives a total for its
    batch puts that row, which says nothing about any window.
    """

    run: Run
    column: Column
    table: Table | None
    render: Callable[[Window], Rendered]

    def behind(self, grid: Grid, start: datetime, end: datetime) -> list[Window]:
        """The windows of the span in which the source has event times that the table lacks."""
        stored = self.table.columns.get(self.column.name) if self.table else None
        if start >= end or stored is None or not time_ranges.is_zoneless(stored):
            return []
        span = replace(grid.window_at(start), end=end)
        within = time_ranges.between(self.column, span.start, span.end).condition()
        return self._occupied(grid, span, f"except all select {stored.name} from {self.run.target} where {within}")

    def ahead(self, grid: Grid, now: datetime, highest: datetime | None) -> list[Window]:
        """The windows after the present one, as far as there are rows that some clock has reached."""
        span = replace(grid.after(grid.window_at(now)), end=grid.window_at(latest(self.run, now)).end)
        if span.start >= span.end:
            return []
        ends = [window.end for window in self._occupied(grid, span)]
        if highest:
            ends.append(min(span.end, grid.window_of(wall_clock(highest)).end))
        return grid.windows(span.start, max(ends, default=span.start))

    def fills_every_batch(self, grid: Grid, now: datetime) -> bool:
        """Whether the query gives a row even for a window that no clock has reached, as a total dated by it does."""
        unreached = grid.after(grid.window_at(latest(self.run, now)))
        try:
            with self.run.session.savepoint():
                rendered, present = self.render(unreached), self.render(grid.window_at(now))
                return rendered.sql != present.sql and bool(self._read(rendered, grid, unreached))
        except IncrementalError as error:
            if error.retryable:
                raise
            # It may divide by the batch's count, or read a table for each day. A wrong yes only loads more.
            return True

    def _occupied(self, grid: Grid, span: Window, except_stored: str = "") -> list[Window]:
        return self._read(self.render(replace(grid.before(span), end=span.end)), grid, span, except_stored)

    def _read(self, rendered: Rendered, grid: Grid, span: Window, except_stored: str = "") -> list[Window]:
        run, times = self.run, temporary("event_times")
        row_filter = RowFilter(time_ranges.of_windows(self.column, grid, span))
        with run.log.step("plan"), closing(run.source.open_another(rendered, grid.zone)) as reader:
            reader.copy(row_filter, [self.column], {}, Into.temporary(times))
            rows = f"(table {times} {except_stored}) times"
            found, _ = time_ranges.occupied(run.session, rows, self.column, grid, MAX_WINDOWS)
        run.session.later(f"drop table {times}")
        return found
