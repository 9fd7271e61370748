"""One window of a microbatch model, as a unit of work."""

from __future__ import annotations

from dataclasses import replace

from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.extract import emptying
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.scopes import outside, schedule
from airflow_incremental.engine.scopes.batches import Windows
from airflow_incremental.engine.scopes.key_search import KeySearch
from airflow_incremental.engine.scopes.schedule import Schedule
from airflow_incremental.engine.sources.filters import DEST, RowFilter, typed
from airflow_incremental.engine.table import keys, time_ranges
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Table


class Batch(Windows):
    """The window at one ``position`` in a schedule, in a transaction of its own."""

    is_last = False

    def __init__(self, due: Schedule, position: int, run: Run, decision: Decision, lock: RunLock) -> None:
        if decision.mode == "full_refresh":
            raise IncrementalError("the table or the query changed during the run.", "Run it again.", retryable=True)
        self._due, self._windows = due, [due.windows[position]]
        super().__init__(run, decision, lock, due.windows[position])

    @property
    def needs_whole_table(self) -> bool:
        # Others who share the lock must cut their windows alike, or two could overlap.
        return self.decision.existing is None or not schedule.has_same_grid(self.run)

    def announce(self) -> None:
        """The run has said what its batches do."""

    def _read_changes(self, stage: Stage, table: Table, row_filter: RowFilter) -> KeyList | None:
        unfiltered = self._count_unfiltered(stage, row_filter)
        self._read(stage, row_filter)
        if self.dating != "windowed" and self._keeps_strays(stage, table):
            return None
        if stage.size < unfiltered:
            raise IncrementalError(
                "the query's is_incremental() branch leaves out rows of this window, which a batch would then delete.",
                "Remove that filter: microbatch reads only the windows that are due.",
            )
        emptying.check_staged(stage, self.decision, self.window)
        if not stage.size and self.window != time_ranges.between(self.column, self.batch.start, self.batch.end):
            self.run.log.warn(
                f"The query has no row in the part of the batch {self.batch} that was asked for. To replace a row "
                f"that totals the whole batch, backfill a window that includes that row's {self.column.name.label}."
            )
        if not self.query.key:
            return None
        with self.run.log.step("compare keys"):
            return self._follow_keys(stage, table)

    def _read(self, stage: Stage, row_filter: RowFilter) -> None:
        super()._read(stage, row_filter)
        if self.dating != "windowed" and self._due.within and not self.only_merges:
            stage.size -= self.run.session.execute(f"delete from {stage.rows} where not {self.window.condition()}")

    def _keeps_strays(self, stage: Stage, table: Table) -> bool:
        """Whether the staged rows are just to be merged. If so, leave out those that a later batch has outdone."""
        if not self.query.key:
            return False
        whole, due, (start, end) = self._whole(stage), self._due, self._all_time
        with self.run.log.step("compare keys"):
            # No history tells of those that dbt or a repair has stored.
            due.has_strays = due.has_strays or whole.come_from_others(table, self.batch, start, end)
            if due.has_strays and (reached := due.loaded_until(self.batch)) < self._grid.window_at(due.now).end:
                whole.yield_to(table, replace(self._grid.window_at(reached), end=self._grid.window_at(due.now).end))
        return due.has_strays

    def _follow_keys(self, stage: Stage, table: Table) -> KeyList | None:
        """Stage the newest rows that other windows have of this one's keys, and list the keys that have none."""
        grid, due, (start, end) = self._grid, self._due, self._all_time
        search = KeySearch(stage, grid, self.batch, self.window, self._render)
        # Each has moved, or its later row wins.
        if later := self._stored_later(stage, table):
            search.stage_newest(later, self.batch.start, end)
        if unread := stage.unread_in(table, self.window):
            unread = search.stage_newest(unread, start, end)
        if due.within:
            outside.spare_merged(stage, table, time_ranges.of_backfill(self.column, due.within, grid.zone))
        return unread

    def _count_unfiltered(self, stage: Stage, row_filter: RowFilter) -> int:
        """How many rows a first load would put in the window, if its query is another."""
        rendered = self.run.model.render(incremental=False, window=self.batch)
        return 0 if rendered.sql == self.query.rendered.sql else stage.count(rendered, row_filter, self.column)

    def _stored_later(self, stage: Stage, table: Table) -> KeyList | None:
        """List the staged keys that are stored in a later window."""
        session, query, name = self.run.session, self.query, self.column.name
        end = typed(self.window.before or "", self.column)
        if name in query.key or not session.value(f"select max({name}) >= {end} from {table.relation}"):
            return None
        staged = keys.listed(session, stage.rows, query.named(query.key))
        return stage.list_keys("later", staged.rows_in(table.relation, stage.key, f"{DEST}.{name} >= {end}"))
