"""Microbatch: windows of the event time, each of which replaces its rows in the table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.extract import emptying, index_advice
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.result import Batches, Counts, DryRun
from airflow_incremental.engine.scopes import local_times, missing_times, rewritten, schedule
from airflow_incremental.engine.scopes.base import NoRows, Scope, State
from airflow_incremental.engine.scopes.missed_rows import MissedRows
from airflow_incremental.engine.scopes.schedule import Schedule
from airflow_incremental.engine.scopes.strays import WholeBatches
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ColumnRange, RowFilter
from airflow_incremental.engine.table import time_ranges
from airflow_incremental.engine.upstream import Upstream, kept_warnings, notes
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import temporary
from airflow_incremental.sql import batch_limits, batch_times

# A plan reads this many of the newest batches, to see whether the run would fail on strays.
_FORESEEN = 10


class Windows(Scope):
    """Some of a schedule's windows, one after the other, read into one stage."""

    _due: Schedule
    _windows: Sequence[Window]
    batch: Window

    def __init__(self, run: Run, decision: Decision, lock: RunLock, first: Window) -> None:
        super().__init__(run, decision, lock)
        # In any other zone, the days of a query's own casts would straddle the windows.
        self.zone, self.event_time, self.batch = run.options.batch_timezone, run.options.event_time, first
        self._grid = schedule.grid_of(run.options)

    @property
    def column(self) -> Column:
        assert self.query.ordered_by
        return self.query.columns[self.query.ordered_by]

    @cached_property
    def window(self) -> ColumnRange:
        return self._range_of(replace(self._windows[0], end=self._windows[-1].end))

    @cached_property
    def dating(self) -> batch_times.Dating:
        rendered, batch = self.query.rendered, self.batch
        judge = partial(
            batch_times.dating, column=self.column.name.text, unit=self._grid.unit, find=self._due.inputs.named
        )
        by_inputs = judge(rendered.sql)
        if not rendered.context["model"].batch_used:
            return by_inputs
        if (found := judge(rendered.sql, printed=(batch.start, batch.end))) == by_inputs:
            return found
        # A fixed date in the query, often that of `begin`, looks like a bound in one batch.
        other = self._grid.after(batch)
        return found if judge(self._render(other).sql, printed=(other.start, other.end)) == found else by_inputs

    @property
    def only_merges(self) -> bool:
        """Whether windows hold rows of other batches, so that none can be replaced."""
        return self._due.has_strays and self.dating != "windowed"

    @property
    def _all_time(self) -> time_ranges.Span:
        """From where to where a batch may have rows."""
        grid, due = self._grid, self._due
        end = max(due.windows[-1].end, *(grid.window_at(moment).end for moment in (due.now, due.highest or due.now)))
        return min(schedule.first_window(self.run.options).start, self.batch.start), end

    def state(self, changes: ChangeSet | None) -> State:
        resume, highest = self._due.state(self.run, self.column, set(self._windows))
        return State(resume, self._as_checkpoint(highest))

    def _as_checkpoint(self, highest: datetime | None) -> date | None:
        """A day stays a day. As an instant, its midnight would be shown as another day further west."""
        return highest.date() if highest and self.column.type.family == "date" else highest

    def _render(self, window: Window | None = None) -> Rendered:
        return self.run.model.render(incremental=self.decision.is_incremental, window=window or self.batch)

    def _read(self, stage: Stage, row_filter: RowFilter) -> None:
        if self.dating != "windowed":
            self._due.has_strays |= self._whole(stage).read(self._windows)
            self.query.reader.close()
            return
        missed = self._missed_rows(stage)
        # A query that does not mention its batch can give them all in one read.
        if all(self._render(other).sql == self.query.rendered.sql for other in self._windows[1:]):
            stage.read(row_filter)
        else:
            stage.read(RowFilter(self._range_of(self._windows[0])), self._further())
        if missed:
            missed.check()

    def _missed_rows(self, stage: Stage) -> MissedRows | None:
        rendered, grid, printed = self.query.rendered, self._grid, (self.batch.start, self.batch.end)
        if not rendered.context["model"].batch_used:
            return None
        find = self._due.inputs.named
        if not (widening := batch_limits.widening(rendered.sql, self.column.name.text, grid.unit, find, printed)):
            return None
        start, end = self._all_time
        outermost = grid.window_at(start), grid.window_at(end - timedelta.resolution)
        windows = {window: self._range_of(window) for window in self._windows}
        return MissedRows(stage, self.column, self._render, windows, widening, outermost)

    def _whole(self, stage: Stage) -> WholeBatches:
        return WholeBatches(stage, self.column, self.dating, self._render)

    def _further(self) -> Iterator[tuple[Rendered, RowFilter]]:
        for number, window in enumerate(self._windows[1:], start=2):
            self.run.log.say(f"Reading batch {number:,} of {len(self._windows):,} ({window})")
            yield self._render(window), RowFilter(self._range_of(window))

    def _range_of(self, window: Window) -> ColumnRange:
        # A backfill cuts the rows and not the batch, so that a total over the batch is whole.
        return time_ranges.of_windows(self.column, self._grid, window, self._due.within)


class DueBatches(Windows):
    """
    All the windows that are due. They are left to later units, one each, and the first only stands in for them.

    A rebuild takes them all at once, so that readers see the old rows or the new.
    """

    def __init__(self, run: Run, decision: Decision, lock: RunLock) -> None:
        self._by_clock = schedule.due(run, decision, lock.clock - run.source.age)
        super().__init__(run, decision, lock, self._by_clock.windows[0])

    @cached_property
    def later(self) -> Schedule | None:  # type: ignore[override]
        return None if self.needs_whole_table else self._due

    @property
    def needs_whole_table(self) -> bool:
        return self.decision.mode == "full_refresh"

    def describe(self, found: DryRun) -> None:
        super().describe(found)
        (start, end), count = self._due.span, self._due.in_words(self.run.options)
        found.reads = f"{self.column.name.label} from {start} up to {end}, in {count}"
        found.reason = self._reason
        found.warnings += filter(None, [self._due.left_out, *self._warnings])
        found.warnings += index_advice.warnings(self.query, self.window, "model.batch")
        if self.only_merges:
            found.also.append("rows that a batch dates outside its window are merged too, and none is deleted")

    def foresee_emptying(self) -> None:
        def gives_rows(*windows: Window) -> bool:
            is_cut = self.dating == "windowed"
            reads = ((self._render(window), self._range_of(window) if is_cut else None) for window in windows)
            return any(emptying.source_has_rows(self.run, self.query, *read, self.zone) for read in reads)

        if self.dating != "windowed" and not self.query.key:
            stage = Stage(self.run, self.query, Into.temporary(temporary("foreseen")), self.lock.clock, self.zone)
            self._whole(stage).read(self._due.windows[-_FORESEEN:])
        if self.decision.mode == "full_refresh":
            emptying.check(self.run, self.decision, self.query, None, partial(gives_rows, *reversed(self._windows)))
        elif self.decision.mode == "backfill" and not self.only_merges:
            for window in self._due.windows:
                emptying.check(self.run, self.decision, self.query, self._range_of(window), partial(gives_rows, window))

    def announce(self) -> None:
        log, (start, end), size = self.run.log, self._due.span, self._grid.unit
        log.batches = Batches(
            len(self._due.windows), size, start.isoformat(), end.isoformat(), self.batch.start.isoformat()
        )
        if self.later is None:
            return super().announce()
        log.mode(self.decision.mode, self._reason)
        for warning in self._warnings:
            log.warn(warning)
        log.result.checkpoint_before = self._as_checkpoint(self.later.highest)
        log.say(f"Strategy: microbatch, {self.later.in_words(self.run.options)} from {start} to {end}")
        if self.later.left_out:
            log.warn(self.later.left_out)
        return log.compiled(self.query.rendered.sql)

    @cached_property
    def _due(self) -> Schedule:  # type: ignore[override]
        time_ranges.check_time(self.column)
        missing_times.refuse(self, self.column)
        look = local_times.Look(self.run, self.column, self.decision.kept_table, self._render)
        due = self._by_clock.with_local_times(self.run, self.column, look)
        again = sorted({*due.windows, *self._rewritten.windows}, key=lambda window: window.start)
        return replace(due, windows=again, upstream_now=self._upstream.state, inputs=self._upstream.found)

    @cached_property
    def _upstream(self) -> Upstream:
        return Upstream(self.query, self.decision, self._by_clock.upstream, self._grid.unit)

    @cached_property
    def _rewritten(self) -> rewritten.Rewritten:
        """The settled windows that are due again, and why."""
        reach, settled = self._by_clock.reach, self._by_clock.settled
        # With strays, the time of a row that was written does not tell its batch.
        if self._by_clock.has_strays or not (reach and reach[0] < (end := min(reach[1], settled[1]))):
            return rewritten.Rewritten()
        return rewritten.windows(self.run, self._upstream, self.column, self._grid, (reach[0], end), self._count_rows)

    def _count_rows(self, window: Window) -> int:
        within = RowFilter(time_ranges.of_windows(self.column, self._grid, window))
        with closing(self.run.source.open_another(self._render(window), self.zone)) as reader:
            return reader.examine(within, lambda session, rows: session.value(f"select count(*) from {rows} r")) or 0

    @property
    def _warnings(self) -> list[str]:
        kept = sorted(window.start for window in self._rewritten.kept.difference(self._due.windows))
        return [*self._upstream.warnings, *kept_warnings(kept)]

    @property
    def _reason(self) -> str:
        reason, cause = self.decision.reason, self._rewritten.reason
        return f"{reason}; older windows are loaded again, because {cause}" if cause else reason

    @cached_property
    def _windows(self) -> Sequence[Window]:  # type: ignore[override]
        return [self.batch] if self.later else self._due.windows


class AfterBatches(NoRows):
    """The end of a run whose batches are all committed."""

    def __init__(self, batches: Scope, run: Run, lock: RunLock) -> None:
        super().__init__(run, batches.decision, lock)
        self._batches = batches

    def announce(self) -> None:
        """The run has said what its batches do."""

    def state(self, changes: ChangeSet | None) -> State:
        return self._batches.state(None)

    def note(self, changes: ChangeSet | None, counts: Counts) -> str | None:
        return notes.of_batches(self.run)
