"""
Telling what a rebuild has changed. Each run of a ``table`` model writes all its rows, so its history cannot say.

A reader keeps a count and a hash of the rows in each part of such a table, and compares them after the next rebuild.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple, TypedDict

# More than any part holds, for one of which the reader may have loaded more before it began to count.
_UNKNOWN = 2**53


class Tally(TypedDict):
    """
    ``parts`` has, by the start of each, the number of rows from which it was loaded, and its last hash and count.

    Parts before ``since`` were loaded before the first count.
    """

    parts: dict[str, tuple[int, int, int]]
    since: str


class Part(NamedTuple):
    """The rows of one day, say, with their lowest and highest value. ``start`` is empty for those that have none."""

    start: str
    rows: int
    hash: int
    lowest: str | None
    highest: str | None


class Difference(NamedTuple):
    """
    What to store, and the parts that have changed.

    :param short: those that have fewer rows than were loaded from them. They are not among the ``changed``.
    """

    tally: Tally
    changed: Sequence[Part] = ()
    short: Sequence[Part] = ()


def first(parts: Sequence[Part], *, is_loaded: bool) -> Tally:
    """:param is_loaded: the reader already has rows."""
    since = max((part.start for part in parts), default="") if is_loaded else ""
    return Tally(parts={part.start: (part.rows, part.hash, part.rows) for part in parts}, since=since)


def backfilled(tally: Tally, start: date, end: date) -> Tally:
    """The tally once the reader has given up what the table no longer has of these days."""
    parts = {
        name: (rows if str(start) <= name[:10] < str(end) else loaded, hashed, rows)
        for name, (loaded, hashed, rows) in tally["parts"].items()
    }
    return Tally(parts=parts, since=tally["since"])


def compare(last: Tally, parts: Sequence[Part], *, is_trusted: bool, keeps_dropped: bool) -> Difference:
    """
    :param is_trusted: the reader has loaded nothing from a build between the two.
    :param keeps_dropped: reading a part again would take from the reader what the table has dropped.
    """
    before, starts = last["parts"], {part.start for part in parts}
    gone = [Part(start, 0, 0, start or None, start or None) for start in before if start not in starts]
    hashes = {start: known[1] for start, known in before.items()}
    differing = [part for part in (*parts, *gone) if not is_trusted or part.hash != hashes.get(part.start)]
    if not keeps_dropped:
        return Difference(first(parts, is_loaded=False), [part for part in differing if part.rows or not part.start])

    def gain(part: Part) -> int:
        unseen = _UNKNOWN if part.start < last["since"] else 0
        return part.rows - (before[part.start][0] if part.start in before else unseen) if part.start else 0

    # Rows have only moved if older parts gain just what some lose. The newest get new rows, so they prove nothing.
    newest = max(before, default="")
    have_moved = sum(gain(part) for part in differing if part.start < newest or gain(part) < 0) == 0
    short = [] if have_moved else [part for part in differing if gain(part) < 0]
    changed = sorted(set(differing) - set(short))
    now = {part.start: (part.rows, part.hash, part.rows) for part in changed}
    now |= {part.start: (part.rows - gain(part), part.hash, part.rows) for part in short}
    return Difference(Tally(parts=before | now, since=last["since"]), changed, [part for part in short if part.rows])
