"""Judging the age of a table's newest row. The run and the page judge alike, each by its own clock."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

Status = Literal["pass", "warn", "error"]

_FORMAT_VERSION = 1
_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class Freshness:
    """
    The time of a table's newest row, and how old that may get.

    :param newest: None if no row has a time that is not in the future. For a date, the end of that day.
    """

    column: str
    newest: datetime | None
    judged_at: datetime
    warn_after: timedelta | None
    error_after: timedelta | None

    @property
    def age(self) -> timedelta | None:
        return max(self.judged_at - self.newest, timedelta(0)) if self.newest else None

    @property
    def status(self) -> Status:
        return "error" if self._is_over(self.error_after) else "warn" if self._is_over(self.warn_after) else "pass"

    def __str__(self) -> str:
        if self.age is None:
            return f"the table has no row whose {self.column} is in the past"
        found = f"the newest {self.column} is {in_words(self.age)} old"
        if self.status == "pass":
            return found
        limit = self.error_after if self.status == "error" else self.warn_after
        assert limit
        return f"{found}, and {self.status}_after is {in_words(limit)}"

    def to_json(self) -> dict[str, Any]:
        return {
            "version": _FORMAT_VERSION,
            "status": self.status,
            "column": self.column,
            "newest": self.newest and self.newest.isoformat(),
            "judged_at": self.judged_at.isoformat(),
            "warn_after": self.warn_after and self.warn_after.total_seconds(),
            "error_after": self.error_after and self.error_after.total_seconds(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> Freshness | None:
        if not stored or stored["version"] != _FORMAT_VERSION:
            return None
        return cls(
            stored["column"],
            stored["newest"] and datetime.fromisoformat(stored["newest"]),
            datetime.fromisoformat(stored["judged_at"]),
            stored["warn_after"] and timedelta(seconds=stored["warn_after"]),
            stored["error_after"] and timedelta(seconds=stored["error_after"]),
        )

    def _is_over(self, limit: timedelta | None) -> bool:
        # A source that was never filled is as much a fault as one that has stopped.
        return limit is not None and (self.age is None or self.age > limit)


def in_words(length: timedelta) -> str:
    """A length of time by its largest unit and the next, as in ``2 days 3 hours``."""
    rest, parts = int(length.total_seconds()), list[str]()
    for unit, size in _UNITS.items():
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count:,} {unit}{'s' * (count != 1)}" if count else "")
    return " ".join(parts[:2]).strip() or "0 seconds"
