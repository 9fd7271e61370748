"""What every scope does, and the scopes that need no more: all rows, a view's definition, and no rows."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from airflow_incremental.caching import cached_property
from airflow_incremental.engine import strategies
from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run, RunLock
from airflow_incremental.engine.extract import deletes, emptying, whole_keys
from airflow_incremental.engine.extract.describe import describe
from airflow_incremental.engine.extract.normalize import normalize
from airflow_incremental.engine.extract.stage import Stage
from airflow_incremental.engine.history import row_counts
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import Counts, DryRun, SchemaChange, left_out
from airflow_incremental.engine.scopes.schedule import Schedule
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ALL_ROWS, ColumnRange, RowFilter
from airflow_incremental.engine.table import hook_columns, key_expressions, schema_diff
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.engine.upstream import notes
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.names import Name

MAX_TRIES = 5


class State(NamedTuple):
    """What a scope leaves for the next run to resume from, and the checkpoint to show for it."""

    resume: dict[str, Any] | None = None
    checkpoint: Any = None


class Scope:
    """
    The rows that a unit of work answers for. Unless a subclass narrows them, they are all that the query returns.

    :ivar is_last: the run ends with this unit.
    :ivar later: the batches that it leaves to later units.
    :ivar zone: the time zone to run the query in.
    :ivar event_time: the column that orders the rows, if they have no checkpoint.
    :ivar batch: the window that a failed check is to name.
    """

    has_rows = True
    is_last = True
    later: Schedule | None = None
    zone: str | None = None
    event_time: str | None = None
    batch: Window | None = None

    def __init__(self, run: Run, decision: Decision, lock: RunLock) -> None:
        self.run, self.decision, self.lock = run, decision, lock
        self.strategy = strategies.choose(run.options)

    @property
    def needs_whole_table(self) -> bool:
        """Whether it cannot go ahead while others write other windows."""
        return self.has_rows

    @property
    def checks_all_rows(self) -> bool:
        """Whether the checks are to run on the rows that the table keeps, too."""
        return False

    @property
    def rebuild_reason(self) -> str | None:
        """Why the table cannot be kept after all, now that the query's columns are known."""
        is_due = any(change.action == "rebuild" for change in self.schema_changes)
        is_allowed = self.decision.kept_table and self.run.options.allow_full_refresh
        return "the schema changed and on_schema_change is 'full_refresh'" if is_due and is_allowed else None

    @cached_property
    def query(self) -> Query:
        return self._describe()

    @cached_property
    def schema_changes(self) -> list[SchemaChange]:
        query, table = self.query, self.decision.existing
        if not (table and table.is_table):
            return []
        policy = self.run.options.schema_policy if self.decision.kept_table else "full_refresh"
        stored = hook_columns.others(self.run, table, query.columns)
        return schema_diff.compare(stored, query.columns, policy, query.stamp, query.provided)

    @property
    def window(self) -> ColumnRange | None:
        """The stored rows that it replaces, if it does."""
        return None

    @property
    def span(self) -> ColumnRange | None:
        """The range to read, if not all rows."""
        return self.window

    @property
    def always_loaded(self) -> Collection[Name]:
        """The columns that no stored row is known to be older than."""
        return ()

    @property
    def row_filter(self) -> RowFilter:
        query, span = self.query, self.span
        return self.strategy.row_filter(query, span) if span and not query.rendered.filters_itself else ALL_ROWS

    def announce(self) -> None:
        """Log what the unit is about to do."""
        log = self.run.log
        log.mode(self.decision.mode, self.decision.reason)
        if self.run.options.keeps_rows:
            log.say(f"Strategy: {self._strategy_in_words}")
        self._announce_range()
        log.compiled(self.query.rendered.sql)
        # So that a run which they fail has them in its history.
        log.result.schema_changes = self.schema_changes

    def describe(self, found: DryRun) -> None:
        """Tell a dry run what would be read."""
        options, flag = self.run.options, self.query.flag
        found.strategy = self._strategy_in_words if options.keeps_rows else None
        found.reads, found.schema_changes = "every row of the query", self.schema_changes
        found.warnings += left_out(self.schema_changes)
        if window := self.window:
            found.reads = f"{window.column.name.label} from {window.lowest} up to {window.before}"
        if flag:
            found.also.append(f"rows that have {flag.name.label} set count as deleted")
        if options.on_hard_delete != "ignore" and self.decision.mode == "incremental":
            found.also.append(f"all keys are compared with the source's, for hard_deletes={options.on_hard_delete!r}")

    def foresee_emptying(self) -> None:
        """Raise, for a dry run, if the run would fail for want of ``allow_empty``."""
        run, query, window = self.run, self.query, self.window
        gives_rows = partial(emptying.source_has_rows, run, query, query.rendered, window, self.zone)
        emptying.check(run, self.decision, query, window, gives_rows)

    def extract(self, into: Into, alteration: Alteration | None) -> ChangeSet:
        """
        Read the rows into a table.

        :param alteration: what the plan does to the columns of the table that they are for, if that one stays.
        """
        stage, table = Stage(self.run, self.query, into, self.lock.clock, self.zone), self.decision.kept_table
        row_filter, gone = self.row_filter, None
        if table:
            row_filter = self.strategy.changed_only(self.run, self.query, table) or row_filter
            gone = self._read_changes(stage, table, row_filter)
        else:
            self._read(stage, row_filter)
            emptying.check_staged(stage, self.decision)
        if self.query.key_expressions and self.strategy.one_row_per_key:
            key_expressions.refuse_namesakes(self.run, self.query, stage.rows)
        read, rows = max(stage.size, row_filter.examined), stage.rows
        changes = ChangeSet(
            self.query, stage.clock, rows, rows, read, stage.size, gone, self.window, self.always_loaded
        )
        if alteration is None:
            self.run.log.schema_changes(self.schema_changes)
            return changes
        lookback = self.span if self.run.options.lookback and not self.window else None
        return normalize(self.run, changes, self.strategy, alteration, lookback)

    def state(self, changes: ChangeSet | None) -> State:
        """What to store for the next run, now that the changes, if there were any, are applied."""
        is_refilled = changes and changes.alteration and not self.decision.kept_table
        return State(row_counts.noted(changes.size) if changes and is_refilled else None)

    def note(self, changes: ChangeSet | None, counts: Counts) -> str | None:
        """SQL for what the history is to tell the models that read the target."""
        return notes.of_rows(self.run, self.decision, changes, counts, self.span) if changes else None

    def restart(self, unit: Unit, changes: ChangeSet | None) -> Unit | None:
        """The unit to start over with, if this one cannot go on. It is asked before extracting, and after."""
        return None

    def after_commit(self) -> None:
        """Tidy up, where that must not share the unit's transaction."""

    @property
    def _strategy_in_words(self) -> str:
        return f"{self.run.options.strategy}, {self.query.key_in_words}"

    def _describe(self) -> Query:
        return describe(self.run, self._render(), self.decision, self.strategy, self.zone, self.event_time)

    def _render(self) -> Rendered:
        # A table of history is compared with all of the query's rows.
        return self.run.model.render(incremental=self.decision.is_incremental and not self.strategy.keeps_history)

    def _announce_range(self) -> None:
        """Log which rows are read, if there is more to say than the mode does."""

    def _read(self, stage: Stage, row_filter: RowFilter) -> None:
        stage.read(row_filter)

    def _read_changes(self, stage: Stage, table: Table, row_filter: RowFilter) -> KeyList | None:
        """Read rows for a table that stays, and return its keys that are gone."""
        source_keys = deletes.list_source_keys(stage, table, row_filter)
        self._read(stage, row_filter)
        if needed := self.strategy.whole_keys(self.query):
            whole_keys.complete(stage, needed)
        elif self.strategy.one_row_per_key and self.query.checkpoint and self.decision.is_incremental:
            whole_keys.add_stamped(stage, table)
        if self.span and self.query.flag:
            deletes.reread_flagged(stage, table, self.query.flag)
        if source_keys is None:
            return None
        return deletes.find_gone(stage, table, source_keys, one_row_per_key=self.strategy.one_row_per_key)


class ViewDefinition(Scope):
    """A view, whose query is checked but never read."""

    def announce(self) -> None:
        self.run.log.mode(self.decision.mode, self.decision.reason)
        self.run.log.compiled(self.query.rendered.sql)

    def describe(self, found: DryRun) -> None:
        """There is nothing to read."""

    def extract(self, into: Into, alteration: Alteration | None) -> ChangeSet:
        self.query.reader.close()
        return ChangeSet(self.query, self.lock.clock, self.run.target, self.run.target)

    def note(self, changes: ChangeSet | None, counts: Counts) -> str | None:
        return notes.of_view(self.run, self.query) if self.run.options.materialized == "view" else None


class NoRows(Scope):
    """A unit that only records its run."""

    has_rows = False

    def announce(self) -> None:
        self.run.log.mode(self.decision.mode, self.decision.reason)


@dataclass(frozen=True)
class Unit:
    """
    One transaction of a run.

    :param scope: makes its scope, once it holds the lock.
    :param lock_part: the part of the target that it asks to lock, if not the whole.
    :param earlier: what the run's earlier units have committed.
    :param setup: what must be committed before its transaction begins.
    :param tries: how often it has begun.
    :param conflicts: how often it has given way to another session, which ``tries`` leaves out.
    :param measures_values: an earlier try found one too long for an index.
    """

    scope: Callable[[Run, RunLock], Scope]
    lock_part: str | None = None
    earlier: Counts = field(default_factory=Counts)
    setup: Callable[[], None] | None = None
    tries: int = 1
    conflicts: int = 0
    measures_values: bool = False
