"""
Which batches of a microbatch model are due.

A window is *settled* once it has been loaded while older than the lookback. A run loads every window that is not.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import datetime
from decimal import Decimal
from threading import Lock
from typing import Any, cast

from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.table import time_ranges
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import Options
from airflow_incremental.model.windows import MAX_WINDOWS, Grid, Window, in_zone
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import match
from airflow_incremental.postgres.types import TIMESTAMPTZ


@dataclass(frozen=True)
class _Stored:
    """
    What the ``resume`` value of a history row holds under ``batches``. Times are in ISO format.

    :param grid: how the run cut its windows.
    :param settled_from: all windows from here up to ``settled_until`` are settled.
    :param highest: the table's latest event time, to notice when its newest rows are gone.
    """

    grid: str
    column: str
    settled_from: str
    settled_until: str
    highest: str | None


@dataclass
class Schedule:
    """
    The batches of one run, and which of them are done.

    :param settled: the span of the settled windows before the run.
    :param reach: what that span becomes once all the windows are done. None for a backfill, which settles nothing.
    :param highest: the table's latest event time before the run.
    """

    windows: list[Window]
    settled: tuple[datetime, datetime]
    reach: tuple[datetime, datetime] | None
    highest: datetime | None

    def __post_init__(self) -> None:
        self._undone, self._lock = dict.fromkeys(self.windows), Lock()

    def mark_done(self, window: Window) -> int:
        """Note that a batch has committed, and return how many are left."""
        with self._lock:
            del self._undone[window]
            return len(self._undone)

    def state(self, run: Run, column: Column, finishing: Collection[Window]) -> tuple[dict[str, Any], datetime | None]:
        """What to store, given that ``finishing`` commit with it, and the table's latest event time."""
        with self._lock:
            first_undone = next((window for window in self._undone if window not in finishing), None)
        start, end = self.settled
        if self.reach and first_undone is None:
            start, end = self.reach
        elif self.reach and first_undone and first_undone.start >= end:
            start, end = self.reach[0], min(first_undone.start, self.reach[1])
        top = _highest(run, column)
        grid, highest = _grid_name(run.options), top.isoformat() if top else None
        return {"batches": asdict(_Stored(grid, column.name.text, start.isoformat(), end.isoformat(), highest))}, top

    def in_words(self, options: Options) -> str:
        return f"{len(self.windows):,} batch{'es' * (len(self.windows) > 1)} of one {options.batch_size}"


def grid_of(options: Options) -> Grid:
    assert options.batch_size
    return options.grid(options.batch_size)


def has_same_grid(run: Run) -> bool:
    """Whether the latest run or batch cut its windows as this run does."""
    last = _stored(run)
    return last is not None and last.grid == _grid_name(run.options)


def due(run: Run, decision: Decision, now: datetime) -> Schedule:
    options, grid, table = run.options, grid_of(run.options), decision.existing if decision.is_incremental else None
    assert options.begin
    begin, current = grid.window_at(options.begin).start, grid.window_at(now)
    column = _event_time(options, table) if table else None
    highest = _highest(run, column) if column else None
    settled = _settled(run, column, highest, begin) if column and highest else (begin, begin)
    if (backfill := run.model.definition.backfill) and decision.mode == "backfill":
        return Schedule(grid.windows(*backfill.moments(grid.zone)), settled, None, highest)
    if begin >= current.end:
        raise IncrementalError(f"begin is {options.begin}, which is still to come.", "Set it to a time in the past.")
    open_from = _look_back(options, current, begin)
    windows = grid.windows(max(begin, min(settled[1], open_from)), current.end)
    if column and begin < min(settled[0], windows[0].start):
        # Nothing is known of these windows. Only the empty ones are loaded: the source may no longer have the rest.
        filled = set(time_ranges.occupied(run.session, run.target, column, grid, MAX_WINDOWS)[0])
        windows[:0] = [each for each in grid.windows(begin, min(settled[0], windows[0].start)) if each not in filled]
    return Schedule(windows, settled, (begin, open_from), highest)


def _grid_name(options: Options) -> str:
    return f"{options.event_time} {options.batch_size} {options.batch_timezone}"


def _stored(run: Run) -> _Stored | None:
    resume = store.last_progress(run.session, run.target)
    return _Stored(**resume["batches"]) if resume and "batches" in resume else None


def _settled(run: Run, column: Column, highest: datetime, begin: datetime) -> tuple[datetime, datetime]:
    grid, last = grid_of(run.options), _stored(run)
    newest = grid.window_at(highest)
    if last is None or last.column != column.name.text:
        start = _look_back(run.options, newest, begin)
        return start, start
    start, end = datetime.fromisoformat(last.settled_from), datetime.fromisoformat(last.settled_until)
    if last.highest and highest < datetime.fromisoformat(last.highest):
        end = min(end, newest.start)
    return min(start, end), end


def _look_back(options: Options, window: Window, begin: datetime) -> datetime:
    for _ in range(1 if options.lookback is None else int(cast(Decimal, options.lookback))):
        if window.start <= begin:
            break
        window = grid_of(options).before(window)
    return max(begin, window.start)


def _event_time(options: Options, table: Table) -> Column | None:
    name = match(options.event_time or "", table.columns)
    return table.columns[name] if name and table.columns[name].type.is_time else None


def _highest(run: Run, column: Column) -> datetime | None:
    as_time = "" if column.type.family == TIMESTAMPTZ.family else "::timestamp"
    found = run.session.value(f"""
        select max({column.name}){as_time} from {run.target} where {time_ranges.is_in_calendar(column)}""")
    return in_zone(found, run.options.batch_timezone) if found else None
