"""Computing the rows that an auto run inserts, and finding those that it removes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime
from math import inf
from typing import NamedTuple

from airflow_incremental.engine.auto import difference, intermediates
from airflow_incremental.engine.auto.analysis import Analysis
from airflow_incremental.engine.auto.capture import Reading
from airflow_incremental.engine.auto.deltas import ROW_COST, WEIGHT, Saved, Workspace
from airflow_incremental.engine.auto.refresh import Refresh
from airflow_incremental.engine.auto.state import Kept
from airflow_incremental.engine.auto.stored import Stored
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources import filters
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.postgres import planner, settings
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.postgres.session import Session

# With fewer rows than this in all, either method takes no time, and estimates are mostly guesses.
_FEW_ROWS = 10_000
# What is spent on a partial refresh is lost if it is given up, so it gets only part of what a full one would cost.
_SHARE_OF_FULL = 0.5
_LEAST_BUDGET = 2000
_SETTINGS = {
    # The default takes each look-up for a seek on a spinning disk.
    "random_page_cost": "least(current_setting('random_page_cost')::numeric, 1.1)::text",
}


class Drifted(Exception):
    """A row that is to be removed is not in the target."""


class Extracted(NamedTuple):
    """
    The difference between the query and the table.

    :param read: how many rows were computed.
    :param obsolete: the ``tableoid`` and ``ctid`` of each stored row that goes.
    """

    read: int
    rows: Saved
    obsolete: Saved | None = None


@dataclass(frozen=True)
class Extractor:
    """Stages rows for one run, in ``into``."""

    session: Session
    query: Query
    into: Into
    clock: datetime

    def nothing(self) -> Extracted:
        outputs = ", ".join(f"null::{column.type_sql} as {name}" for name, column in self.query.columns.items())
        self.session.later(self.into.filled_by(f"select {outputs} where false"))
        return Extracted(0, Saved(self.into.relation, 0))

    def stage(self, rows: str) -> Extracted:
        """Take all the rows of what is given, which stands after FROM."""
        select = filters.select(rows, list(self.query.columns.values()), self.query.constants(self.clock))
        size = self.session.execute(self.into.filled_by(select))
        return Extracted(size, Saved(self.into.relation, size))

    def less_stored(self, staged: Extracted, stored: str, stamps: set[Name], work: Workspace) -> Extracted:
        """Leave out the staged rows that are among the ``stored`` ones, and list those of these that are left over."""
        # Any time will do for a stamp, but the lack of one will not.
        stamped = {*stamps, self.query.stamp}
        compared = [f"{name} is null" if name in stamped else str(name) for name in self.query.columns]
        obsolete, fresh = difference.find(work, stored, staged.rows, compared)
        return Extracted(staged.read, fresh, obsolete if obsolete.size else None)

    def partial(
        self, analysis: Analysis, kept: Kept, reading: Reading, table: Table, view: Relation, *, writes: bool
    ) -> Extracted:
        """Compute only the affected rows. Raises ``TooCostly`` or ``Drifted``."""
        session, layout = self.session, analysis.layout
        planner.begin_bulk_work(session)
        work = Workspace(session, self._budget(reading, table, view))
        with settings.overridden(session, **_SETTINGS):
            refresh = Refresh(work, layout, reading.sources, intermediates.tables(layout, kept.indexed), writes=writes)
            indexed = [column for column in analysis.identifying if analysis.names[column] in self.query.hashed]
            target = Stored(table.relation, {column: str(name) for column, name in analysis.names.items()}, indexed)
            # Look-ups in the target are sure to be cheap, whatever the planner guesses of an index without statistics.
            lookups = replace(work, budget=inf) if indexed else work
            if layout.last is None:
                changes = refresh.changes(layout.root)
                return (
                    self._by_value(analysis, target, changes, lookups, is_exact=writes) if changes else self.nothing()
                )
            if not (found := refresh.recompute(layout.last)):
                return self.nothing()
            keys, rows = found
            staged = self.stage(analysis.as_query(work.cheapest(rows), self.query))
            stored = target.with_keys(keys, layout.last.key, "t.tableoid, t.ctid, t.*")
            return self.less_stored(
                staged, stored, set(analysis.stamps), lookups if keys else replace(work, budget=inf)
            )

    def _by_value(
        self, analysis: Analysis, target: Stored, changes: Saved, work: Workspace, *, is_exact: bool
    ) -> Extracted:
        removed = self.session.value(f"select -sum({WEIGHT}) from {changes.table} where {WEIGHT} < 0")
        obsolete = (
            work.save(target.removed_by(changes, "t.tableoid as table_oid, t.ctid as row_ctid")) if removed else None
        )
        if obsolete and obsolete.size != removed and is_exact:
            raise Drifted
        copies = f"select t.* from {changes.table} t, generate_series(1, {WEIGHT})"
        return self.stage(analysis.as_query(copies, self.query))._replace(obsolete=obsolete)

    def _budget(self, reading: Reading, table: Table, view: Relation) -> float:
        if sum(log.rows for log in reading.sources.values()) < _FEW_ROWS:
            return inf
        full = planner.cost(self.session, f"select * from {view}") + 2 * ROW_COST * table.estimated_rows
        return max(_LEAST_BUDGET, _SHARE_OF_FULL * full)
