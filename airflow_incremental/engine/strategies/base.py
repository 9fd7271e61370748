"""What a strategy must do, and what it does unless it knows better."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.query import MetaColumns, Query, moment, time_column
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.sources.filters import DEST, SOURCE, ColumnRange, RowFilter, WholeKeys
from airflow_incremental.engine.strategies import joins
from airflow_incremental.engine.table import key_expressions
from airflow_incremental.engine.table.keys import KeyList
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.postgres.tables import deletes

_DELETED_AT = "_deleted_at"


@dataclass(frozen=True)
class _DeletedAt(MetaColumns):
    column: Column

    @property
    def columns(self) -> list[Column]:
        return [self.column]

    def is_live(self, alias: str, present: Collection[Name]) -> str:
        return f"{alias}.{self.column.name} is null" if self.column.name in present else "true"


class Strategy(ABC):
    """
    A way to apply a change set.

    :ivar keeps_history: the table holds what no query could give again, so it is never rebuilt.
    """

    one_row_per_key = False
    keeps_history = False

    @abstractmethod
    def apply(self, run: Run, changes: ChangeSet) -> Counts:
        """Write the rows. There are none only if the change set replaces stored rows."""

    def remove(self, run: Run, changes: ChangeSet, gone: KeyList) -> int:
        """Delete or mark the rows of keys that the source no longer has, and return how many they are."""
        query, table = changes.query, changes.table.relation
        if not query.meta.columns:
            return delete(run, changes, gone)
        marks = commas(f"{column.name} = {moment(changes.clock, column)}" for column in query.named(query.provided))
        is_due = f"{query.is_live(DEST)} and {changes.replaceable}"
        with joins.steered(run, changes, gone.null_patterns, gone.size):
            return sum(
                run.session.execute(f"update {table} {DEST} set {marks} where {is_due} and {condition}")
                for condition in gone.conditions()
            )

    def meta_columns(
        self, run: Run, outputs: Mapping[Name, Column], key: list[Name], decision: Decision
    ) -> MetaColumns:
        """The columns that it adds to the query's ``outputs``."""
        if run.options.on_hard_delete != "mark":
            return MetaColumns()
        if Name(_DELETED_AT) in outputs:
            raise IncrementalError(
                f"the query returns {_DELETED_AT}, in which hard_deletes marks rows.", "Rename it in the query."
            )
        return _DeletedAt(time_column(_DELETED_AT, outputs, decision.existing))

    def whole_keys(self, query: Query) -> WholeKeys:
        """Which rows it can apply only together with all others of their key."""
        return None

    def row_filter(self, query: Query, span: ColumnRange) -> RowFilter:
        """What a run must read to apply the rows of a range."""
        return RowFilter(span, query.key, self.whole_keys(query))

    def changed_only(self, run: Run, query: Query, table: Table) -> RowFilter | None:
        """A filter that leaves unchanged rows in the source, where that is quicker than staging them."""
        return None

    def deduplicate(self, run: Run, rows: Relation, query: Query, columns: list[Column]) -> int:
        """Remove the rows that must yield to another of their key, in every mode. Returns how many."""
        return 0

    def first_values(self, query: Query, clock: datetime) -> dict[Name, str]:
        """SQL, over the row ``SOURCE``, for the columns that the strategy fills when it builds a table."""
        return {}


def delete(run: Run, changes: ChangeSet, keys: KeyList) -> int:
    """Delete the rows of some keys, and return how many they were."""
    if not keys.null_patterns:
        return 0
    with joins.steered(run, changes, keys.null_patterns, keys.size):
        rows = keys.rows_in(changes.table.relation, "tableoid, ctid", changes.replaceable)
        return deletes.delete_rows(run.session, changes.table, rows)


def delete_namesakes(run: Run, changes: ChangeSet) -> Counts:
    """Delete the stored rows that have a staged key only by way of its expression."""
    query, key = changes.query, changes.query.key
    if not query.key_expressions:
        return Counts()
    stored = f"""
        select {DEST}.tableoid, {DEST}.ctid, {commas(key, f"{DEST}.")} from {changes.table.relation} {DEST}
        where exists (select from {changes.rows} {SOURCE} where {key_expressions.are_namesakes(query)}
            {"".join(f" and {limit}" for limit in predicates(run, changes) if SOURCE in limit.lower())})
        {"".join(f" and {limit}" for limit in predicates(run, changes) if SOURCE not in limit.lower())}"""
    # Those whose own columns are staged too are for the strategy to compare.
    unstaged = f"""
        select tableoid, ctid from (
            select *, bool_or(ctid is null) over (partition by {commas(key)}) as _incremental_is_staged
            from ({stored} union all select null, null, {commas(key)} from {changes.rows}) pool) marked
        where not _incremental_is_staged"""
    return Counts(deleted=deletes.delete_rows(run.session, changes.table, unstaged))


def predicates(run: Run, changes: ChangeSet) -> list[str]:
    """``incremental_predicates``, each in parentheses so that an OR in one stays inside it."""
    # They are written for recent rows, and would hide the older ones that are to be replaced.
    texts = [] if changes.window or changes.corrects else run.options.incremental_predicates
    # A marked row is found wherever it lies, or its key could not come back.
    marked = f" or not {changes.query.is_live(DEST)}" if changes.query.meta.columns else ""
    rendered = (run.model.render_option("incremental_predicates", text, incremental=True).sql for text in texts)
    return [f"({sql}\n{marked})" for sql in rendered]
