"""The rows that the changes in a query's tables can affect, under ``incremental_strategy='auto'``."""

from __future__ import annotations

from dataclasses import replace

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.auto import capture, intermediates
from airflow_incremental.engine.auto.analysis import Analysis
from airflow_incremental.engine.auto.deltas import TooCostly, Workspace
from airflow_incremental.engine.auto.extract import Drifted, Extracted, Extractor
from airflow_incremental.engine.auto.method import Choice
from airflow_incremental.engine.auto.state import AutoState, Kept
from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.extract.normalize import normalize
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import DryRun, Method, SchemaChange
from airflow_incremental.engine.scopes.base import MAX_TRIES, Scope, State, Unit
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.table import hook_columns, schema_diff
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import activity, catalog, planner
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import temporary

_VIEW = temporary("query")


class AffectedRows(Scope):
    """
    Answers for all of the query's rows, but computes only those that may have changed, where it can.

    Its transaction has one snapshot, so the logs and the tables agree over however many statements it takes.
    """

    def __init__(self, run: Run, decision: Decision, lock: RunLock) -> None:
        super().__init__(run, decision, lock)
        self._described = self._describe()
        self._kept: Kept | None = None
        self._failure: str | None = None

    @cached_property
    def query(self) -> Query:
        # Where its columns call for a rebuild, this scope is dropped, and need not look at the sources.
        return self._described if self.rebuild_reason else replace(self._described, hashed=self._choice.hashed)

    @cached_property
    def schema_changes(self) -> list[SchemaChange]:
        table = self.decision.existing
        if not (table and table.is_table):
            return []
        return schema_diff.compare_exactly(
            hook_columns.others(self.run, table, self._described.columns), self._described
        )

    @property
    def rebuild_reason(self) -> str | None:
        table = self.decision.kept_table
        if not (table and self.run.options.allow_full_refresh):
            return None
        changes = self.schema_changes
        return schema_diff.why_rebuilt_exactly(table, self._described, changes, lambda: self.checks_all_rows)

    @property
    def checks_all_rows(self) -> bool:
        return not self._choice.is_same

    def restart(self, unit: Unit, changes: ChangeSet | None) -> Unit | None:
        run, choice = self.run, self._choice
        if changes is None:
            if unit.setup or not choice.reading.needs_install:
                return None
            # Triggers must be committed before the snapshot, and writers must not wait for a whole run.
            return replace(unit, setup=lambda: capture.install(run.session, run.target, choice.needs, run.log.warn))
        if choice.is_idle or not (table := activity.changed_since_snapshot(run.session)):
            return None
        if unit.tries >= MAX_TRIES:
            raise IncrementalError(
                f"{table} was replaced or truncated during each try.", "Run it again.", retryable=True
            )
        run.log.say(f"Starting over, because {table} was replaced or truncated as the run began")
        return replace(unit, setup=None, tries=unit.tries + 1)

    def describe(self, found: DryRun) -> None:
        super().describe(found)
        extractor = Extractor(self.run.session, self.query, Into.temporary(temporary("stage")), self.lock.clock)
        method, found.reason, _ = self._try_without_full(extractor)
        found.method, found.source_changes = method, self._choice.source_changes
        found.reads = {"skipped": "nothing", "partial": "the rows that the changes affect"}.get(method, found.reads)
        if self._choice.reading.needs_install:
            found.also.append("triggers that log changes are put on the tables that the query reads")

    def extract(self, into: Into, alteration: Alteration | None) -> ChangeSet:
        run, query, choice = self.run, self.query, self._choice
        extractor = Extractor(run.session, query, into, self.lock.clock)
        if choice.earlier:
            self._kept, self._failure = choice.earlier.kept, choice.earlier.failure
        with run.log.step("read"):
            method, reason, found = self._try_without_full(extractor)
            run.log.method(method, reason, choice.source_changes)
            found = found or self._full(extractor)
            query.reader.close()
        obsolete = found.obsolete and found.obsolete.select()
        rows = found.rows.table
        changes = ChangeSet(query, self.lock.clock, rows, rows, found.read, found.rows.size, obsolete=obsolete)
        if alteration is None:
            run.log.schema_changes(self.schema_changes)
            return changes
        return normalize(run, changes, self.strategy, alteration, None)

    def state(self, changes: ChangeSet | None) -> State:
        session, choice, table = self.run.session, self._choice, self.decision.existing
        is_unlogged = self.run.options.unlogged or (table and table.unlogged)
        state = AutoState(
            choice.signature,
            {str(oid): [name.text for name in names] for oid, names in choice.needs.items()},
            [name.text for name in self.query.hashed],
            self._kept,
            capture.finish(session, self.run.target, choice.reading),
            had_rows=bool(is_unlogged) and not catalog.is_empty(session, self.run.target),
            failure=self._failure,
        )
        return State(state.to_json())

    def after_commit(self) -> None:
        if not self._choice.is_idle:
            with self.run.log.step("prune logs"):
                capture.prune(self.run.session, self.run.target)

    @cached_property
    def _choice(self) -> Choice:
        return Choice(self.run, self.decision, self._described, _VIEW, self.lock.write_counts)

    def _try_without_full(self, extractor: Extractor) -> tuple[Method, str, Extracted | None]:
        """Settle the method and its reason. Unless it is ``full``, the difference is extracted on the way."""
        method, reason = self._choice.decide(self.query)
        if method != "partial":
            return method, reason, extractor.nothing() if method == "skipped" else None
        outcome = self._partial(extractor)
        return ("full", outcome, None) if isinstance(outcome, str) else (method, reason, outcome)

    def _partial(self, extractor: Extractor) -> Extracted | str:
        """Try a partial refresh, and say why if it is given up."""
        session, choice, table = self.run.session, self._choice, self.decision.kept_table
        analysis = choice.analysis
        assert isinstance(analysis, Analysis) and table and choice.earlier and choice.earlier.kept
        try:
            with session.savepoint():
                return extractor.partial(
                    analysis, choice.earlier.kept, choice.reading, table, _VIEW, writes=self.lock.is_held
                )
        except TooCostly:
            wanted = "; ".join(intermediates.missing_indexes(session, analysis.layout))
            advice = f". This would help: {wanted}" if wanted else ""
            return f"the whole query is quicker than finding the affected rows{advice}"
        except Drifted:
            return "a row that the changes remove is not in the table"
        except DatabaseError as error:
            # A row that is gone again can still fail an expression. If the query itself fails, the full run shows it.
            if error.retryable:
                raise
            return f"the changes could not be worked out: {error.cause.rstrip('.')}"

    def _full(self, extractor: Extractor) -> Extracted:
        session, query, table = self.run.session, self.query, self.decision.kept_table
        analysis = None if self._choice.obstacle else self._choice.analysis
        if analysis and self._kept:
            # The tables may have grown, or gained an index, since the segments were chosen.
            analysis = self._choice.analyse(None)
        capture.drop_intermediates(session, self.run.target)
        self._kept = self._failure = None
        found = isinstance(analysis, Analysis) and self._with_segments(extractor, analysis)
        found = found or extractor.stage(str(_VIEW))
        planner.begin_bulk_work(session)
        if table is None:
            return found
        if query.key and self.checks_all_rows:
            self.strategy.deduplicate(self.run, found.rows.table, query, [])
        stamps = set(analysis.stamps) if isinstance(analysis, Analysis) else set()
        with self.run.log.step("compare"):
            return extractor.less_stored(
                found, f"select tableoid, ctid, * from {table.relation}", stamps, Workspace(session)
            )

    def _with_segments(self, extractor: Extractor, analysis: Analysis) -> Extracted | None:
        """Compute the query from its stored segments, which must agree with the target on how ties were broken."""
        session, layout = self.run.session, analysis.layout
        try:
            with session.savepoint():
                digest = intermediates.place(session, self.run.target, layout)
                indexed = intermediates.build(session, layout)
                rows = analysis.as_query(layout.root.sql, self.query) if layout.segments else str(_VIEW)
                found = extractor.stage(rows)
        except DatabaseError as error:
            if error.retryable or not layout.segments:
                raise
            self._failure = f"the query's intermediate results cannot be stored: {error.cause.rstrip('.')}"
            self.run.log.say(f"The next run will be full too, because {self._failure}")
            return None
        self._kept = Kept(digest, analysis.totalled, indexed, intermediates.files(session, layout))
        return found
