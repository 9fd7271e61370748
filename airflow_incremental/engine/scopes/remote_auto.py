"""The parts in which a table differs from a query in another database, under ``incremental_strategy='auto'``."""

from __future__ import annotations

from datetime import datetime

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.auto.deltas import Saved, Workspace
from airflow_incremental.engine.auto.extract import Extracted, Extractor
from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.compare.narrowing import Comparison, Narrowed, foresee, narrow, whole
from airflow_incremental.engine.extract.normalize import normalize
from airflow_incremental.engine.history import row_counts, store
from airflow_incremental.engine.result import DryRun, Method, SchemaChange
from airflow_incremental.engine.scopes.base import Scope, State
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.table import schema_diff
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.model.fingerprint import digest
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Name
from airflow_incremental.sql import stamps

_FORMAT_VERSION = 1
_UNCHECKED = "the table was not last loaded with the model's current strategy, columns, key and checks"


class DifferingParts(Scope):
    """Answers for all of the query's rows, but reads only the parts whose hashes differ from the table's."""

    _rows: int | None = None

    @cached_property
    def schema_changes(self) -> list[SchemaChange]:
        table = self.decision.existing
        return schema_diff.compare_exactly(table.columns, self.query) if table and table.is_table else []

    @property
    def rebuild_reason(self) -> str | None:
        table = self.decision.kept_table
        if not (table and self.run.options.allow_full_refresh):
            return None
        return schema_diff.why_rebuilt_exactly(table, self.query, self.schema_changes, lambda: self.checks_all_rows)

    @cached_property
    def checks_all_rows(self) -> bool:
        entry = store.last_success(self.run.session, self.run.target) if self.decision.kept_table else None
        return not (entry and entry.resume and entry.resume.get("compared") == self._resume)

    def describe(self, found: DryRun) -> None:
        super().describe(found)
        found.method = "full"
        if (table := self._compared_table) and self.checks_all_rows:
            found.reason = _UNCHECKED
        elif table:
            found.method, found.reason = _method(foresee(self.run, self._comparison(table)))
            reads = {"skipped": "nothing but hashes", "partial": "hashes, and the rows of the parts that differ"}
            found.reads = reads.get(found.method, found.reads)

    def extract(self, into: Into, alteration: Alteration | None) -> ChangeSet:
        run, query, table = self.run, self.query, self._compared_table
        if not (table and alteration):
            run.log.method("full", self.decision.reason, {})
            return super().extract(into, alteration)
        with run.log.step("read"):
            comparison = self._comparison(table)
            parts = whole(comparison, into, _UNCHECKED) if self.checks_all_rows else narrow(run, comparison, into)
            query.reader.close()
        self._rows = parts.matched + parts.size
        method, reason = _method(parts)
        run.log.method(method, reason, {})
        found = Extracted(parts.read, Saved(into.relation, parts.size))
        planner.begin_bulk_work(run.session)
        if query.key and self.checks_all_rows:
            self.strategy.deduplicate(run, into.relation, query, [])
        if method != "skipped":
            with run.log.step("compare"):
                extractor = Extractor(run.session, query, into, self.lock.clock)
                found = extractor.less_stored(found, parts.stored, self._stamps, Workspace(run.session))
        rows, obsolete = found.rows.table, found.obsolete and found.obsolete.select()
        changes = ChangeSet(query, self.lock.clock, rows, rows, found.read, found.rows.size, obsolete=obsolete)
        return normalize(run, changes, self.strategy, alteration, None)

    def state(self, changes: ChangeSet | None) -> State:
        return State({"compared": self._resume, **({} if self._rows is None else row_counts.noted(self._rows))})

    @property
    def _compared_table(self) -> Table | None:
        return self.decision.kept_table if self.decision.mode == "incremental" else None

    def _comparison(self, table: Table) -> Comparison:
        query = self.query
        stamped = [name for name in query.columns if name in self._stamps or name == query.stamp]
        return Comparison(
            query.reader,
            table,
            names=[name for name in query.columns if name not in stamped and name in table.columns],
            key=query.key,
            # Any time will do for a stamp, but the lack of one will not.
            suspect=" or ".join(f"{name} is null" for name in stamped if name in table.columns) or "false",
            columns=list(query.columns.values()),
            constants=query.constants(self.lock.clock),
            may_split_keys=True,
        )

    @cached_property
    def _stamps(self) -> set[Name]:
        rendered = self.query.rendered
        started = rendered.context.get("run_started_at")
        is_used = "run_started_at" in self.run.model.names
        run_time = [str(started), started.isoformat()] if is_used and isinstance(started, datetime) else []
        return stamps.named_in(self.run.source.quoting.as_postgres(rendered.sql), run_time) - set(self.query.key)

    @property
    def _resume(self) -> dict[str, object]:
        """Hashes need no state. This only tells whether the stored rows have met the same key and checks."""
        signature = digest([list(self.query.columns), self.query.key, self.run.options.checks])
        return {"version": _FORMAT_VERSION, "signature": signature}


def _method(parts: Narrowed) -> tuple[Method, str]:
    if (tally := parts.tally) is None:
        return "full", str(parts.why_whole)
    if tally.differing:
        return "partial", f"the hashes of {tally.differing:,} of {tally.parts:,} parts differ from the source's"
    return "skipped", "the hashes of all parts are the same as the source's"
