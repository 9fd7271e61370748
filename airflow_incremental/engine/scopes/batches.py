"""Microbatch: windows of the event time, each of which replaces its rows in the table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.extract import index_advice
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.result import DryRun
from airflow_incremental.engine.scopes import schedule
from airflow_incremental.engine.scopes.base import NoRows, Scope, State
from airflow_incremental.engine.scopes.schedule import Schedule
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import DEST, ColumnRange, RowFilter, typed
from airflow_incremental.engine.table import keys, time_ranges
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.windows import MAX_WINDOWS, Window
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import temporary

# How far a key that has left its window is followed, at up to a query each. Beyond, it is deleted and later inserted.
_WINDOWS_AHEAD = 10


class _Windows(Scope):
    """Some of a schedule's windows, one after the other, read into one stage."""

    def __init__(self, run: Run, decision: Decision, lock: RunLock, due: Schedule, windows: Sequence[Window]) -> None:
        super().__init__(run, decision, lock)
        self._due, self._windows = due, windows
        # In any other zone, the days of a query's own casts would straddle the windows.
        self.zone, self.event_time, self.batch = run.options.batch_timezone, run.options.event_time, windows[0]

    @property
    def column(self) -> Column:
        assert self.query.ordered_by
        return self.query.columns[self.query.ordered_by]

    @cached_property
    def window(self) -> ColumnRange:
        return time_ranges.between(self.column, self._windows[0].start, self._windows[-1].end)

    def state(self, changes: ChangeSet | None) -> State:
        return State(*self._due.state(self.run, self.column, set(self._windows)))

    def _render(self, window: Window | None = None) -> Rendered:
        return self.run.model.render(incremental=self.decision.is_incremental, window=window or self.batch)

    def _read(self, stage: Stage, row_filter: RowFilter) -> None:
        # A query that does not mention its batch can give them all in one read.
        if all(self._render(other).sql == self.query.rendered.sql for other in self._windows[1:]):
            stage.read(row_filter)
        else:
            stage.read(RowFilter(self._range_of(self._windows[0])), self._further())

    def _further(self) -> Iterator[tuple[Rendered, RowFilter]]:
        for number, window in enumerate(self._windows[1:], start=2):
            self.run.log.say(f"Reading batch {number:,} of {len(self._windows):,} ({window})")
            yield self._render(window), RowFilter(self._range_of(window))

    def _range_of(self, window: Window) -> ColumnRange:
        return time_ranges.between(self.column, window.start, window.end)


class DueBatches(_Windows):
    """
    All the windows that are due. They are left to later units, one each, and the first only stands in for them.

    A rebuild takes them all at once, so that readers see the old rows or the new.
    """

    def __init__(self, run: Run, decision: Decision, lock: RunLock) -> None:
        due = schedule.due(run, decision, lock.clock - run.source.age)
        self.later = None if decision.mode == "full_refresh" else due
        super().__init__(run, decision, lock, due, due.windows[:1] if self.later else due.windows)

    @property
    def needs_whole_table(self) -> bool:
        return self.later is None

    def describe(self, found: DryRun) -> None:
        super().describe(found)
        first, last, count = self._due.windows[0], self._due.windows[-1], self._due.in_words(self.run.options)
        found.reads = f"{self.column.name.label} from {first.start} up to {last.end}, in {count}"
        found.warnings += index_advice.warnings(self.query, self.window, "model.batch")

    def announce(self) -> None:
        if self.later is None:
            return super().announce()
        log, windows = self.run.log, self.later.windows
        log.mode(self.decision.mode, self.decision.reason)
        log.result.checkpoint_before = self.later.highest
        count = self.later.in_words(self.run.options)
        log.say(f"Strategy: microbatch, {count} from {windows[0].start} to {windows[-1].end}")
        return log.compiled(self.query.rendered.sql)


class Batch(_Windows):
    """The window at one ``position`` in a schedule, in a transaction of its own."""

    is_last = False

    def __init__(self, due: Schedule, position: int, run: Run, decision: Decision, lock: RunLock) -> None:
        if decision.mode == "full_refresh":
            raise IncrementalError("the table or the query changed during the run.", "Run it again.", retryable=True)
        super().__init__(run, decision, lock, due, [due.windows[position]])
        self._upcoming = due.windows[position + 1 : position + 1 + _WINDOWS_AHEAD]

    @property
    def needs_whole_table(self) -> bool:
        # Others who share the lock must cut their windows alike, or two could overlap.
        return self.decision.existing is None or not schedule.has_same_grid(self.run)

    def announce(self) -> None:
        """The run has said what its batches do."""

    def _read_changes(self, stage: Stage, table: Table, row_filter: RowFilter) -> KeyList | None:
        unfiltered = self._count_unfiltered(stage, row_filter)
        self._read(stage, row_filter)
        if stage.size < unfiltered:
            raise IncrementalError(
                "the query's is_incremental() branch leaves out rows of this window, which a batch would then delete.",
                "Remove that filter: microbatch reads only the windows that are due.",
            )
        if not self.query.key:
            return None
        with self.run.log.step("compare keys"):
            self._reread_later_versions(stage, table)
            unread = stage.unread_in(table, self.window)
            if not (unread and self._upcoming):
                return unread
            stage.reread(unread, self._origins(self._upcoming))
            return stage.unread("gone", f"table {unread.relation}")

    def _count_unfiltered(self, stage: Stage, row_filter: RowFilter) -> int:
        """How many rows a first load would put in the window, if its query is another."""
        rendered = self.run.model.render(incremental=False, window=self.batch)
        if rendered.sql == self.query.rendered.sql:
            return 0
        with stage.open(rendered) as reader:
            return reader.copy(row_filter, [self.column], {}, Into.temporary(temporary("unfiltered")))

    def _reread_later_versions(self, stage: Stage, table: Table) -> None:
        """Look again for staged keys that are stored in a later window: each has moved, or its later row wins."""
        session, query, name, later = self.run.session, self.query, self.column.name, temporary("later")
        end = typed(self.window.before or "", self.column)
        if not session.value(f"select max({name}) >= {end} from {table.relation}"):
            return
        outputs, key = stage.key if name in query.key else f"{stage.key}, {name}", query.named(query.key)
        stored = keys.listed(session, stage.rows, key).rows_in(table.relation, outputs, f"{DEST}.{name} >= {end}")
        if session.execute(Into.temporary(later).filled_by(stored)):
            windows, _ = time_ranges.occupied(
                session, later, self.column, schedule.grid_of(self.run.options), MAX_WINDOWS
            )
            stage.reread(keys.listed(session, later, key), self._origins(windows))

    def _origins(self, windows: Sequence[Window]) -> list[tuple[Rendered, str]]:
        """Where to find the rows of other batches. Those that render alike are read together."""
        alike: dict[str, tuple[Rendered, list[str]]] = {}
        for window in windows:
            rendered = self._render(window)
            alike.setdefault(rendered.sql, (rendered, []))[1].append(self._range_of(window).condition())
        return [(rendered, f"({' or '.join(conditions)})") for rendered, conditions in alike.values()]


class AfterBatches(NoRows):
    """The end of a run whose batches are all committed."""

    def __init__(self, batches: Scope, run: Run, lock: RunLock) -> None:
        super().__init__(run, batches.decision, lock)
        self._batches = batches

    def announce(self) -> None:
        """The run has said what its batches do."""

    def state(self, changes: ChangeSet | None) -> State:
        return self._batches.state(None)
