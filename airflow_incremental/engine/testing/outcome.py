"""How a test ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Status = Literal["pass", "warn", "fail", "error"]


@dataclass(frozen=True)
class Outcome:
    """
    An entry of a test task's XCom.

    :param detail: what failed, without any row data.
    :param stored_in: the table or view with the failing rows, under ``store_failures``.
    :param source_table: the table whose freshness was checked, since one task checks several.
    """

    test: str
    status: Status
    failures: int | float = 0
    detail: str = ""
    stored_in: str | None = None
    unique_id: str = ""
    source_table: str | None = None

    @property
    def has_failed(self) -> bool:
        return self.status in ("fail", "error")
