"""Half-open spans of time: the batches of a microbatch model, partitions, and what a backfill asks for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from itertools import pairwise
from typing import Any, Literal, get_args
from zoneinfo import ZoneInfo

from airflow_incremental.errors import IncrementalError, did_you_mean

BatchSize = Literal["hour", "day", "month", "year"]
Unit = Literal["hour", "day", "week", "month", "year"]

MAX_WINDOWS = 100_000

_ANY_MIDNIGHT = datetime(2020, 1, 1)
_EPOCH = datetime(1970, 1, 1)
_ID_FORMATS = {"hour": "%Y%m%dT%H", "day": "%Y%m%d", "week": "%Y%m%d", "month": "%Y%m", "year": "%Y"}
# From the start of a window, this far on always lies within the next one, whatever the clocks do.
_STRIDES = {
    "hour": timedelta(minutes=90),
    "day": timedelta(hours=36),
    "week": timedelta(days=8),
    "month": timedelta(days=32),
    "year": timedelta(days=367),
}


@dataclass(frozen=True)
class Window:
    """
    A half-open span of time. Its ``id`` is dbt's ``model.batch.id``.

    Its bounds carry their zone's offset. As SQL literals they are instants to a ``timestamptz`` column, and local
    times to a ``timestamp`` or ``date`` column.
    """

    start: datetime
    end: datetime
    id: str

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"


@dataclass(frozen=True)
class Grid:
    """All of time, cut into windows of one unit."""

    unit: Unit
    zone: str

    def window_at(self, moment: datetime) -> Window:
        start = self._floor(moment)
        return Window(start, self._floor(start + _STRIDES[self.unit]), f"{start:{_ID_FORMATS[self.unit]}}")

    def windows(self, start: datetime, end: datetime) -> list[Window]:
        """The whole windows that cover the span."""
        found: list[Window] = []
        start, end = in_zone(start, self.zone), in_zone(end, self.zone)
        while start < end:
            if len(found) == MAX_WINDOWS:
                raise IncrementalError(
                    f"there are more than {MAX_WINDOWS:,} windows of one {self.unit} from {found[0].start} to {end}.",
                    "Start later, or use larger windows.",
                )
            found.append(self.window_at(start))
            start = found[-1].end
        return found

    def before(self, window: Window) -> Window:
        return self.window_at(window.start - timedelta.resolution)

    def after(self, window: Window) -> Window:
        return self.window_at(window.end)

    def window_of(self, value: datetime) -> Window:
        """The window that holds a column's value, which may be a local time that the clocks skip or repeat."""
        window = self.window_at(value)
        if value.tzinfo or self.unit != "hour":
            return window
        if value < wall_clock(window.start):
            return self.before(window)
        return window if value < wall_clock(window.end) else self.after(window)

    def _floor(self, moment: datetime) -> datetime:
        local = in_zone(moment, self.zone)
        if self.unit == "hour":
            # Counted from one midnight, so that hours stay whole where the clocks change by half of one.
            return in_zone(local - (local - in_zone(_ANY_MIDNIGHT, self.zone)) % timedelta(hours=1), self.zone)
        day = datetime(local.year, local.month, local.day)
        if self.unit == "week":
            day -= timedelta(days=day.weekday())
        elif self.unit != "day":
            day = day.replace(day=1, month=1 if self.unit == "year" else day.month)
        return in_zone(day, self.zone)


@dataclass(frozen=True)
class Backfill:
    """
    The span that a run is asked to load again.

    :param start: as the user wrote it, since what it means depends on the column's type. Likewise ``end``.
    :param is_optional: it was asked of a whole DAG, so a model that has no window column runs as usual.
    """

    start: str
    end: str
    is_optional: bool = False

    def __str__(self) -> str:
        return f"from {self.start} to {self.end}"

    @classmethod
    def read(cls, pair: Any, *, is_optional: bool = False) -> Backfill | None:
        if pair is None:
            return None
        if isinstance(pair, str) or not isinstance(pair, Sequence) or len(pair) != 2 or None in pair:
            raise IncrementalError(
                f"backfill cannot be {pair!r}.", "Give a start and an end, such as ('2024-03-01', '2024-04-01')."
            )
        return cls(str(pair[0]).strip(), str(pair[1]).strip(), is_optional)

    @property
    def reason(self) -> str:
        """Why a run is a backfill."""
        return f"the window {self} was asked for"

    def moments(self, zone: str) -> tuple[datetime, datetime]:
        try:
            start, end = (in_zone(read_moment(text), zone) for text in (self.start, self.end))
        except ValueError as error:
            raise IncrementalError(f"cannot backfill from {self.start!r} to {self.end!r}: {error}.") from None
        if start >= end:
            raise self.is_empty()
        return start, end

    def is_empty(self) -> IncrementalError:
        return IncrementalError(
            f"the window {self} is empty.",
            "Give an end after the start. The end itself is not part of the window.",
        )


def backfill_windows(
    start: date | str, end: date | str, size: Unit = "month", batch_timezone: str = "UTC"
) -> list[list[str]]:
    """
    Cut a span into windows for ``IncrementalOperator.partial(...).expand(backfill=...)``.

    What is still to come joins the present window, and what lies before 1970 the first of that year. So a mistyped
    year does not make thousands of tasks.
    """
    if size not in get_args(Unit):
        raise IncrementalError(f"size cannot be {size!r}.", did_you_mean(str(size), get_args(Unit)))
    try:
        grid = Grid(size, read_zone(batch_timezone))
    except ValueError as error:
        raise IncrementalError(f"batch_timezone cannot be {batch_timezone!r}: {error}.") from None
    first, last = Backfill(str(start), str(end)).moments(grid.zone)
    cut = grid.windows(max(first, in_zone(_EPOCH, grid.zone)), min(last, datetime.now(timezone.utc)))
    return [[str(a), str(b)] for a, b in pairwise([first, *(window.start for window in cut[1:]), last])]


def read_moment(value: Any) -> datetime:
    """A plain ``datetime``, which has a zone only if the value names one."""
    text = value.isoformat() if isinstance(value, date) else str(value).strip().upper()
    try:
        return datetime.fromisoformat(re.sub("Z$", "+00:00", text))
    except ValueError:
        raise ValueError("expected a date or a time, such as '2024-03-01' or '2024-03-01 12:00'") from None


def read_zone(value: Any) -> str:
    try:
        return ZoneInfo(str(value)).key
    except (KeyError, ValueError, OSError):
        raise ValueError("expected the name of a time zone, such as 'Europe/Berlin'") from None


def wall_clock(moment: datetime) -> datetime:
    """What a zoneless column reads a moment as."""
    return moment.replace(tzinfo=None)


def in_zone(moment: datetime, zone: str) -> datetime:
    """
    The moment under the zone's offset at that time. One without a zone is a local time there.

    The offset is fixed because Python adds to and compares two times of one ``ZoneInfo`` by their wall clocks.
    """
    rules = ZoneInfo(zone)
    try:
        local = moment.replace(tzinfo=moment.tzinfo or rules).astimezone(timezone.utc).astimezone(rules)
    except OverflowError:
        raise IncrementalError(f"{moment} is too near the end of the calendar.", "Choose another time.") from None
    return local.replace(tzinfo=timezone(local.utcoffset() or timedelta()), fold=0)
