"""``checkpoint_column``: the rows from the last run's watermark on. ``sources.watermarks`` says why none is missed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, replace
from datetime import date, timedelta

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.extract import index_advice
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import DryRun
from airflow_incremental.engine.scopes import late_rows, margin, read_range, witness
from airflow_incremental.engine.scopes.base import Scope, State
from airflow_incremental.engine.scopes.comparison import Comparison
from airflow_incremental.engine.scopes.read_range import ReadRange, Stored, check_lookback, highest_up_to
from airflow_incremental.engine.scopes.witness import Witness
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ALL_ROWS, ColumnRange, RowFilter, typed
from airflow_incremental.engine.sources.watermarks import Candidate, Watermark, highest, ordering
from airflow_incremental.engine.table import schema_diff
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.engine.upstream import Upstream, after_some_rows, kept_warnings
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres import activity, catalog
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.session import Session


class SinceWatermark(Scope):
    def __init__(self, run: Run, decision: Decision, lock: RunLock) -> None:
        super().__init__(run, decision, lock)
        table = decision.kept_table
        self._candidate: Candidate | None = None
        self._witnessed: list[Column] = []
        # A lookback of zero says that no row is ever late.
        self._has_margin = run.options.lookback not in (0, timedelta(0)) and not lock.is_for_columns
        self._range = (
            read_range.find(run, table) if table and decision.is_incremental else ReadRange("this is a full load")
        )

    @cached_property
    def query(self) -> Query:
        query, narrow = self._describe(), self._range
        check_lookback(_checkpoint_of(query), self.run.options.lookback)
        with self.run.log.step("checkpoint"):
            self._upstream = Upstream(query, self.decision, narrow.stored.upstream if narrow.stored else None)
            self._range = self._widen(query).with_writes(self.run, self._upstream, _checkpoint_of(query))
            if self._has_margin:
                self._witnessed = witness.columns_to_cover(query, _checkpoint_of(query), self._range.margin.witness)
        if self.decision.is_incremental:
            self.decision = replace(self.decision, reason=self._range.explained(self.decision.reason))
        if self._range.span == narrow.span or "checkpoint" not in self.run.model.names:
            return query
        query.reader.close()
        return self._describe()

    @property
    def span(self) -> ColumnRange | None:
        return self._range.span

    @property
    def corrects(self) -> bool:
        """Whether it reads rows again that our runs have rewritten in the query's tables."""
        return bool(self._range.why_back)

    @property
    def always_loaded(self) -> Collection[Name]:
        return [Name(name) for name in self._range.stored.always_loaded] if self._range.stored else ()

    def describe(self, found: DryRun) -> None:
        super().describe(found)
        if watermark := self._range.resume.watermark:
            found.checkpoint = watermark.text
        if self.span:
            found.reads = f"{self.span.column.name.label} >= {self.span.lowest}, and NULLs"
        else:
            found.reads = f"{found.reads}, because {self._range.why_all}"
        found.warnings += [*self._warnings, *index_warnings(self.run, self.query, self.span)]

    def extract(self, into: Into, alteration: Alteration | None) -> ChangeSet:
        query = self.query
        with self.run.log.step("checkpoint"):
            self._candidate = self._candidate or self._fix_candidate(query, self.row_filter)
        changes = super().extract(into, alteration)
        if not self._range.why_back:
            return replace(changes, read_before=self._range.usual_start)
        own = None if query.key else self._upstream.own_columns()
        # What a run wrote to the rows' own table may be a new row or a corrected one, so it cannot be passed over.
        is_only_joined = own and not any(each.is_traced for each in self._upstream.affected)
        read_before = self._range.usual_start if is_only_joined else None
        return replace(changes, read_before=read_before, corrects=self.corrects, own_columns=own)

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

    @property
    def _warnings(self) -> list[str]:
        affected = self._upstream.affected if self.span else []
        return [*self._upstream.warnings, *kept_warnings([each.lowest for each in affected if each.is_short])]

    def _widen(self, query: Query) -> ReadRange:
        """The range to read, given what only the described query can tell."""
        found, table = self._range, self.decision.kept_table
        if table and found.span and not _sorts_alike(query, table):
            return found.all_rows("the checkpoint column sorts differently in the table and in the query")
        if found.span and (edit := self._upstream.edit):
            return found.all_rows(edit)
        if table and found.span and query.key and self._replaces_a_column(query, table):
            return found.all_rows("a column is dropped and another added, so one may have been renamed")
        if not (table and found.span and self._has_margin):
            return found
        usual = ALL_ROWS if query.rendered.filters_itself else RowFilter(found.span)

        def source_top() -> str | None:
            # A query that may be slow is asked for this only once.
            self._candidate = self._fix_candidate(query, usual)
            return self._candidate.limit

        comparison = Comparison(self.run, query, table, found.span.column, self.strategy.one_row_per_key)
        wider = late_rows.widened(comparison, found, source_top, is_refilled=self._upstream.is_refilled)
        if wider.resume != found.resume:
            self._candidate = None
        return wider

    def _replaces_a_column(self, query: Query, table: Table) -> bool:
        changes = schema_diff.compare(
            table.columns, query.columns, self.run.options.schema_policy, query.stamp, query.provided
        )
        return {"add", "drop"} <= {change.action for change in changes}

    def _fix_candidate(self, query: Query, row_filter: RowFilter) -> Candidate:
        return query.reader.candidate_watermark(self.lock, row_filter, _checkpoint_of(query), self._range.resume)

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
        for warning in self._warnings:
            run.log.warn(warning)
        run.log.result.checkpoint_before = watermark.value if watermark else None
        reads = f"everything, because {self._range.why_all}"
        if span:
            reads = f"{span.column.name.label} >= {typed(span.lowest, span.column)}, and NULLs"
        run.log.say(f"Checkpoint before: {watermark.value if watermark else 'none'}; reading {reads}")

    def _advance(self, table: Table, rows_read: object) -> State:
        """Work out the next watermark, for the table as it now is."""
        run, last, candidate = self.run, self._range.resume, self._candidate
        assert candidate
        column = table.columns[_checkpoint_of(self.query).name]
        candidates = [(value, activity.still_open(awaited, candidate.open_now)) for value, awaited in last.pending]
        behind = self._range.margin
        if candidate.limit and (top := self._highest_read(table, rows_read, column, candidate.limit)):
            candidates.append((top.text, candidate.awaited))
            if self._witnessed:
                behind = replace(behind, witness=Witness.of(run.session, rows_read, column, top.text, self._witnessed))
        safe = [last.watermark and last.watermark.text, *(value for value, awaited in candidates if not awaited)]
        watermark = highest_up_to(run.session, table, column, safe)
        latest_by_awaited = {awaited: value for value, awaited in candidates if awaited}
        if latest_by_awaited:
            run.log.say("The checkpoint is held back by open transactions, so the next run reads some rows again")
        pending = [(value, sorted(awaited)) for awaited, value in latest_by_awaited.items()]
        value, text = watermark or (None, None)
        loaded = [name.text for name in self._still_always_loaded(table)]
        before = last.watermark.text if last.watermark else None
        began = self.lock.clock - run.source.age
        passed = behind.after_run(run.session, table, column, began, before, text).to_json()
        stored = Stored(
            column.name.text, ordering(column), run.model.fingerprint, table.storage, loaded, text, pending, passed
        )
        return State(asdict(replace(stored, upstream=self._upstream.state)), value)

    def _highest_read(self, table: Table, rows_read: object, column: Column, limit: str) -> Watermark | None:
        """The highest value that was read, passing over rows that are dated in the future."""
        session, last = self.run.session, self._range.resume.watermark
        # For times the limit is the clock.
        top = highest(session, rows_read, column, f"{column.name} <= {limit}")
        now = top and margin.epoch_now(session, table, column, self.lock.clock, last and last.value, top.value)
        return highest(session, rows_read, column, f"{column.name} <= {now}") if now else top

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
    found = read_range.stored_for(session, table, written)
    if found is None or found[0].storage != table.storage:
        return None
    return highest_up_to(session, table, found[1], [found[0].point])


def unmoved(run: Run, table: Table) -> State:
    """The state as it stands, for a run that leaves the watermark alone. Ask before the rows change."""
    found = read_range.find(run, table)
    if found.stored is None or found.resume.watermark is None:
        return State()
    value, text = found.resume.watermark
    return State(
        asdict(replace(found.stored, point=text, pending=[], upstream=after_some_rows(found.stored.upstream))), value
    )


def index_warnings(run: Run, query: Query, span: ColumnRange | None) -> list[str]:
    """Say what keeps the filter from using an index. Without a range, one like that of later runs is tried."""
    column = _checkpoint_of(query)
    if span is None and "checkpoint" not in run.model.names and (column.type.is_time or column.type.is_number):
        # The number is unlike any that the query itself is likely to compare with.
        span = ColumnRange(column, date.today().isoformat() if column.type.is_time else "32123")
    return index_advice.warnings(query, span, "{{ checkpoint }}") if span else []


def _checkpoint_of(query: Query) -> Column:
    assert query.checkpoint
    return query.columns[query.checkpoint]


def _sorts_alike(query: Query, table: Table) -> bool:
    column = _checkpoint_of(query)
    return column.name in table.columns and ordering(table.columns[column.name]) == ordering(column)
