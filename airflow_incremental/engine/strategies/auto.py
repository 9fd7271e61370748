"""Writing a difference: the stored rows that the query no longer returns go, and its new rows come."""

from __future__ import annotations

from psycopg2 import errorcodes

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.strategies import joins, merge
from airflow_incremental.engine.strategies.base import Strategy
from airflow_incremental.engine.table import keys
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Relation, commas, temporary
from airflow_incremental.postgres.tables import deletes


class Auto(Strategy):
    one_row_per_key = True

    def deduplicate(self, run: Run, rows: Relation, query: Query, columns: list[Column]) -> int:
        """No row may go, since the table is to hold just what the query returns."""
        if repeated := keys.repeated(run.session, rows, query.key):
            raise IncrementalError(
                f"{repeated[0]} more than once.",
                "Return one row per key, add columns to unique_key, or remove unique_key.",
                sample=repeated[1],
            )
        return 0

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        if keyed := self._keyed(run, changes):
            leaving = self._without_successor(run, keyed)
            # An update spares the foreign keys that refer to a row, but cannot have two rows trade a unique value.
            with run.session.attempt(lambda error: error.code == errorcodes.UNIQUE_VIOLATION):
                deleted = deletes.delete_rows(run.session, changes.table, leaving) if leaving else 0
                return Counts(deleted=deleted) + merge.merge(run, keyed, changes.query.updatable)
        deleted = deletes.delete_rows(run.session, changes.table, changes.obsolete) if changes.obsolete else 0
        return Counts(inserted=run.session.execute(changes.insert("true")) if changes.size else 0, deleted=deleted)

    def _keyed(self, run: Run, changes: ChangeSet) -> ChangeSet | None:
        """The change set under the model's key or, failing that, under one of the table's own."""
        if changes.query.key or not (changes.size and changes.obsolete):
            return changes if changes.query.key and changes.size else None
        found = merge.identified(run, changes)
        # A unique index allows any number of NULLs.
        return found if found and not any(any(each.is_null.values()) for each in found.null_patterns) else None

    def _without_successor(self, run: Run, changes: ChangeSet) -> str | None:
        """A query for the obsolete rows whose key does not come back. Raises if a new row's key is taken."""
        session, key = run.session, commas(changes.query.key)
        matched, twice = temporary("matched"), temporary("twice")
        # Once the keys are sorted, the look-ups walk the index instead of jumping about in it.
        with joins.steered(run, changes, changes.null_patterns), planner.grouping_by_sort(session):
            outputs = f"tableoid as _incremental_table, ctid as _incremental_row, {key}"
            found = KeyList(changes.rows, changes.null_patterns).rows_in(changes.table.relation, outputs)
            session.execute(Into.temporary(matched).filled_by(found))
        places = f"select _incremental_table, _incremental_row from {matched}"
        staying = f"{places} except ({changes.obsolete})" if changes.obsolete else places
        if session.rows(f"select 1 from ({staying}) t limit 1"):
            kept = f"select {key} from {matched} where (_incremental_table, _incremental_row) in ({staying})"
            session.execute(Into.temporary(twice).filled_by(f"{kept} union all select {key} from {changes.rows}"))
            self.deduplicate(run, twice, changes.query, [])
        return changes.obsolete and f"({changes.obsolete}) except {places}"
