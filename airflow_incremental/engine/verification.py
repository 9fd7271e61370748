"""What a verify gives back."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from airflow_incremental.errors import IncrementalError


@dataclass(frozen=True)
class Verification:
    """
    How a table differs from its query. After a repair, the counts are those from before it.

    :param missing: rows of the query that the table lacks.
    :param extra: stored rows that should not be there.
    :param different: rows that both have, with other values.
    :param columns: in how many of those each column differs.
    :param pending: rows that differ by a write since the last run, which the next run brings.
    :param kept: stored rows that the query no longer returns, and that the model keeps.
    :param rows: how many live rows the table has.
    :param notes: what was left out, and what could not be told.
    :param repaired: how many of the missing, extra and different rows a repair has put right.
    """

    target: str
    missing: int = 0
    extra: int = 0
    different: int = 0
    columns: dict[str, int] = field(default_factory=dict)
    pending: int = 0
    kept: int = 0
    rows: int = 0
    notes: list[str] = field(default_factory=list)
    repaired: int = 0

    @property
    def faults(self) -> int:
        return self.missing + self.extra + self.different

    @property
    def matches(self) -> bool:
        """Whether the table was right as it was found."""
        return not self.faults

    @property
    def is_right(self) -> bool:
        """Whether it is right now: it matched, or all of it was repaired."""
        return self.faults == self.repaired

    @property
    def summary(self) -> str:
        counts = {"missing": self.missing, "extra": self.extra, "different": self.different}
        found = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count) or "no difference"
        found += f" (in {', '.join(self.columns)})" if self.columns else ""
        others = {"repaired": self.repaired, "pending": self.pending, "kept on purpose": self.kept}
        return "; ".join([found, *(f"{count:,} {word}" for word, count in others.items() if count)])

    @property
    def failure(self) -> IncrementalError | None:
        """The error for a task or a command to end with, unless the table is right."""
        if self.is_right:
            return None
        remedy = "\n".join([*self.notes, "The log has sample keys. A verify with repair rewrites what it safely can."])
        return IncrementalError(f"the table differs from its query: {self.summary}.", remedy, model=self.target)

    def to_json(self) -> dict[str, Any]:
        return {"matches": self.matches, **asdict(self)}
