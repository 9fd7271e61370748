"""
Rows that a query's own filter on ``model.batch`` keeps from the batch that they are dated in, and so from all batches.

Only the limits on the event time's own table are widened to count them. Any other use of the batch, such as a join
to the rates of its day, must stay as it is, or the query would give other rows.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.sources.filters import ColumnRange, RowFilter
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.sql import batch_filters


class MissedRows:
    """
    Counts what some windows should hold. Make it before they are read, and ``check`` it afterwards.

    :param limits: as from ``batch_times.doubtful_limits``.
    :param outer: a window before all rows, and one after them.
    """

    def __init__(
        self,
        stage: Stage,
        column: Column,
        render: Callable[[Window], Rendered],
        windows: Mapping[Window, ColumnRange],
        limits: Mapping[int, str],
        outer: tuple[Window, Window],
    ) -> None:
        self._stage, self._column, self._render, self._windows, self._limits = stage, column, render, windows, limits
        self._early, self._late = (render(each).sql for each in outer)
        self._expected = self._count()

    def check(self) -> None:
        size, name = self._stage.size, self._column.name.label
        # Counted again, since the source may just have lost rows.
        if size < self._expected and (missed := min(self._expected, self._count()) - size) > 0:
            raise IncrementalError(
                f"the query's filter on model.batch keeps {missed:,} of its rows from the batch that their {name} "
                "lies in, so no batch would load them.",
                f"Filter on just the batch: >= its start and < its end. If that is by another column than {name}, "
                "set unique_key too.",
            )

    def _count(self) -> int:
        found = 0
        for window, times in self._windows.items():
            rendered = self._render(window)
            sql = batch_filters.widened(rendered.sql, self._limits, self._early, self._late)
            if sql != rendered.sql:
                found += self._stage.count(replace(rendered, sql=sql), RowFilter(times), self._column)
        return found
