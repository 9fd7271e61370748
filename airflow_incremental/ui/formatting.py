"""Format times, numbers and errors, short enough for a table's cell."""

from __future__ import annotations

from datetime import datetime, time, timedelta

_KEPT_AT_EACH_END = 200


def span(length: timedelta | float) -> str:
    """Format a length of time. A number is seconds."""
    seconds = max(length.total_seconds() if isinstance(length, timedelta) else length, 0)
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 2)):
        if seconds >= size * least:
            return f"{seconds / size:.0f} {unit}"
    if seconds >= 10 or isinstance(length, timedelta):
        return f"{seconds:.0f} s"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def window_bound(iso: str, size: str) -> str:
    """A bound of a batch, by the batches' own clock. The reader's zone would move a day's start into another day."""
    moment = datetime.fromisoformat(iso)
    return f"{moment:%Y-%m-%d}" if size != "hour" and moment.time() == time() else f"{moment:%Y-%m-%d %H:%M %Z}"


def brief(message: str) -> str:
    """A long message without its middle, for a list. Its start says where, and its end usually says why."""
    return (
        message
        if len(message) <= 2 * _KEPT_AT_EACH_END
        else f"{message[:_KEPT_AT_EACH_END]} … {message[-_KEPT_AT_EACH_END:]}"
    )


def compact(number: float) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        # From here on, three digits of the smaller unit would round up to 1000.
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:g}"
