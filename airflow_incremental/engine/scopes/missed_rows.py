"""Rows that a query's own filter on ``model.batch`` keeps from the batch that they are dated in, and so from all."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.sources.filters import ColumnRange, RowFilter
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.sql import lexer
from airflow_incremental.sql.batch_limits import Widening


class MissedRows:
    """
    Counts what some windows should hold. Make it before they are read, and ``check`` it afterwards.

    :param outermost: the model's first batch and its last.
    """

    def __init__(
        self,
        stage: Stage,
        column: Column,
        render: Callable[[Window], Rendered],
        windows: Mapping[Window, ColumnRange],
        widening: Widening,
        outermost: tuple[Window, Window],
    ) -> None:
        self._stage, self._column, self._render, self._windows = stage, column, render, windows
        self._widening, self._outermost = widening, outermost
        self._expected = self._count_if_possible()

    def check(self) -> None:
        size, name = self._stage.size, self._column.name.label
        # Counted again, since the source may just have lost rows.
        if size < self._expected and (missed := min(self._expected, self._count()) - size) > 0:
            raise IncrementalError(
                f"the query's filter on model.batch keeps {missed:,} of its rows from the batch that their {name} "
                "lies in, so no batch would load them.",
                f"Filter on just the batch: >= its start and < its end. If that is by another column than {name}, "
                "set unique_key too. For the days of another zone, set batch_timezone.",
            )

    def _count_if_possible(self) -> int:
        """The count renders and reads beyond the due batches, where a table may be gone or a value may be bad."""
        run = self._stage.run
        try:
            with run.session.savepoint():
                return self._count()
        except IncrementalError as error:
            if error.retryable:
                raise
            run.log.warn(f"Could not check whether the query's filter on model.batch misses rows: {error.cause}")
            return 0

    def _count(self) -> int:
        first, last = (list(lexer.tokens(self._render(each).sql)) for each in self._outermost)
        own = [self._render(window) for window in self._windows]
        wide = [replace(each, sql=self._widening.applied(each.sql, first, last)) for each in own]
        if [each.sql for each in wide] == [each.sql for each in own]:
            return 0
        reads = zip(wide, self._windows.values(), strict=True)
        return sum(self._stage.count(rendered, RowFilter(times), self._column) for rendered, times in reads)
