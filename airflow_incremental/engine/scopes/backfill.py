"""A backfill: one window of the table, read again and replaced. The watermark stays where it is."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal, InvalidOperation

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.extract import emptying
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.query import find_column
from airflow_incremental.engine.result import DryRun
from airflow_incremental.engine.scopes import outside, read_range, watermark
from airflow_incremental.engine.scopes.base import Scope, State
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ALL_ROWS, ColumnRange, RowFilter
from airflow_incremental.engine.table import keys, time_ranges
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres import activity
from airflow_incremental.postgres.catalog import Table


class BackfillWindow(Scope):
    _state = State()
    _replaceable = "true"

    @cached_property
    def window(self) -> ColumnRange:
        options, query, asked = self.run.options, self.query, self.run.model.definition.backfill
        written = options.event_time
        name = find_column("event_time", written, query.reader.columns) if written else query.checkpoint
        assert asked and name
        if query.checkpoint:
            read_range.check_lookback(query.columns[query.checkpoint], options.lookback)
        column = query.columns[name]
        if column.type.is_time:
            return time_ranges.of_backfill(column, asked.moments(options.batch_timezone), options.batch_timezone)
        if column.type.is_number:
            try:
                if Decimal(asked.start) >= Decimal(asked.end):
                    raise asked.is_empty()
            except InvalidOperation:
                raise IncrementalError(
                    f"cannot backfill from {asked.start!r} to {asked.end!r}, since {name.label} is a number.",
                    "Give two numbers, or set event_time to a column that holds a time.",
                ) from None
        return ColumnRange(column, asked.start, asked.end)

    def describe(self, found: DryRun) -> None:
        super().describe(found)
        if self.query.checkpoint:
            found.warnings += watermark.index_warnings(self.run, self.query, None)

    def extract(self, into: Into, alteration: Alteration | None) -> ChangeSet:
        return replace(super().extract(into, alteration), replaceable=self._replaceable)

    def state(self, changes: ChangeSet | None) -> State:
        return self._state

    def _render(self) -> Rendered:
        # The incremental branch would filter out the very rows that are to be read again.
        return self.run.model.render(incremental=False)

    def _read_changes(self, stage: Stage, table: Table, row_filter: RowFilter) -> KeyList | None:
        run = self.run
        if self.query.checkpoint:
            with run.log.step("checkpoint"):
                # Afterwards, the new rows could hide that the target's newest ones are gone.
                self._state = watermark.unmoved(run, table)
            run.log.result.checkpoint_before = self._state.checkpoint
        self._read(stage, row_filter)
        emptying.check_staged(stage, self.decision, self.window)
        with run.log.step("compare keys"):
            # A stored key that was not read is gone, unless it has moved out of the window.
            if unread := stage.unread_in(table, self.window):
                stage.reread(unread, [(self.query.rendered, "true")])
            if self.strategy.one_row_per_key:
                outside.spare_merged(stage, table, self.window)
            new = (
                self._keep_up_with_filter(stage)
                if not self.query.checkpoint and self._filters_on_target(stage)
                else None
            )
            if self.query.key and not self.strategy.one_row_per_key:
                self._replaceable = outside.spare_shared(stage, table, self.window, new)
                return stage.unread("gone", f"{stage.live_keys(table)} and {self.window.condition()}")
            return stage.unread("gone", f"table {unread.relation}") if unread else None

    def _filters_on_target(self, stage: Stage) -> bool:
        """Whether an incremental run would look at the table's rows."""
        run = self.run
        if run.model.asks_about_this or not run.model.names & {"this", "is_incremental"}:
            return run.model.asks_about_this
        # Whatever that branch does is not for a backfill to keep.
        with run.session.savepoint(keep=False):
            scans, rendered = activity.scans(run.session, run.target), run.model.render(incremental=True)
            if run.is_read_by(rendered):
                return True
            if not run.model.source_conn_id:
                # What a function reads shows only when it runs.
                with stage.open(rendered) as reader:
                    run.session.execute(f"select count(*) from {reader.peek(ALL_ROWS)} model")
            return activity.scans(run.session, run.target) > scans

    def _keep_up_with_filter(self, stage: Stage) -> KeyList | None:
        """
        Also stage the new rows outside the window, if one inside it would make the query's own filter skip them.

        A filter such as ``> max(id)`` takes the table's rows for its checkpoint. With 1 and 2 stored, a backfill that
        brought only 4 would hide 3 from every later run. Returns the keys of all the new rows, if they are loaded.
        """
        new, key = stage.read_aside(self.run.model.render(incremental=True), ALL_ROWS), self.query.named(self.query.key)
        if key:
            is_staged = f"ctid in ({keys.listed(self.run.session, stage.rows, key).rows_in(new, 'ctid')})"
        else:
            is_staged = f"({self.window.condition()} is true)"
        jumps = f"exists (select from {new} where {is_staged})"
        others = f"select ctid from {new} except select ctid from {new} where {is_staged}"
        loaded = stage.list_keys("new", f"select {stage.key} from {new} where {jumps}") if key else None
        if added := stage.add(new, f"select * from {new} where {jumps} and ctid in ({others})"):
            self.run.log.say(f"Also loading {added:,} new rows outside the window, which the query's filter would skip")
        return loaded
