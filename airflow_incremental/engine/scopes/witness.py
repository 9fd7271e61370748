"""
A checksum of the newest row that a run read, by which the next run tells that the source has not reused its ids.

The stored row cannot tell that, since hooks, triggers and other tasks may edit it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from airflow_incremental.engine.query import Query
from airflow_incremental.engine.sources.base import Reader
from airflow_incremental.engine.sources.filters import ALL_ROWS, Keys, RowFilter, typed
from airflow_incremental.engine.strategies.rows import row_hash
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, literal
from airflow_incremental.postgres.session import Session


@dataclass(frozen=True)
class Witness:
    """
    :param value: the row's checkpoint.
    :param columns: those that the checksum covers.
    """

    value: str
    columns: list[str]
    checksum: str

    @classmethod
    def of(cls, session: Session, rows: object, column: Column, value: str, covered: Sequence[Column]) -> Witness:
        """One of the rows that have this value."""
        found = f"select {_checksum(covered)} from {rows} as r where {column.name} = {typed(value, column)} limit 1"
        return cls(value, [each.name.text for each in covered], session.value(found))

    @property
    def names(self) -> list[Name]:
        return list(map(Name, self.columns))

    def is_in(self, session: Session, reader: Reader, column: Column) -> bool:
        if not reader.columns.keys() >= set(self.names):
            return False
        rows = reader.peek(RowFilter(key=[column.name], listed=Keys([column], [(self.value,)])), self.names)
        is_same = f"{_checksum(reader.columns[name] for name in self.names)} = {literal(self.checksum)}"
        at_value = f"{column.name} = {typed(self.value, column)}"
        return bool(session.rows(f"select 1 from {rows} as r where {at_value} and {is_same} limit 1"))


def columns_to_cover(query: Query, column: Column, last: Witness | None) -> list[Column]:
    """Those that the query copies from a table, since others may differ from run to run. Time needs no witness."""
    if column.type.is_time:
        return []
    names = [name for name in query.reader.columns if name != query.stamp]
    copied = last.names if last else query.reader.outline(ALL_ROWS, names, 0).copied
    return [query.columns[name] for name in names if name in copied] if column.name in copied else []


def _checksum(columns: Iterable[Column]) -> str:
    return f"left(encode({row_hash(columns)}, 'hex'), 8)"
