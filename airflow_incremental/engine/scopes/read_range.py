"""Where a run with a ``checkpoint_column`` starts to read, going by the history and the table."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from typing import Any

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.scopes.margin import Margin, collated
from airflow_incremental.engine.sources.filters import ColumnRange, typed
from airflow_incremental.engine.sources.watermarks import ResumePoint, Watermark, highest, ordering
from airflow_incremental.engine.upstream import Upstream
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import commas, match
from airflow_incremental.postgres.session import Session


@dataclass(frozen=True)
class Stored:
    """
    The ``resume`` value of a history row, known by its key ``point``, which holds the watermark.

    :param storage: that of the table, to notice when something else has filled it anew.
    :param always_loaded: the columns that every run since the first has loaded.
    :param upstream: what the run saw behind the query.
    """

    column: str
    ordering: str
    fingerprint: str
    storage: int
    always_loaded: list[str]
    point: str | None
    pending: list[tuple[str, list[str]]]
    margin: dict[str, Any] | None = None
    upstream: dict[str, Any] | None = None


@dataclass(frozen=True)
class ReadRange:
    """
    Where a run starts to read.

    :param why_all: why everything is read, if it is.
    :param span: all from the watermark less the lookback, or from further back.
    :param usual_start: the watermark less the lookback. Below it, the run only looks for rows that are missing.
    :param why_back: why it holds rows that our runs wrote at or behind the watermark, if it does.
    """

    why_all: str
    stored: Stored | None = None
    resume: ResumePoint = field(default_factory=ResumePoint)
    span: ColumnRange | None = None
    usual_start: str | None = None
    why_back: str = ""

    @cached_property
    def margin(self) -> Margin:
        return Margin.from_json(self.stored.margin if self.stored and self.resume.watermark else None)

    def all_rows(self, reason: str) -> ReadRange:
        """The range of a run for which the watermark says nothing."""
        return ReadRange(reason, self.stored)

    def unbounded(self, reason: str) -> ReadRange:
        """The range of a run that looks for missing rows all the way back."""
        return replace(self, why_all=reason, span=None)

    def back_to(self, session: Session, value: str) -> ReadRange:
        """The range that also holds this value of the checkpoint column."""
        span = self.span
        if span and value != span.lowest:
            is_lower = f"{collated(value, span.column)} < {typed(span.lowest, span.column)}"
            return replace(self, span=replace(span, lowest=value)) if session.value(f"select {is_lower}") else self
        return self

    def with_writes(self, run: Run, upstream: Upstream, column: Column) -> ReadRange:
        """The range that also holds what our runs have written to the query's tables since the last run."""
        session = run.session
        behind = upstream.behind(session, column, self.resume.watermark.text) if self.resume.watermark else None
        if behind is None:
            return self
        found = replace(self, why_back=behind.reason)
        if behind.lowest is not None:
            return found.back_to(session, behind.lowest)
        if not ({"this", "checkpoint"} <= run.model.names and (column.type.is_time or column.type.is_number)):
            return found.unbounded(behind.reason)
        # With no range it would be rendered as a first load, and lose what it takes from its stored rows.
        lowest = f"select least(0, min({column.name}))::text from {run.target}"
        return found.back_to(session, "-infinity" if column.type.is_time else session.value(lowest))

    def explained(self, reason: str) -> str:
        """The reason of an incremental run, with why it reads more than usual."""
        if self.span is None:
            return f"{reason}; all rows are read, because {self.why_all}"
        is_wider = self.why_back and self.span.lowest != self.usual_start
        return f"{reason}; older rows are read again, because {self.why_back}" if is_wider else reason


def find(run: Run, table: Table) -> ReadRange:
    found = stored_for(run.session, table, run.options.checkpoint_column or "")
    if found is None:
        return ReadRange("no checkpoint is stored for this column")
    stored, column = found
    if stored.fingerprint != run.model.fingerprint:
        return ReadRange("the query or its key changed since the last run", stored)
    if stored.storage != table.storage:
        return ReadRange("something else has rebuilt, restored or rewritten the table", stored)
    return from_value(run, table, column, stored, stored.point)


def from_value(run: Run, table: Table, column: Column, stored: Stored, point: str | None) -> ReadRange:
    """The range of a run whose watermark is the given value."""
    # The target is the truth: if its newest rows are gone, this is lower than the stored watermark.
    watermark = highest_up_to(run.session, table, column, [point])
    start = _lowest(run.session, watermark, column, run.options.lookback) if watermark else None
    resume = ResumePoint(watermark, stored.pending if point == stored.point else ())
    span = None if start is None else ColumnRange(column, start)
    return ReadRange("no row of the target is safe to resume from yet", stored, resume, span, start)


def check_lookback(column: Column, lookback: timedelta | Decimal | None) -> None:
    if not lookback or (column.type.is_time if isinstance(lookback, timedelta) else column.type.is_number):
        return
    remedy = "Use a number." if column.type.is_number else "Remove lookback."
    raise IncrementalError(
        f"a lookback of {lookback} cannot be subtracted from {column.name.label}, which is {column.type}.",
        "Use a time span such as '3 days'." if column.type.is_time else remedy,
    )


def stored_for(session: Session, table: Table, written: str) -> tuple[Stored, Column] | None:
    name, last = match(written, table.columns), store.last_success(session, table.relation)
    if name is None or last is None or last.resume is None or "point" not in last.resume:
        return None
    stored, column = Stored(**last.resume), table.columns[name]
    return (stored, column) if (stored.column, stored.ordering) == (name.text, ordering(column)) else None


def _lowest(session: Session, watermark: Watermark, column: Column, lookback: timedelta | Decimal | None) -> str:
    if not lookback:
        return watermark.text
    check_lookback(column, lookback)
    lowest = typed(watermark.text, column)
    if isinstance(lookback, timedelta):
        lowered = f"{lowest} - interval '{lookback.total_seconds():f} seconds'"
    else:
        lowered = f"{lowest} - {lookback:f}"
    return str(session.value(f"select ({lowered})::{column.type.unconstrained}::text"))


def highest_up_to(session: Session, table: Table, column: Column, limits: list[str | None]) -> Watermark | None:
    """The highest value in the table that is not above all of the limits."""
    values = commas(typed(limit, column) for limit in limits if limit is not None)
    return highest(session, table.relation, column, f"{column.name} <= greatest({values})") if values else None
