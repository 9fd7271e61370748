"""What a run, a dry run and a schema diff give back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, field
from datetime import date
from typing import Any, Literal

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.freshness import Freshness

Mode = Literal["create", "incremental", "full_refresh", "backfill", "repair"]
Method = Literal["skipped", "partial", "full"]
ChangeKind = Literal["added", "removed", "changed"]
Action = Literal["add", "skip", "keep", "drop", "widen", "fit", "cast", "alter", "rebuild", "refuse"]

ALTERING_ACTIONS: tuple[Action, ...] = ("add", "drop", "widen", "alter", "rebuild")
COUNTS = ("rows_read", "rows_inserted", "rows_updated", "rows_deleted", "rows_unchanged")
# How each warning about a check begins, so that readers of the history can pick them out.
CHECK_FAILED = "Check failed: "

# What a run does, and what it would do.
_ACTION_WORDS: dict[Action, tuple[str, str]] = {
    "add": ("added to the table", "add it to the table"),
    "skip": ("not loaded", "not load it"),
    "keep": ("kept in the table", "keep it in the table"),
    "drop": ("dropped from the table", "drop it from the table"),
    "widen": ("the column is widened", "widen the column"),
    "fit": ("the values fit, so the column stays", "keep the column, as the values fit"),
    "cast": ("the values are cast to the column's type", "cast the values to the column's type"),
    "alter": ("the column's type is altered", "alter the column's type"),
    "rebuild": ("the table is rebuilt", "rebuild the table"),
    "refuse": ("not allowed", "refuse that"),
}


@dataclass(frozen=True)
class SchemaChange:
    """One difference between the table and the query, and what the run does about it."""

    column: str
    kind: ChangeKind
    table_type: str | None
    query_type: str | None
    action: Action

    def __str__(self) -> str:
        return f"{self.difference}: {_ACTION_WORDS[self.action][0]}"

    @property
    def forecast(self) -> str:
        """The change in words, for those who only look."""
        return f"{self.difference}: a run would {_ACTION_WORDS[self.action][1]}"

    @property
    def difference(self) -> str:
        if self.kind == "added":
            return f"column {self.column} ({self.query_type}) is new in the query"
        if self.kind == "removed":
            return f"column {self.column} ({self.table_type}) is gone from the query"
        return f"column {self.column} is {self.table_type} in the table and {self.query_type} in the query"


def left_out(changes: list[SchemaChange]) -> list[str]:
    """Warn of the query's columns that the table does not get."""
    return [
        f"The query's column {change.column} is not in the table, and on_schema_change='ignore' leaves it out. "
        "Set on_schema_change='append_new_columns', or rebuild the table with full_refresh."
        for change in changes
        if change.action == "skip"
    ]


@dataclass(frozen=True)
class Counts:
    """Rows read and written. ``flagged`` counts the deleted ones that were read, with ``deleted_column`` set."""

    read: int = 0
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    flagged: int = 0

    def __add__(self, other: Counts) -> Counts:
        return Counts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def by_column(self) -> dict[str, Any]:
        # A key that the table holds twice is updated twice.
        unchanged = max(0, self.read - self.inserted - self.updated - self.flagged)
        return dict(zip(COUNTS, (self.read, self.inserted, self.updated, self.deleted, unchanged), strict=True))


def rows_in_words(counts: Mapping[str, Any], *, is_snapshot: bool) -> str:
    """Say what became of the rows that were read. A snapshot counts keys, each of which may have gained a row."""
    read, inserted, updated, deleted, unchanged = (counts[name] or 0 for name in COUNTS)
    written = f"{inserted:,} inserted, {updated:,} updated, {deleted:,} deleted"
    if is_snapshot:
        written = f"{inserted:,} new key{'s' * (inserted != 1)}, {updated:,} changed, {deleted:,} gone"
    return f"{read:,} read, {written}, {unchanged:,} unchanged"


@dataclass
class Batches:
    """
    The windows of a microbatch run. Times are in ISO format, in the batches' own zone.

    :param size: the length of each, such as ``day``.
    :param shown: the start of the one whose SQL the run records.
    """

    count: int
    size: str
    start: str
    end: str
    shown: str
    version: int = 1


@dataclass
class Result:
    """
    What a run did.

    :param reason: why the run had that mode or, under ``auto``, that method.
    :param method: how much of the query an ``auto`` model computed.
    :param source_changes: how many rows of each table that it reads have changed, or None where that is not known.
    :param duration: seconds from connecting until just before the commit.
    :param timings: seconds by step.
    :param freshness: how old the table's newest row was, if the model sets limits for that.
    """

    target: str
    mode: Mode = "incremental"
    reason: str = ""
    rows_read: int = 0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    rows_unchanged: int = 0
    checkpoint_before: Any = None
    checkpoint_after: Any = None
    schema_changes: list[SchemaChange] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    duration: float = 0.0
    timings: dict[str, float] = field(default_factory=dict)
    method: Method | None = None
    source_changes: dict[str, int | None] = field(default_factory=dict)
    freshness: Freshness | None = None

    def to_json(self) -> dict[str, Any]:
        checkpoints = {"checkpoint_before": self.checkpoint_before, "checkpoint_after": self.checkpoint_after}
        plain = {name: _json_value(value) for name, value in checkpoints.items()}
        return {**asdict(self), **plain, "freshness": self.freshness and self.freshness.to_json()}


class FreshnessError(IncrementalError):
    """A run has committed its ``result``, and the table's newest row is older than ``error_after`` allows."""

    result: Result


@dataclass(frozen=True)
class Compiled:
    """The query that a run would read, and the ``failure`` with which the database refuses it, if it does."""

    target: str
    mode: Mode
    sql: str
    failure: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class DryRun:
    """
    What a run would do, in words.

    :param reads: which of the query's rows.
    :param rebuild: how the table or view would be replaced.
    :param in_the_way: the objects that decide that, or that would be dropped and made again.
    :param also: further steps, whose outcome depends on the rows.
    :param failure: why the run would fail, as far as can be told without loading.
    """

    target: str
    mode: Mode
    reason: str
    strategy: str | None = None
    checkpoint: str | None = None
    reads: str | None = None
    rebuild: str | None = None
    schema_changes: list[SchemaChange] = field(default_factory=list)
    in_the_way: list[str] = field(default_factory=list)
    new_indexes: list[str] = field(default_factory=list)
    also: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None
    method: Method | None = None
    source_changes: dict[str, int | None] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class SchemaDiff:
    """
    How the query's columns differ from the table's.

    :param mode: the mode that the next run would have.
    :param failure: why the differences would fail that run, if they would.
    :param is_fresh_start: the run was asked to rebuild the table, so its present columns do not matter.
    """

    target: str
    mode: Mode
    reason: str
    changes: list[SchemaChange] = field(default_factory=list)
    failure: str | None = None
    is_fresh_start: bool = False

    @property
    def added(self) -> list[str]:
        return self._columns("added")

    @property
    def removed(self) -> list[str]:
        return self._columns("removed")

    @property
    def changed(self) -> list[str]:
        return self._columns("changed")

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "added": self.added, "removed": self.removed, "changed": self.changed}

    def _columns(self, kind: ChangeKind) -> list[str]:
        return [change.column for change in self.changes if change.kind == kind]


def _json_value(value: Any) -> str | int | None:
    if value is None or isinstance(value, int):
        return value
    return value.isoformat() if isinstance(value, date) else str(value)
