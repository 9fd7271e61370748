"""A repair: the scope whose rows are those that a comparison finds wrong."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_incremental.caching import cached_property
from airflow_incremental.engine.auto.state import AutoState
from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.extract.normalize import normalize
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.history import reader, row_counts, store
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import ALTERING_ACTIONS, Counts, SchemaChange
from airflow_incremental.engine.scopes.base import Scope, State
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import DEST
from airflow_incremental.engine.strategies import merge
from airflow_incremental.engine.strategies.auto import Auto
from airflow_incremental.engine.strategies.base import Strategy
from airflow_incremental.engine.strategies.snapshot_columns import Versions
from airflow_incremental.engine.table import hook_columns, schema_diff
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.engine.verification import Verification
from airflow_incremental.engine.verify import comparing, report
from airflow_incremental.engine.verify.judging import IS_COUNTED, IS_FAULT, IS_GONE, Verdicts
from airflow_incremental.engine.verify.whole_query import SOURCE_ROWS, WholeQuery
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name, commas, temporary
from airflow_incremental.postgres.tables import deletes

_OBSOLETE = temporary("obsolete")


class Repair(Scope):
    """
    Compares again, now that it holds the run lock, and leaves the resume point as it is.

    :ivar found: what it found and put right, once it has extracted.
    """

    found: Verification

    def __init__(self, run: Run, ordinary: Decision, lock: RunLock) -> None:
        self._judged = WholeQuery(run, ordinary, lock)
        super().__init__(run, self._judged.decision, lock)
        self.table = self._judged.table
        run.log.is_incremental = ordinary.is_incremental
        self._own, self.strategy = self.strategy, _Rewrite(self.strategy)
        self._resume = store.last_progress(run.session, run.target)
        if not self.table.is_table:
            raise IncrementalError("the target is a view, and the model is not.", "Run the model.")

    @cached_property
    def query(self) -> Query:
        # With this, the index by which auto finds its rows is not taken for an outdated one.
        state = AutoState.load(self._resume) if self.run.options.strategy == "auto" else None
        return replace(self._judged.query, hashed=list(map(Name, state.hashed)) if state else ())

    @cached_property
    def schema_changes(self) -> list[SchemaChange]:
        options, query = self.run.options, self.query
        policy = options.schema_policy if options.keeps_rows else "full_refresh"
        stored = hook_columns.others(self.run, self.table, query.columns)
        changes = schema_diff.compare(stored, query.columns, policy, query.stamp, query.provided)
        _refuse([change for change in changes if change.action == "rebuild"])
        return changes

    def extract(self, into: Into, alteration: Alteration | None) -> ChangeSet:
        assert alteration
        run, query, findings = self.run, self.query, comparing.compare(self._judged)
        self.found, verdicts = findings.found, findings.verdicts
        if isinstance(query.meta, Versions):
            # Each staged row is to open a version, whatever its updated_at says. None of them has an id yet.
            query = replace(query, meta=replace(query.meta, watched=[query.meta.scd_id.name]))
        changes = ChangeSet(query, self.lock.clock, into.relation, into.relation)
        if verdicts:
            # A filter such as > max(id) would skip the pending rows below a repaired one. And a pre_hook may have
            # removed rows that it counts on its run to bring back.
            takes_pending = findings.is_filtered or any(hook.transaction for hook in run.options.pre_hook)
            # These hold what the query gave at one instant, which rows of two instants would not be.
            takes_pending |= not run.options.keeps_rows or run.options.strategy == "auto"
            with run.log.step("read"):
                changes = self._staged(changes, into, verdicts, "kind <> 'kept'" if takes_pending else IS_FAULT)
        else:
            run.session.execute(into.filled_by(f"table {SOURCE_ROWS}"))
        changes = normalize(run, changes, self._own, alteration, None)
        if changes.obsolete and changes.alteration and changes.alteration.retyped:
            # That would move the rows that are listed by their place.
            _refuse([change for change in changes.alteration.changes if change.action in ALTERING_ACTIONS])
        return changes

    def state(self, changes: ChangeSet | None) -> State:
        run, is_live = self.run, self.query.is_live(DEST, self.table)
        count = row_counts.noted(run.session.value(f"select count(*) from {run.target} {DEST} where {is_live}"))
        if run.options.strategy == "auto":
            # What it keeps beside the table may be wrong too, so the next run is full.
            return State(count)
        runs = reader.latest(run.session, [run.target], reader.Audience(), 1, statuses=["success"])[run.target]
        run.log.result.checkpoint_before = checkpoint = runs[0].checkpoint_after if runs else None
        return State((self._resume or {}) | count, checkpoint)

    def _staged(self, changes: ChangeSet, into: Into, verdicts: Verdicts, is_wanted: str) -> ChangeSet:
        run, session, key = self.run, self.run.session, self.query.key
        if report.gone_beyond_limit(run, verdicts):
            raise IncrementalError(
                "more rows are gone from the source than the max_fraction of hard_deletes allows.",
                "If the source is right, raise max_fraction.",
            )
        wanted = f"from {verdicts.rows} where {is_wanted} and not is_held"
        repaired = session.value(f"select count(*) {wanted} and {IS_FAULT} and {IS_COUNTED}")
        self.found = replace(self.found, repaired=repaired)
        size = session.execute(
            into.filled_by(f"select * from {SOURCE_ROWS} where ctid in (select row_ctid {wanted} and not stored)")
        )
        places, gone = f"select table_oid, row_ctid {wanted} and stored", None
        if run.options.on_hard_delete != "ignore":
            leaving = f"from {self.table.relation} where (tableoid, ctid) in ({places} and {IS_GONE})"
            stage = Stage(run, self.query, into, self.lock.clock, None)
            gone = stage.list_keys("gone", f"select distinct {commas(key)} {leaving}")
            places += f" and not {IS_GONE}"
        if self._own.one_row_per_key and key:
            # These are updated, which spares the foreign keys that refer to them.
            places += " and kind <> 'different'"
        obsolete = f"table {_OBSOLETE}" if session.execute(Into.temporary(_OBSOLETE).filled_by(places)) else None
        return replace(changes, read=size, size=size, gone=gone, obsolete=obsolete)


@dataclass
class _Rewrite(Strategy):
    """Removes the listed rows and writes the staged ones. A model's predicates are for recent rows, so none applies."""

    own: Strategy

    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        if self.own.keeps_history:
            return self.own.apply(run, changes)
        if not changes.query.key:
            return Auto().apply(run, changes)
        deleted = deletes.delete_rows(run.session, changes.table, changes.obsolete) if changes.obsolete else 0
        if self.own.one_row_per_key:
            return Counts(deleted=deleted) + merge.merge(run, changes, changes.query.updatable)
        return Counts(inserted=run.session.execute(changes.insert("true")), deleted=deleted)

    def remove(self, run: Run, changes: ChangeSet, gone: KeyList) -> int:
        return self.own.remove(run, changes, gone)


def _refuse(changes: list[SchemaChange]) -> None:
    if changes:
        raise IncrementalError(
            f"cannot repair the table while {'; '.join(change.difference for change in changes)}.",
            "Run the model, or rebuild the table with full_refresh. Then verify again.",
        )
