"""The geometry of the page's charts. The templates draw it as SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from airflow_incremental.engine.history.reader import Record
from airflow_incremental.monitoring.overview import RECENT_RUNS

TREND_HEIGHT = 24
TREND_STEP = 5
# With only a few runs the bars would be as wide as the chart.
_FEWEST_SLOTS = 20


class Piece(NamedTuple):
    """A part of a bar, in percent of the chart from its top."""

    kind: str
    y: float
    height: float


class Bar(NamedTuple):
    run: Record
    x: float
    pieces: list[Piece]


class Chart(NamedTuple):
    """A bar chart up to the value ``top``. ``slot`` is the width that each run gets, in percent."""

    top: float
    slot: float
    bars: list[Bar]


def trend(runs: Sequence[Record]) -> dict[str, str]:
    """An SVG path for each kind of run, with a stroke as tall as each duration. The newest is on the right."""
    # The overview knows the method of one run alone, which must not stand out for that.
    shown = [run._replace(method=None) if run.method else run for run in runs[:RECENT_RUNS]]
    top = _top(shown, [run.duration or 0 for run in shown]) or 1
    paths: dict[str, str] = {}
    for age, run in enumerate(shown):
        height = max(3, round(min((run.duration or 0) / top, 1) * TREND_HEIGHT))
        stroke = f"M{(RECENT_RUNS - age) * TREND_STEP - 2} {TREND_HEIGHT}v-{height}"
        paths[_kind(run)] = paths.get(_kind(run), "") + stroke
    return paths


def rows(runs: Sequence[Record]) -> Chart:
    def parts(run: Record) -> dict[str, float]:
        return {kind: getattr(run, f"rows_{kind}") or 0 for kind in ("inserted", "updated", "deleted", "unchanged")}

    return _chart(runs, parts, least_top=2)


def durations(runs: Sequence[Record]) -> Chart:
    return _chart(runs, lambda run: {_kind(run): run.duration or 0}, least_top=0.002)


def _kind(run: Record) -> str:
    if not run.succeeded:
        return "failed" if run.status == "failed" else "loaded"
    return "rebuilt" if run.mode in ("create", "full_refresh") or run.method == "full" else "loaded"


def _chart(runs: Sequence[Record], parts: Callable[[Record], dict[str, float]], least_top: float) -> Chart:
    totals = [sum(parts(run).values()) for run in runs]
    top = _round_up(max(_top(runs, totals), least_top))
    slot = 100 / max(len(runs), _FEWEST_SLOTS)
    bars = []
    for age, (run, total) in enumerate(zip(runs, totals, strict=True)):
        pieces, y = [], 100.0
        for kind, value in parts(run).items():
            if value:
                height = value / max(top, total) * 100
                y -= height
                pieces.append(Piece(kind, round(y, 2), round(height, 2)))
        if total > top:
            pieces.append(Piece("cut", 6, 2.5))
        bars.append(Bar(run, 100 - (age + 1) * slot, pieces))
    return Chart(top, slot, bars)


def _top(runs: Sequence[Record], values: Sequence[float]) -> float:
    """The highest value to show. A rebuild's bar is cut, or at a thousand times the others it would flatten them."""
    highest = max(values, default=0)
    ordinary = max((value for run, value in zip(runs, values, strict=True) if _kind(run) != "rebuilt"), default=0)
    return ordinary * 1.25 if 0 < ordinary * 3 < highest else highest


def _round_up(value: float) -> float:
    """Round up to a number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value)
