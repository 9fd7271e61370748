"""Finding the newest row of some keys in the other windows of a microbatch model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import DEST, SOURCE, ColumnRange, RowFilter
from airflow_incremental.engine.table import keys, time_ranges
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.windows import Grid, Window
from airflow_incremental.postgres.names import temporary

# One table serves every read, since each new one would hold its locks until the commit.
_FOUND = temporary("found")
_FEW_WINDOWS = 8


@dataclass(frozen=True)
class KeySearch:
    """
    Halves time, newest half first, and passes over each span for which the query, rendered once, has none of the keys.

    So a key that is really gone costs a query on either side of the batch, however many windows there are.

    :param read: the range of the ``batch`` that is staged already.
    """

    stage: Stage
    grid: Grid
    batch: Window
    read: ColumnRange
    render: Callable[[Window], Rendered]

    def stage_newest(self, wanted: KeyList, start: datetime, end: datetime) -> KeyList | None:
        """Stage the newest rows that the keys have in these windows, and return the keys that have none."""
        batch, session = self.batch, self.stage.run.session
        if self.read.column.name in self.stage.query.key:
            return wanted
        session.later(Into.temporary(_FOUND).filled_by(f"table {self.stage.rows} limit 0"))
        is_whole = self.read == time_ranges.between(self.read.column, batch.start, batch.end)
        spans = [(batch.end, end), *([] if is_whole else [(batch.start, batch.end)]), (start, batch.start)]
        is_done = any(self._search(wanted, *span) for span in spans if span[0] < span[1])
        session.later(f"drop table {_FOUND}")
        return None if is_done else keys.listed(session, wanted.relation, self.stage.query.named(self.stage.query.key))

    def _search(self, wanted: KeyList, start: datetime, end: datetime) -> bool:
        """Returns whether every key is found."""
        first = self.grid.window_at(start)
        rendered = self.render(replace(first, end=end))
        ignores_batch = rendered.sql == self.stage.query.rendered.sql and not rendered.context["model"].batch_used
        if first.end >= end or ignores_batch:
            return self._take(wanted, self._read(wanted, rendered, start, end))
        if end - start > _FEW_WINDOWS * (self.batch.end - self.batch.start):
            # Only for whether there are rows: a total over all of the span is no window's row.
            rows = wanted.rows_in(_FOUND, "1", self._read(wanted, rendered, start, end))
            if not self.stage.run.session.value(f"select exists ({rows})"):
                return False
        middle = max(first.end, self.grid.window_at(start + (end - start) / 2).start)
        return self._search(wanted, middle, end) or self._search(wanted, start, middle)

    def _read(self, wanted: KeyList, rendered: Rendered, start: datetime, end: datetime) -> str:
        """Read the keys' rows, and return the condition for those of the span."""
        stage, span = self.stage, time_ranges.between(self.read.column, start, end)
        stage.run.session.later(f"truncate {_FOUND}")
        stage.read_into(rendered, RowFilter(key=stage.query.key, listed=wanted.relation), Into(_FOUND))
        return f"{span.condition(f'{DEST}.')} and not {self.read.condition(f'{DEST}.')}"

    def _take(self, wanted: KeyList, condition: str) -> bool:
        stage, session = self.stage, self.stage.run.session
        if not (added := session.execute(f"insert into {stage.rows} {wanted.rows_in(_FOUND, '*', condition)}")):
            return False
        stage.size += added
        for pattern in wanted.null_patterns:
            session.later(f"""
                delete from {wanted.relation} {SOURCE} where {pattern.of(SOURCE)}
                    and exists (select from {_FOUND} {DEST} where {condition} and {pattern.joins(SOURCE, DEST)})""")
        return not session.value(f"select exists (table {wanted.relation})")
