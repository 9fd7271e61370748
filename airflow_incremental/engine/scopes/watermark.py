"""``checkpoint_column``: the rows from the last run's watermark on. ``sources.watermarks`` says why none is missed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.extract import index_advice
from airflow_incremental.engine.history import store
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import DryRun
from airflow_incremental.engine.scopes.base import Scope, State
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ColumnRange, typed
from airflow_incremental.engine.sources.watermarks import ResumePoint, Watermark, highest, ordering
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres import activity, catalog
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, commas, match
from airflow_incremental.postgres.session import Session


@dataclass(frozen=True)
class _Stored:
    """
    The ``resume`` value of a history row, known by its key ``point``, which holds the watermark.

    :param storage: that of the table, to notice when something else has filled it anew.
    :param always_loaded: the columns that every run since the first has loaded.
    """

    column: str
    ordering: str
    fingerprint: str
    storage: int
    always_loaded: list[str]
    point: str | None
    pending: list[tuple[str, list[str]]]


@dataclass(frozen=True)
class _ReadRange:
    """
    Where a run starts to read.

    :param why_all: why everything is read, if it is.
    :param span: all from the watermark less the lookback, or from further back.
    """

    why_all: str
    stored: _Stored | None = None
    resume: ResumePoint = field(default_factory=ResumePoint)
    span: ColumnRange | None = None

    def all_rows(self, reason: str) -> _ReadRange:
        return _ReadRange(reason, self.stored)

    def back_to(self, session: Session, value: str) -> _ReadRange:
        """The range that also holds this value of the checkpoint column."""
        span = self.span
        if span and session.value(f"select {typed(value, span.column)} < {typed(span.lowest, span.column)}"):
            return replace(self, span=replace(span, lowest=value))
        return self


class SinceWatermark(Scope):
    def __init__(self, run: Run, decision: Decision, lock: RunLock) -> None:
        super().__init__(run, decision, lock)
        table = decision.kept_table
        self._range = (
            _find_range(run, table) if table and decision.is_incremental else _ReadRange("this is a full load")
        )

    @cached_property
    def query(self) -> Query:
        query, narrow = self._describe(), self._range
        check_lookback(_checkpoint_of(query), self.run.options.lookback)
        self._range = self._widen(query)
        if self._range.span == narrow.span or "checkpoint" not in self.run.model.names:
            return query
        query.reader.close()
        return self._describe()

    @property
    def span(self) -> ColumnRange | None:
        return self._range.span

    @property
    def always_loaded(self) -> Collection[Name]:
        return [Name(name) for name in self._range.stored.always_loaded] if self._range.stored else ()

    def describe(self, found: DryRun) -> None:
        super().describe(found)
        if (watermark := self._range.resume.watermark) and self.span:
            found.checkpoint = watermark.text
            found.reads = f"{self.span.column.name.label} >= {self.span.lowest}, and NULLs"
        else:
            found.reads = f"{found.reads}, because {self._range.why_all}"
        found.warnings += index_warnings(self.run, self.query, self.span)

    def extract(self, into: Into, alteration: Alteration | None) -> ChangeSet:
        query, resume = self.query, self._range.resume
        with self.run.log.step("checkpoint"):
            self._candidate = query.reader.candidate_watermark(
                self.lock, self.row_filter, _checkpoint_of(query), resume
            )
        return super().extract(into, alteration)

    def state(self, changes: ChangeSet | None) -> State:
        assert changes
        run, table, alteration = self.run, self.decision.kept_table, changes.alteration
        with run.log.step("checkpoint"):
            if not table or (alteration and alteration.changes_table) or run.options.changes_logging(table.unlogged):
                table = catalog.existing(run.session, run.target)
            if _sorts_alike(self.query, table):
                # A table that was built from the staged rows may have taken their place.
                return self._advance(table, changes.staged if alteration else run.target)
        run.log.warn(
            "The checkpoint column sorts differently in the table and in the query, so every run reads everything. "
            "Cast it in the query, or rebuild the table with full_refresh."
        )
        return State()

    def _widen(self, query: Query) -> _ReadRange:
        """The range to read, given what only the described query can tell."""
        found, table = self._range, self.decision.kept_table
        if table and found.span and not _sorts_alike(query, table):
            return found.all_rows("the checkpoint column sorts differently in the table and in the query")
        return found

    def _render(self) -> Rendered:
        model, span = self.run.model, self.span
        lowest = self.run.source.literal(span.lowest, span.column) if span else "null"
        rendered = model.render(incremental=self.decision.is_incremental, checkpoint=lowest)
        return model.render(incremental=False) if rendered.filters_itself and not span else rendered

    def _announce_range(self) -> None:
        run, names, rendered = self.run, self.run.model.names, self.query.rendered
        watermark, span = self._range.resume.watermark, self.span
        # Asking costs a small run more than it should pay where the answer is all but sure.
        may_read_itself = "this" in names or ("is_incremental" in names and not rendered.filters_itself)
        if self.decision.is_incremental and may_read_itself and run.is_read_by(rendered):
            run.log.warn(
                "The query reads its own table. A filter on it runs as written, so rows that it leaves out "
                "(ties, late commits) never reach checkpoint_column. Remove such a filter."
            )
        if watermark and span:
            run.log.result.checkpoint_before, lowest = watermark.value, typed(span.lowest, span.column)
            run.log.say(
                f"Checkpoint before: {watermark.value}; reading {span.column.name.label} >= {lowest}, and NULLs"
            )
        else:
            run.log.say(f"Checkpoint before: none; reading everything, because {self._range.why_all}")

    def _advance(self, table: Table, rows_read: object) -> State:
        """Work out the next watermark, for the table as it now is."""
        run, last, candidate = self.run, self._range.resume, self._candidate
        column = table.columns[_checkpoint_of(self.query).name]
        candidates = [(value, activity.still_open(awaited, candidate.open_now)) for value, awaited in last.pending]
        # For times the candidate is the clock, so this passes over rows dated in the future.
        if candidate.limit and (top := highest(run.session, rows_read, column, f"{column.name} <= {candidate.limit}")):
            candidates.append((top.text, candidate.awaited))
        safe = [last.watermark and last.watermark.text, *(value for value, awaited in candidates if not awaited)]
        watermark = _highest_up_to(run.session, table, column, safe)
        latest_by_awaited = {awaited: value for value, awaited in candidates if awaited}
        if latest_by_awaited:
            run.log.say("The checkpoint is held back by open transactions, so the next run reads some rows again")
        pending = [(value, sorted(awaited)) for awaited, value in latest_by_awaited.items()]
        value, text = watermark or (None, None)
        loaded = [name.text for name in self._still_always_loaded(table)]
        stored = _Stored(
            column.name.text, ordering(column), run.model.fingerprint, table.storage, loaded, text, pending
        )
        return State(asdict(stored), value)

    def _still_always_loaded(self, table: Table) -> list[Name]:
        loaded = [name for name in self.query.columns if name in table.columns]
        if not self.decision.is_incremental:
            return loaded
        if self._range.stored:
            return [name for name in loaded if name.text in self._range.stored.always_loaded]
        # With no record of the table's past, any column that holds a NULL may be newer than some rows.
        gaps = commas(f"count({name}) < count(*)" for name in loaded)
        found = self.run.session.row(f"select {gaps} from {table.relation}")
        return [name for name, has_gap in zip(loaded, found, strict=True) if not has_gap]


def current(session: Session, table: Table, written: str) -> Watermark | None:
    """The watermark, for a model that has not changed since its last run."""
    found = _stored_for(session, table, written)
    if found is None or found[0].storage != table.storage:
        return None
    return _highest_up_to(session, table, found[1], [found[0].point])


def unmoved(run: Run, table: Table) -> State:
    """The state as it stands, for a run that leaves the watermark alone. Ask before the rows change."""
    found = _find_range(run, table)
    if found.stored is None or found.resume.watermark is None:
        return State()
    value, text = found.resume.watermark
    return State(asdict(replace(found.stored, point=text, pending=[])), value)


def index_warnings(run: Run, query: Query, span: ColumnRange | None) -> list[str]:
    """Say what keeps the filter from using an index. Without a range, one like that of later runs is tried."""
    column = _checkpoint_of(query)
    if span is None and "checkpoint" not in run.model.names and (column.type.is_time or column.type.is_number):
        # The number is unlike any that the query itself is likely to compare with.
        span = ColumnRange(column, date.today().isoformat() if column.type.is_time else "32123")
    return index_advice.warnings(query, span, "{{ checkpoint }}") if span else []


def _find_range(run: Run, table: Table) -> _ReadRange:
    found = _stored_for(run.session, table, run.options.checkpoint_column or "")
    if found is None:
        return _ReadRange("no resume point is stored for this column")
    stored, column = found
    if stored.fingerprint != run.model.fingerprint:
        return _ReadRange("the query or its key changed since the last run", stored)
    if stored.storage != table.storage:
        return _ReadRange("something else has rebuilt, restored or rewritten the table", stored)
    # The target is the truth: if its newest rows are gone, this is lower than the stored watermark.
    watermark = _highest_up_to(run.session, table, column, [stored.point])
    span = ColumnRange(column, _lowest(run.session, watermark, column, run.options.lookback)) if watermark else None
    resume = ResumePoint(watermark, stored.pending)
    return _ReadRange("no row of the target is safe to resume from yet", stored, resume, span)


def _checkpoint_of(query: Query) -> Column:
    assert query.checkpoint
    return query.columns[query.checkpoint]


def _sorts_alike(query: Query, table: Table) -> bool:
    column = _checkpoint_of(query)
    return column.name in table.columns and ordering(table.columns[column.name]) == ordering(column)


def check_lookback(column: Column, lookback: timedelta | Decimal | None) -> None:
    if lookback is None or (column.type.is_time if isinstance(lookback, timedelta) else column.type.is_number):
        return
    remedy = "Use a number." if column.type.is_number else "Remove lookback."
    raise IncrementalError(
        f"a lookback of {lookback} cannot be taken from {column.name.label}, which is {column.type}.",
        "Use a time span such as '3 days'." if column.type.is_time else remedy,
    )


def _stored_for(session: Session, table: Table, written: str) -> tuple[_Stored, Column] | None:
    name, last = match(written, table.columns), store.last_success(session, table.relation)
    if name is None or last is None or last.resume is None or "point" not in last.resume:
        return None
    stored, column = _Stored(**last.resume), table.columns[name]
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


def _highest_up_to(session: Session, table: Table, column: Column, limits: list[str | None]) -> Watermark | None:
    """The highest value in the table that is not above all of the limits."""
    values = commas(typed(limit, column) for limit in limits if limit is not None)
    return highest(session, table.relation, column, f"{column.name} <= greatest({values})") if values else None
