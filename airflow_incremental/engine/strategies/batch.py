"""What a strategy is given, and what it must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import VIEW, Query
from airflow_incremental.engine.result import Result
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas, temporary

STAGE = temporary("stage")
# dbt's aliases, which incremental_predicates refer to.
DEST = "dbt_internal_dest"
SOURCE = "dbt_internal_source"


@dataclass(frozen=True)
class Batch:
    """
    The rows in ``STAGE``, which by now has the table's types.

    :param columns: the table's columns that the batch fills.
    :param always_loaded: those that no stored row is older than.
    """

    table: Table
    query: Query
    columns: list[Column]
    size: int
    always_loaded: Collection[Name] = ()

    @property
    def compared(self) -> list[Column]:
        """The columns that tell whether a row has changed."""
        return [column for column in self.columns if column.name != self.query.stamp]

    def insert(self, condition: str = "true") -> str:
        names = commas(column.name for column in self.columns)
        return f"""insert into {self.table.relation} ({names}) overriding system value
            select {names} from {STAGE} where {condition}"""


@dataclass(frozen=True)
class Counts:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    def add_to(self, result: Result) -> None:
        result.rows_inserted, result.rows_updated, result.rows_deleted = self.inserted, self.updated, self.deleted
        # A key that the table holds twice is updated twice.
        result.rows_unchanged = max(0, result.rows_read - self.inserted - self.updated)


class Strategy(ABC):
    def rows_to_read(self, query: Query, is_recent: str) -> str:
        """A SELECT of the query's rows that a run with a checkpoint must read."""
        return f"select * from {VIEW} where {is_recent}"

    def tidy(self, run: Run, rows: Relation, query: Query, columns: list[Column]) -> int:
        """Make freshly read rows fit for the table, in every mode. Returns how many it removed."""
        return 0

    @abstractmethod
    def apply(self, run: Run, batch: Batch) -> Counts:
        """Apply a batch that is not empty."""


def predicates(run: Run) -> list[str]:
    """``incremental_predicates``, each in parentheses so that an OR in one stays inside it."""
    texts = run.options.incremental_predicates
    return [f"({run.model.render_option('incremental_predicates', text, incremental=True).sql}\n)" for text in texts]
