"""What extracting gives, and what a plan's operations apply."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.filters import ColumnRange
from airflow_incremental.engine.table.keys import KeyList, NullPattern
from airflow_incremental.engine.table.partitions import NewPartitions
from airflow_incremental.engine.table.schema_change import Alteration
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, Relation, commas


@dataclass(frozen=True)
class ChangeSet:
    """
    The rows that a unit of work has staged, and the keys that are to go.

    :param clock: the time of the run.
    :param staged: holds every row that was read, and ``read`` counts them.
    :param rows: holds the ``size`` rows that are to be written.
    :param gone: the stored keys that the source no longer has.
    :param window: the stored rows that it replaces, if it does.
    :param obsolete: a query for the ``tableoid`` and ``ctid`` of the stored rows that it replaces, if they are listed.
    :param replaceable: what a stored row ``DEST`` must meet to go with its key, if a backfill spares some of them.
    :param always_loaded: the columns that no stored row is older than.
    :param read_before: the checkpoint value below which the rows were read only to find those that are missing.
    :param corrects: it has rows that our runs wrote to the query's tables behind the checkpoint.
    :param own_columns: then those that no joined table can change, if the query has one.

    The rest is known only of rows for a table that stays:

    :param alteration: what must be done to that table's columns. The rows have its types.
    :param null_patterns: those of the rows' keys.
    :param flagged: the keys that ``deleted_column`` removes, which are not among the rows.
    :param is_indexed: the table has an index on the key, or is about to.
    """

    query: Query
    clock: datetime
    staged: Relation
    rows: Relation
    read: int = 0
    size: int = 0
    gone: KeyList | None = None
    window: ColumnRange | None = None
    always_loaded: Collection[Name] = ()
    obsolete: str | None = None
    replaceable: str = "true"
    read_before: str | None = None
    corrects: bool = False
    own_columns: Collection[Name] | None = None
    alteration: Alteration | None = None
    null_patterns: Sequence[NullPattern] = ()
    flagged: KeyList | None = None
    is_indexed: bool = False
    new_partitions: NewPartitions = field(default_factory=dict)

    @property
    def table(self) -> Table:
        assert self.alteration
        return self.alteration.table

    @property
    def columns(self) -> list[Column]:
        """The table's columns that the rows fill."""
        assert self.alteration
        return self.alteration.loaded(self.query)

    @property
    def compared(self) -> list[Column]:
        """The columns that tell whether a row has changed."""
        return [column for column in self.columns if column.name != self.query.stamp]

    def insert(self, *conditions: str) -> str:
        """SQL that inserts the rows that meet one of the conditions, which must not overlap."""
        names = commas(column.name for column in self.columns)
        rows = " union all ".join(f"select {names} from {self.rows} where {condition}" for condition in conditions)
        return f"insert into {self.table.relation} ({names}) overriding system value {rows}"
