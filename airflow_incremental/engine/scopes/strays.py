"""
Strays: the rows that a batch brings from its filtered inputs, and that are dated outside its window.

An order of March 1 that is loaded on March 3 is one. No other batch gives it, so it is merged by its key, as in dbt.
A window then holds rows of many batches, and can no longer be replaced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.scopes import missing_times
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ALL_ROWS, DEST, ColumnRange, RowFilter
from airflow_incremental.engine.table import keys, time_ranges
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas, temporary
from airflow_incremental.sql.batch_times import Dating

_GIVEN, _IDLE = temporary("given"), temporary("idle")
_START, _END = Name("_incremental_start"), Name("_incremental_end")


@dataclass(frozen=True)
class WholeBatches:
    """Reads batches with no filter on their output, whose event time is ``column``."""

    stage: Stage
    column: Column
    dating: Dating
    render: Callable[[Window], Rendered]

    def read(self, windows: Sequence[Window]) -> bool:
        """Make the stage, in which a key has the rows of its last batch. Returns whether there were strays."""
        stage, session, name = self.stage, self.stage.run.session, self.column.name
        is_stray = f"({name} >= {_START} and {name} < {_END}) is not true"
        count = f"select count(*), count(*) - count({name}), min({name})::text from {_GIVEN} where {is_stray}"
        with stage.run.log.step("read"):
            self._copy(windows, self.render, _GIVEN)
            strays, undated, earliest = session.row(count)
            if undated or (strays and self.dating in ("mixed", "overlapping")):
                self._drop_idle(windows, is_stray)
                strays, undated, earliest = session.row(count)
            if undated:
                raise missing_times.error(self.column, undated)
            if strays and not stage.query.key:
                raise self._no_key(strays, earliest)
            rows = str(_GIVEN)
            if stage.query.key and len(windows) > 1:
                age = f"rank() over (partition by {stage.key} order by {_START} desc) as _incremental_age"
                rows = f"(select *, {age} from {_GIVEN}) ranked where _incremental_age = 1"
            stage.size = session.execute(stage.into.filled_by(f"select {commas(stage.query.columns)} from {rows}"))
            session.later(f"drop table {_GIVEN}")
        planner.begin_bulk_work(session)
        return bool(strays)

    def come_from_others(self, table: Table, batch: Window, start: datetime, end: datetime) -> bool:
        """Whether another batch of the span gives one of the rows that the table has in the window of this one."""
        stage, window = self.stage, time_ranges.between(self.column, batch.start, batch.end)
        if not (unread := stage.unread("unexplained", f"{stage.live_keys(table)} and {window.condition()}")):
            return False
        others = {
            "after": replace(batch, start=batch.end, end=end),
            "before": replace(batch, start=start, end=batch.start),
        }
        return any(self._brought(name, unread, span, window) for name, span in others.items() if span.start < span.end)

    def yield_to(self, table: Table, later: Window) -> None:
        """Take out of the stage the stored keys that a batch of a later span gives too, since the last batch wins."""
        stage, session = self.stage, self.stage.run.session
        staged = keys.listed(session, stage.rows, stage.query.named(stage.query.key))
        stored = stage.list_keys("stored", staged.rows_in(table.relation, stage.key)) if stage.size else None
        if stored and (outdone := self._brought("outdone", stored, later)):
            ctids = outdone.rows_in(stage.rows, "ctid")
            stage.size -= session.execute(f"delete from {stage.rows} where ctid in ({ctids})")

    def _brought(self, name: str, wanted: KeyList, span: Window, within: ColumnRange | None = None) -> KeyList | None:
        """List those of the keys that one rendering for the span gives from its inputs."""
        stage, condition = self.stage, within.condition(f"{DEST}.") if within else "true"

        def given(label: str, window: Window) -> str:
            into = Into.temporary(temporary(f"{name}_{label}"))
            stage.read_into(self.render(window), RowFilter(key=stage.query.key, listed=wanted.relation), into)
            return f"({wanted.rows_in(into.relation, stage.key, condition)})"

        idle = f" except {given('idle', replace(span, end=span.start))}" if self.dating == "mixed" else ""
        return stage.list_keys(name, given("rows", span) + idle)

    def _copy(self, windows: Sequence[Window], render: Callable[[Window], Rendered], table: Relation) -> None:
        start, end = (Column(name, self.column.type) for name in (_START, _END))
        for number, window in enumerate(windows, start=1):
            if number > 1:
                self.stage.run.log.say(f"Reading batch {number:,} of {len(windows):,} ({window})")
            into = Into(table) if number > 1 else Into.temporary(table)
            self.stage.read_into(render(window), ALL_ROWS, into, [(start, str(window.start)), (end, str(window.end))])

    def _drop_idle(self, windows: Sequence[Window], is_stray: str) -> None:
        """
        Drop the rows outside that a batch of no length gives too, since another batch has them.

        Those are a spine's, or those at the very end that a BETWEEN shares with the next batch.
        """
        query, session, overlaps = self.stage.query, self.stage.run.session, self.dating == "overlapping"

        def render_idle(window: Window) -> Rendered:
            moment = window.end if overlaps else window.start
            return self.render(replace(window, start=moment, end=moment))

        self._copy(windows, render_idle, _IDLE)
        # A running total at the end of a batch is another than over that moment alone.
        identity = query.key or (() if overlaps else query.columns)
        row = f"row({commas([_START, self.column.name, *identity])})::text"
        session.execute(f"""
            delete from {_GIVEN} where {is_stray} and {row} in (select {row} from {_IDLE});
            drop table {_IDLE}""")

    def _no_key(self, count: int, earliest: str) -> IncrementalError:
        name = self.column.name.label
        return IncrementalError(
            f"{name} lies outside the batch in {count:,} of the rows that come from its filtered inputs, so no batch "
            "would load them.",
            "Set unique_key, so that they are merged. Or set event_time to the column by which the input is filtered, "
            "or read the input whole: as in ref('orders').render(), or without the filter on model.batch.",
            sample=f"{name}={earliest}",
        )
