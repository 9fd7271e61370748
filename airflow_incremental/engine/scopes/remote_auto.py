"""The parts in which a table differs from a query in another database, under ``incremental_strategy='auto'``."""

from __future__ import annotations

from functools import cached_property

from airflow_incremental.engine.auto.deltas import Saved, Workspace
from airflow_incremental.engine.auto.extract import Extracted, Extractor
from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.compare.narrowing import Comparison, narrow
from airflow_incremental.engine.extract.normalize import normalize
from airflow_incremental.engine.history import store
from airflow_incremental.engine.result import SchemaChange
from airflow_incremental.engine.scopes.base import Scope, State
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.table import schema_diff
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.model.fingerprint import digest
from airflow_incremental.postgres import planner

_FORMAT_VERSION = 1


class DifferingParts(Scope):
    """Answers for all of the query's rows, but reads only the parts whose hashes differ from the table's."""

    @cached_property
    def schema_changes(self) -> list[SchemaChange]:
        table = self.decision.existing
        return schema_diff.compare_exactly(table.columns, self.query) if table and table.is_table else []

    @property
    def rebuild_reason(self) -> str | None:
        table, columns = self.decision.kept_table, self.query.reader.columns
        if not (table and self.run.options.allow_full_refresh):
            return None
        has_moved = [name for name in table.columns if name in columns] != list(columns)
        differs = any(change.action == "rebuild" for change in self.schema_changes)
        return "the query's columns have changed" if differs or (has_moved and self.checks_all_rows) else None

    @cached_property
    def checks_all_rows(self) -> bool:
        entry = store.last_success(self.run.session, self.run.target) if self.decision.kept_table else None
        return not (entry and entry.resume and entry.resume.get("compared") == self._resume)

    def extract(self, into: Into, alteration: Alteration | None) -> ChangeSet:
        run, query, table = self.run, self.query, self.decision.kept_table
        if not (table and alteration):
            run.log.method("full", self.decision.reason, {})
            return super().extract(into, alteration)
        names = [name for name in query.columns if name != query.stamp]
        columns, constants = list(query.columns.values()), query.constants(self.lock.clock)
        with run.log.step("read"):
            parts = narrow(
                run, Comparison(query.reader, table, names, query.key, "true", "false", columns, constants), into
            )
        run.log.method("full", parts.why_whole or "", {})
        planner.begin_bulk_work(run.session)
        if query.key and self.checks_all_rows:
            self.strategy.deduplicate(run, into.relation, query, [])
        with run.log.step("compare"):
            staged = Extracted(parts.size, Saved(into.relation, parts.size))
            extractor = Extractor(run.session, query, into, self.lock.clock)
            found = extractor.less_stored(staged, parts.stored, set(), Workspace(run.session))
        rows, obsolete = found.rows.table, found.obsolete and found.obsolete.select()
        changes = ChangeSet(query, self.lock.clock, rows, rows, found.read, found.rows.size, obsolete=obsolete)
        return normalize(run, changes, self.strategy, alteration, None)

    def state(self, changes: ChangeSet | None) -> State:
        return State({"compared": self._resume})

    @property
    def _resume(self) -> dict[str, object]:
        """Hashes need no state. This only tells whether the stored rows have met the same key and checks."""
        query = self.query
        return {
            "version": _FORMAT_VERSION,
            "signature": digest([list(query.columns), query.key, self.run.options.checks]),
        }
