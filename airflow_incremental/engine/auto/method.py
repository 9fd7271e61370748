"""Choosing between skipped, partial and full, as far as can be done without reading a source."""

from __future__ import annotations

from datetime import datetime

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.auto import capture, dependencies, intermediates, stored
from airflow_incremental.engine.auto.analysis import Analysis, ReadsClock, analyse
from airflow_incremental.engine.auto.state import AutoState
from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import Method
from airflow_incremental.engine.table import indexes
from airflow_incremental.model.fingerprint import digest
from airflow_incremental.postgres.names import Name, Relation, literal
from airflow_incremental.postgres.write_counts import WriteCounts
from airflow_incremental.sql.relational.nodes import Unsupported

# Past this many changes, and this share of all the sources' rows, the whole query is surely quicker.
_MANY_CHANGES = 1000
_LARGE_SHARE = 0.05


class Choice:
    """
    What an auto run finds, and the method that follows from it.

    :ivar earlier: what the last run left.
    :ivar is_same: it ran the same query, on the same table.
    :ivar needs: the columns to capture, by the oid of their table.
    """

    def __init__(self, run: Run, decision: Decision, query: Query, view: Relation, counts: WriteCounts) -> None:
        self._run, self._decision, self._query = run, decision, query
        session, table = run.session, decision.kept_table
        entry = store.last_success(session, run.target) if table else None
        self.earlier = earlier = AutoState.load(entry.resume if entry else None)
        self._found = dependencies.read(
            session, view, decision.existing.oid if decision.existing else None, self._run_time()
        )
        # With the key and the checks in it, new ones are tried on all rows.
        self.signature = digest([self._found.signature, query.key, query.stamp, run.options.checks])
        self.is_same = earlier is not None and earlier.signature == self.signature
        if earlier and earlier.needs and self.is_same and not self._found.obstacle:
            self.needs = {int(oid): list(map(Name, names)) for oid, names in earlier.needs.items()}
        else:
            self.needs = self._needs()
        self.reading = capture.look(session, run.target, self.needs, earlier.capture if earlier else None, counts)

    @cached_property
    def analysis(self) -> Analysis | Unsupported:
        kept = self.earlier.kept if self.earlier and self.is_same else None
        return self.analyse(kept.totalled if kept else None)

    def analyse(self, totalled: list[int] | None) -> Analysis | Unsupported:
        try:
            return analyse(self._run.session, self._found, self._query, totalled)
        except Unsupported as reason:
            return reason

    @property
    def source_changes(self) -> dict[str, int | None]:
        return dict(sorted((log.relation.label, log.changes) for log in self.reading.sources.values()))

    @cached_property
    def obstacle(self) -> str | None:
        """Why no run can be partial until something is done about it."""
        if self._found.obstacle:
            return self._found.obstacle
        if isinstance(self.analysis, Unsupported):
            return str(self.analysis)
        if not self.needs:
            return "the query reads no table"
        reading = self.reading
        if self.earlier and any(log.gap for log in reading.sources.values()):
            # A gap that is there even without an earlier run to go by will not close by itself.
            reading = capture.look(self._run.session, self._run.target, self.needs, None)
        return "; and ".join(dict.fromkeys(log.gap for log in reading.sources.values() if log.gap)) or None

    @cached_property
    def is_idle(self) -> bool:
        return bool(self.needs) and not self.why_unknown() and not any(self.source_changes.values())

    @cached_property
    def hashed(self) -> list[Name]:
        """The columns on whose hash the target is to be indexed."""
        if self.earlier and self.is_same and (self.is_idle or self.earlier.kept):
            return list(map(Name, self.earlier.hashed))
        table = self._decision.kept_table
        if self.obstacle or not isinstance(analysis := self.analysis, Analysis) or (table and not table.owned):
            return []
        names = [analysis.names[column] for column in analysis.identifying]
        typed = ", ".join(f"null::{self._query.columns[name].type.base} as {name}" for name in dict.fromkeys(names))
        usable = stored.hashable(self._run.session, f"select {typed}", list(map(str, names))) if names else []
        return [name for name in names if str(name) in usable][: stored.MAX_HASHED]

    def decide(self, query: Query) -> tuple[Method, str]:
        """The method, and why. A partial refresh may still turn out to cost too much."""
        if self.is_idle:
            return "skipped", "nothing that the query reads has changed"
        if self._decision.mode != "incremental" and not self.earlier:
            later = f"; later runs will be full too, because {self.obstacle}" if self.obstacle else ""
            return "full", self._decision.reason + later
        reason = self.obstacle or self.why_unknown() or self._why_slow(query)
        return ("full", reason) if reason else ("partial", "the affected rows can be worked out from the changes")

    def _needs(self) -> dict[int, list[Name]]:
        if self._found.obstacle or isinstance(self.analysis, ReadsClock):
            return {}
        if isinstance(self.analysis, Analysis):
            return self.analysis.layout.needs()
        # That anything has changed is all there is to know.
        return {source.oid: [] for source in self._found.catalog.sources if source.definition is None}

    def why_unknown(self) -> str | None:
        """Why the table is not known to equal the query but for the logged changes."""
        if self.earlier is None:
            return "no auto run has recorded what the table holds"
        if not self.is_same:
            new = [
                log.relation.label for oid, log in self.reading.sources.items() if str(oid) not in self.earlier.needs
            ]
            if new and self.earlier.needs:
                return f"{new[0]} was rebuilt, or is new to the query"
            return "the query, its key or its checks changed, or a view, function, column, setting or date that it uses"
        if self.earlier.had_rows and self._decision.mode == "create":
            return "the target is unlogged, and has been emptied"
        logs = self.reading.sources.values()
        unknown = (
            log.gap or f"the changes to {log.relation.label} were not captured" for log in logs if log.changes is None
        )
        return next(unknown, self.reading.edited)

    def _why_slow(self, query: Query) -> str | None:
        assert isinstance(self.analysis, Analysis) and self.earlier and self._decision.kept_table
        logs, kept = self.reading.sources.values(), self.earlier.kept
        if not kept or kept.layout != intermediates.place(self._run.session, self._run.target, self.analysis.layout):
            return self.earlier.failure or "the last run stored no intermediate results"
        if kept.files != intermediates.files(self._run.session, self.analysis.layout):
            return "a table of the model's intermediate results was dropped, truncated or rewritten"
        if not indexes.has_hash_index(query, self._decision.kept_table):
            return "the index by which the target's rows are found is missing"
        changes = sum(log.changes or 0 for log in logs)
        if changes > max(_MANY_CHANGES, _LARGE_SHARE * sum(log.rows for log in logs)):
            return f"{changes:,} rows have changed, so the whole query is quicker"
        return None

    def _run_time(self) -> list[str]:
        """How ``run_started_at`` comes out in a view's definition: as it was written, or read as a time."""
        started = self._query.rendered.context.get("run_started_at")
        if "run_started_at" not in self._run.model.names or not isinstance(started, datetime):
            return []
        written = [str(started), started.isoformat()]
        values = ", ".join(
            f"{literal(text)}::{kind}::text" for text in written for kind in ("timestamptz", "timestamp")
        )
        return [*written, *self._run.session.row(f"select {values}")]
