"""What a strategy is given, and what it must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import Result
from airflow_incremental.engine.sources.selection import Selection, Span
from airflow_incremental.engine.strategies.keys import DEST, SOURCE, KeyList, Shape
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas, temporary

STAGE = temporary("stage")


@dataclass(frozen=True)
class Batch:
    """
    The rows in ``STAGE``, which by now has the table's types.

    :param columns: the table's columns that the batch fills.
    :param shapes: those of its keys.
    :param is_indexed: the table has an index on the key.
    :param clock: the time of the run.
    :param window: the stored rows that it replaces, if it does.
    :param flagged: the keys that ``deleted_column`` removes. Their rows have left the stage.
    :param always_loaded: those that no stored row is older than.
    """

    table: Table
    query: Query
    columns: list[Column]
    size: int
    shapes: list[Shape]
    is_indexed: bool
    clock: datetime
    window: Span | None
    flagged: KeyList | None
    always_loaded: Collection[Name] = ()

    @property
    def compared(self) -> list[Column]:
        """The columns that tell whether a row has changed."""
        return [column for column in self.columns if column.name != self.query.stamp]

    def insert(self, *conditions: str) -> str:
        """SQL that inserts the rows that meet one of the conditions, which must not overlap."""
        names = commas(column.name for column in self.columns)
        rows = " union all ".join(f"select {names} from {STAGE} where {condition}" for condition in conditions)
        return f"insert into {self.table.relation} ({names}) overriding system value {rows}"


@dataclass(frozen=True)
class Counts:
    """:param flagged: how many of the deleted rows were read, as rows with ``deleted_column`` set."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    flagged: int = 0

    def add_to(self, result: Result) -> None:
        result.rows_inserted, result.rows_updated, result.rows_deleted = self.inserted, self.updated, self.deleted
        # A key that the table holds twice is updated twice.
        result.rows_unchanged = max(0, result.rows_read - self.inserted - self.updated - self.flagged)


class Strategy(ABC):
    one_row_per_key = False

    def selection(self, query: Query, span: Span) -> Selection:
        """What a run must read to apply the rows of the span."""
        return Selection(span)

    def tidy(self, run: Run, rows: Relation, query: Query, columns: list[Column]) -> int:
        """Remove the rows that must yield to another of their key, in every mode. Returns how many."""
        return 0

    def first_values(self, query: Query, clock: datetime) -> dict[Name, str]:
        """SQL, over the row ``SOURCE``, for the columns that the strategy fills when it builds a table."""
        return {}

    @abstractmethod
    def apply(self, run: Run, batch: Batch) -> Counts:
        """Apply a batch, which is empty only if it has a window and no key."""


def predicates(run: Run, batch: Batch) -> list[str]:
    """``incremental_predicates``, each in parentheses so that an OR in one stays inside it."""
    # They are written for recent rows, and would hide those of a backfill's window from it.
    texts = [] if batch.window else run.options.incremental_predicates
    # A marked row is found wherever it lies, or its key could not come back.
    marked = f" or not {batch.query.is_live(DEST)}" if batch.query.deleted_at else ""
    rendered = (run.model.render_option("incremental_predicates", text, incremental=True).sql for text in texts)
    return [f"({sql}\n{marked})" for sql in rendered]


def differ(names: list[Name]) -> str:
    """Compares stored bytes, so it also works for types with no equality, such as json and point."""
    return f"(row({commas(names, f'{DEST}.')})::record *<> row({commas(names, f'{SOURCE}.')})::record)"


def end(rows: Relation, column: Name | None, direction: str) -> str:
    """SQL for a column's lowest or highest value. Not min() or max(), which some types that sort do not have."""
    return f"(select {column} from {rows} where {column} is not null order by 1 {direction} limit 1)"
