"""
Which batches of a microbatch model are due.

A window is *settled* once it has been loaded while older than the lookback, and than the time that a late row may
take to show up. A run loads every window that is not.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from threading import Lock
from typing import Any, cast

from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.scopes import local_times
from airflow_incremental.engine.scopes.margin import LATENESS
from airflow_incremental.engine.table import time_ranges
from airflow_incremental.engine.table.time_ranges import Span
from airflow_incremental.engine.upstream import after_some_rows
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options import Options
from airflow_incremental.model.windows import MAX_WINDOWS, Grid, Window, in_zone, wall_clock
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.dependencies import Dependencies
from airflow_incremental.postgres.names import match


@dataclass(frozen=True)
class _Stored:
    """
    What the ``resume`` value of a history row holds under ``batches``. Times are in ISO format.

    :param grid: how the run cut its windows.
    :param settled_from: all windows from here up to ``settled_until`` are settled.
    :param highest: the table's latest event time, to notice when its newest rows are gone.
    :param read_at: when the last run began that finished all its windows.
    :param begun: the starts of older windows that hold only the part that a backfill asked for.
    :param upstream: what the last run that finished all its windows saw behind the query.
    :param has_strays: some batch has brought rows that are dated outside it.
    """

    grid: str
    column: str
    settled_from: str
    settled_until: str
    highest: str | None
    read_at: str | None = None
    begun: Sequence[str] = ()
    upstream: dict[str, Any] | None = None
    has_strays: bool = False


@dataclass
class Schedule:
    """
    The batches of one run, and which of them are done.

    :param settled: the span of the settled windows before the run.
    :param reach: what that span becomes once all the windows are done. None for a backfill, which settles nothing.
    :param highest: the table's latest event time before the run.
    :param read_at: as stored before the run. So is ``begun``, to which a backfill adds.
    :param within: the span that a backfill asks for, which may cut its first window and its last.
    :param left_out: says what part of that span the model has no windows for.
    :param fills_every_batch: the query has rows for any window, so ``highest`` says nothing of the source's clock.
    :param upstream: as stored before the run, and ``upstream_now`` as it is to be once all the windows are done.
    :param has_strays: as stored before the run, until a batch finds one.
    :param inputs: the tables behind the query.
    """

    windows: list[Window]
    settled: Span
    reach: Span | None
    highest: datetime | None
    now: datetime
    read_at: datetime | None
    begun: list[datetime] = field(default_factory=list)
    within: Span | None = None
    left_out: str = ""
    fills_every_batch: bool = False
    upstream: dict[str, Any] | None = None
    upstream_now: dict[str, Any] | None = None
    has_strays: bool = False
    inputs: Dependencies = field(default_factory=Dependencies)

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
        (start, end), read_at, begun, top = self.settled, self.read_at, self.begun, _highest(run, column)
        if self.reach and (first_undone is None or first_undone.start >= end):
            start, end = self.reach
            if time_ranges.is_zoneless(column):
                reached = local_times.surely_reached(run, self.now, None if self.fills_every_batch else top)
                end = min(end, _open_from(run.options, reached, start))
            if first_undone:
                end = min(end, first_undone.start)
            else:
                read_at, begun = self.now, []
        stored = _Stored(
            _grid_name(run.options),
            column.name.text,
            start.isoformat(),
            end.isoformat(),
            top.isoformat() if top else None,
            read_at.isoformat() if read_at else None,
            [each.isoformat() for each in begun],
            self._upstream_after(run.options, is_done=not first_undone),
            self.has_strays,
        )
        return {"batches": asdict(stored)}, top

    def _upstream_after(self, options: Options, *, is_done: bool) -> dict[str, Any] | None:
        if is_done and self.reach:
            return self.upstream_now
        days = None
        if is_done and self.within:
            grid = options.grid("day") if options.batch_size == "hour" else grid_of(options)
            start, end = self.span
            first = grid.window_at(start)
            days = (first.start if first.start == start else first.end).date(), grid.window_at(end).start.date()
        return after_some_rows(self.upstream or self.upstream_now, days)

    def with_local_times(self, run: Run, column: Column, look: local_times.Look) -> Schedule:
        """Add the windows that rows have reached which were stamped in another zone than the batches'."""
        if not (self.reach and time_ranges.is_zoneless(column)):
            return self
        grid, resumes = grid_of(run.options), min(self.settled[1], self.reach[1])
        since = max(self.reach[0], local_times.earliest(run, (self.read_at or resumes) - LATENESS))
        behind = look.behind(grid, since, resumes) if self.highest else []
        ahead = look.ahead(grid, self.now, self.highest)
        windows = sorted({*behind, *self.windows, *ahead}, key=lambda window: window.start)
        return replace(self, windows=windows, fills_every_batch=look.fills_every_batch(grid, self.now))

    def loaded_until(self, window: Window) -> datetime:
        """How far the run goes on from one of its windows without leaving one out."""
        end = window.end
        for each in self.windows:
            end = each.end if each.start == end else end
        return end

    @property
    def span(self) -> Span:
        """From where to where the run loads."""
        start, end = self.windows[0].start, self.windows[-1].end
        return (max(start, self.within[0]), min(end, self.within[1])) if self.within else (start, end)

    def in_words(self, options: Options) -> str:
        return f"{len(self.windows):,} batch{'es' * (len(self.windows) > 1)} of one {options.batch_size}"


def grid_of(options: Options) -> Grid:
    assert options.batch_size
    return options.grid(options.batch_size)


def has_same_grid(run: Run) -> bool:
    """Whether the latest run or batch cut its windows as this run does."""
    last = _stored(run)
    return last is not None and last.grid == _grid_name(run.options)


def has_strays(run: Run) -> bool:
    """Whether a batch has stored rows that are dated outside it, and the model still has a key to merge them by."""
    last = _stored(run)
    return bool(last and last.has_strays and run.options.unique_key)


def due(run: Run, decision: Decision, now: datetime) -> Schedule:
    options, grid, table = run.options, grid_of(run.options), decision.existing if decision.is_incremental else None
    begin, current = first_window(options).start, grid.window_at(now)
    column = _event_time(options, table) if table else None
    highest = _highest(run, column) if column else None
    last = _stored(run) if highest else None
    last = last if last and column and last.column == column.name.text else None
    settled = _settled(options, last, highest, begin) if highest else (begin, begin)
    read_at = datetime.fromisoformat(last.read_at) if last and last.read_at else None
    known = Schedule(
        [], settled, None, highest, now, read_at, [*map(datetime.fromisoformat, last.begun if last else ())]
    )
    known.upstream = last.upstream if last else None
    known.has_strays = bool(last and last.has_strays and options.unique_key)
    if (backfill := run.model.definition.backfill) and decision.mode == "backfill":
        return _backfill(run, known, column, backfill.moments(grid.zone))
    if begin >= current.end:
        raise IncrementalError(
            f"the option begin is {options.begin}, which is in the future.", "Set it to a time in the past."
        )
    open_from = _open_from(options, now, begin)
    windows = grid.windows(max(begin, min(settled[1], open_from)), current.end)
    if begin < (known_from := min(settled[0], windows[0].start)):
        # Nothing is known of these windows. Only the empty ones are loaded: the source may no longer have the rest.
        # With strays, a window's rows do not show that its batch has run, and loading it deletes none.
        stored = [] if known.has_strays else _filled(run, column, begin, known_from)
        filled = {each for each in stored if each.start not in known.begun}
        windows[:0] = [each for each in grid.windows(begin, known_from) if each not in filled]
    return replace(known, windows=windows, reach=(begin, open_from))


def first_window(options: Options) -> Window:
    assert options.begin
    return grid_of(options).window_at(options.begin)


def _backfill(run: Run, known: Schedule, column: Column | None, asked: Span) -> Schedule:
    """The model's windows that the span touches. Before ``begin`` and after the present, only those that have rows."""
    grid, (start, end) = grid_of(run.options), asked
    now = local_times.latest(run, known.now) if column and time_ranges.is_zoneless(column) else known.now
    first, last = first_window(run.options).start, grid.window_at(now).end
    windows = grid.windows(max(start, first), min(end, last))
    if windows and wall_clock(windows[-1].end) < wall_clock(end) and end < last:
        # Where the clocks go back, a zoneless column has the whole repeated hour in the second of its windows.
        windows.append(grid.after(windows[-1]))
    windows = [*_filled(run, column, start, min(first, end)), *windows, *_filled(run, column, max(last, start), end)]
    has = f"the model has batches only from {first} (set by the option begin) up to {last}"
    if not windows:
        raise IncrementalError(
            f"there is nothing to backfill from {start} to {end}: {has}.",
            "Check the dates, or set the option begin to an earlier time.",
        )
    # A later run would take such a window for filled, and never load the rest of it.
    cut = {each for each in (windows[0], windows[-1]) if each.start < start or end < each.end}
    begun = [w.start for w in cut if w.start < known.settled[0] and not _filled(run, column, w.start, w.end)]
    left_out = f"Part of the backfill is left out, since {has}." if start < first or last < end else ""
    return replace(known, windows=windows, begun=sorted({*known.begun, *begun}), within=asked, left_out=left_out)


def _filled(run: Run, column: Column | None, start: datetime, end: datetime) -> list[Window]:
    """The windows in which the table has rows of that span."""
    if column is None or start >= end:
        return []
    rows = f"(select * from {run.target} where {time_ranges.between(column, start, end).condition()}) stored"
    return time_ranges.occupied(run.session, rows, column, grid_of(run.options), MAX_WINDOWS)[0]


def _grid_name(options: Options) -> str:
    return f"{options.event_time} {options.batch_size} {options.batch_timezone}"


def _stored(run: Run) -> _Stored | None:
    resume = store.last_progress(run.session, run.target)
    return _Stored(**resume["batches"]) if resume and "batches" in resume else None


def _settled(options: Options, last: _Stored | None, highest: datetime, begin: datetime) -> Span:
    if last is None:
        start = _open_from(options, highest, begin)
        return start, start
    start, end = datetime.fromisoformat(last.settled_from), datetime.fromisoformat(last.settled_until)
    if last.highest and highest < datetime.fromisoformat(last.highest):
        end = min(end, grid_of(options).window_at(highest).start)
    return min(start, end), end


def _open_from(options: Options, now: datetime, begin: datetime) -> datetime:
    """The start of the oldest window that may still get rows."""
    grid = grid_of(options)
    window = grid.window_at(now)
    for _ in range(1 if options.lookback is None else int(cast(Decimal, options.lookback))):
        if window.start <= begin:
            break
        window = grid.before(window)
    return max(begin, min(window.start, grid.window_at(now - LATENESS).start))


def _event_time(options: Options, table: Table) -> Column | None:
    name = match(options.event_time or "", table.columns)
    return table.columns[name] if name and table.columns[name].type.is_time else None


def _highest(run: Run, column: Column) -> datetime | None:
    as_time = "::timestamp" if time_ranges.is_zoneless(column) else ""
    found = run.session.value(f"""
        select max({column.name}){as_time} from {run.target} where {time_ranges.is_in_calendar(column)}""")
    return in_zone(found, run.options.batch_timezone) if found else None
