"""What an auto run leaves in the history for the next."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Kept:
    """
    The segments and the index that a partial refresh builds on.

    :param layout: a hash of what they hold.
    :param totalled: which aggregates have running totals.
    :param indexed: for each segment, the columns on whose hash it is indexed.
    :param files: for each, the file of its table, which changes if that is truncated or made anew.
    """

    layout: str
    totalled: list[int]
    indexed: list[list[str]]
    files: list[int | None]


@dataclass(frozen=True)
class AutoState:
    """
    A model's resume point.

    :param signature: of the query and all that stands behind it.
    :param needs: the columns that are captured, by the oid of their table. With none, no run can be skipped.
    :param hashed: the target's columns on whose hash it is indexed.
    :param failure: why nothing is ``kept``, if that was tried.
    :param capture: how far the logs are consumed.
    :param had_rows: noted for an unlogged target, which a crash empties.
    """

    signature: str
    needs: dict[str, list[str]] = field(default_factory=dict)
    hashed: list[str] = field(default_factory=list)
    kept: Kept | None = None
    capture: dict[str, Any] | None = None
    had_rows: bool = False
    failure: str | None = None

    @classmethod
    def load(cls, resume: dict[str, Any] | None) -> AutoState | None:
        """Read it from a history row. Without it, as after another strategy's run, the next run is full."""
        found = dict((resume or {}).get("auto", {}))
        if found.pop("version", None) != FORMAT_VERSION:
            return None
        kept = found.pop("kept")
        return cls(**found, kept=kept and Kept(**kept))

    def to_json(self) -> dict[str, Any]:
        return {"auto": {"version": FORMAT_VERSION, **asdict(self)}}
