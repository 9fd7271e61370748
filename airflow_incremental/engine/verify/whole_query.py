"""The scope of a verify: all of the query's rows, of which it reads those that may differ from the table's."""

from __future__ import annotations

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.compare.narrowing import Comparison, Narrowed, narrow
from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.scopes import schedule
from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.scopes.batches import DueBatches
from airflow_incremental.engine.scopes.strays import WholeBatches
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import DEST, ColumnRange, RowFilter, is_set, typed
from airflow_incremental.engine.table import time_ranges
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Name, temporary
from airflow_incremental.postgres.session import Row, Session
from airflow_incremental.sql.batch_times import Dating

# The query's rows that may differ, with all the columns that a run would write.
SOURCE_ROWS = temporary("source_rows")
_REASON = "a verify found differences"


class WholeQuery(Scope):
    """
    The query as a first load renders it, for a table that stays.

    :param ordinary: the decision that an ordinary run would come to.
    :ivar has_strays: its batches give rows outside their windows. That is known once they are read.
    """

    has_strays = False
    _dating: Dating = "windowed"

    def __init__(self, run: Run, ordinary: Decision, lock: RunLock) -> None:
        if ordinary.existing is None:
            raise IncrementalError("the target does not exist, so there is nothing to verify.", "Run the model first.")
        super().__init__(
            run, Decision("repair", _REASON, ordinary.existing, is_incremental=ordinary.is_incremental), lock
        )
        self.table = ordinary.existing
        self._windows: list[Window] = []
        if run.options.strategy == "microbatch":
            self.zone, self.event_time = run.options.batch_timezone, run.options.event_time
            first_load = DueBatches(run, Decision("create", "", None), lock)
            assert first_load.later
            self._windows, self._dating = first_load.later.windows, first_load.dating
            first_load.query.reader.close()

    @cached_property
    def batched(self) -> ColumnRange | None:
        """Under microbatch, the time from ``begin`` to the end of the present window."""
        return self._range(self._windows[0], self._windows[-1]) if self._windows else None

    def read_differing(self, table: Table, names: list[Name], peers: list[Name]) -> tuple[Narrowed, str]:
        """Fill ``SOURCE_ROWS`` and close the reader. Also gives SQL for the stored rows that no batch covers."""
        run, query, span = self.run, self.query, self.batched
        into, is_live = Into.temporary(SOURCE_ROWS), query.is_live(DEST, table)
        if span:
            time_ranges.check_stored(span, table)
        if span and self._dating != "windowed":
            stage = Stage(run, query, into, self.lock.clock, self.zone)
            self.has_strays = self.read_batches(stage, self._windows) or schedule.has_strays(run)
            query.reader.close()
            parts = Narrowed(Comparison(query.reader, table, ()), stage.size, stage.size)
            # No run deletes a row of such a table, whatever its time.
            return parts, "true" if self.has_strays else _is_old(span, _earliest(span, run.session, str(SOURCE_ROWS)))
        if span and any(self._render(window).sql != query.rendered.sql for window in self._windows[1:]):
            # Such a query may give other rows for one long window than for its parts.
            stage = Stage(run, query, into, self.lock.clock, self.zone)
            first, *rest = ((window, RowFilter(self._range(window, window))) for window in self._windows)
            stage.read(first[1], ((self._render(window), its_filter) for window, its_filter in rest))
            parts = Narrowed(Comparison(query.reader, table, ()), stage.size, stage.size)
            return parts, _is_old(span, _earliest(span, run.session, str(SOURCE_ROWS)))
        shared = [name for name in names if name in table.columns]
        flag = query.flag
        # Equal hashes say nothing of a column that only the query has, or of a row that is stored although flagged.
        is_blind = not shared or shared != names or (flag and flag.name not in shared)
        suspect = "true" if is_blind else is_set(table.columns[flag.name]) if flag else "false"
        columns, constants = list(query.columns.values()), query.constants(self.lock.clock)
        key = [name for name in peers if name in shared]
        parts = narrow(run, Comparison(query.reader, table, shared, key, is_live, suspect, columns, constants), into)
        is_old = _is_old(span, self._source_start(span)) if span else "false"
        query.reader.close()
        planner.begin_bulk_work(run.session)
        return parts, is_old

    def read_batches(self, stage: Stage, windows: list[Window]) -> bool:
        """Stage all that they give, and return whether there were strays."""
        assert self.batched
        return WholeBatches(stage, self.batched.column, self._dating, self._render).read(windows)

    def _render(self, window: Window | None = None) -> Rendered:
        return self.run.model.render(incremental=False, window=window or next(iter(self._windows), None))

    def _range(self, first: Window, last: Window) -> ColumnRange:
        assert self.query.ordered_by
        return time_ranges.between(self.query.columns[self.query.ordered_by], first.start, last.end)

    def _source_start(self, span: ColumnRange) -> Row:
        reader, rows = self.query.reader, RowFilter(span)
        found = reader.examine(rows, lambda session, sql: _earliest(span, session, sql))
        return found or _earliest(span, self.run.session, reader.peek(rows, [span.column.name]))


def _earliest(span: ColumnRange, session: Session, rows: str) -> Row:
    return session.row(f"select min({span.column.name})::text from {rows} as r")


def _is_old(span: ColumnRange, earliest: Row) -> str:
    return f"({span.condition()} and {span.column.name} >= {typed(earliest[0], span.column)}) is not true"
