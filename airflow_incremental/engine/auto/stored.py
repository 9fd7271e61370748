"""
Finding rows in a stored result, be it a segment or the target.

Its index is on a hash of the columns. That takes NULLs, long values and any number of columns, as a plain one does not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_incremental.engine.auto.deltas import WEIGHT, Saved, image
from airflow_incremental.postgres.names import Relation, commas, hashed
from airflow_incremental.postgres.session import Session

# An index's definition must fit in one row of the catalog, and more columns would hardly tell more rows apart.
MAX_HASHED = 32


@dataclass(frozen=True)
class Stored:
    """
    A table of results.

    :param names: its name for each column of the tree.
    :param indexed: the columns of the tree whose hash it has an index on.
    """

    table: Relation
    names: dict[str, str]
    indexed: Sequence[str]

    def with_keys(self, keys: Saved | None, columns: Sequence[str], outputs: str = "t.*") -> str:
        """A query for its rows ``t`` whose ``columns`` hold one of the keys. Where there are none, that is all rows."""
        if keys is None:
            return f"select {outputs} from {self.table} t"
        # Records compare as GROUP BY does, NULLs included.
        same = f"row({self._own(columns)})::record = row({commas(columns, 'wanted.')})::record"
        return self._each(f"select * from ({keys.select()}) t({commas(columns)})", outputs, same, "offset 0")

    def removed_by(self, changes: Saved, outputs: str) -> str:
        """A query for as many copies of each row as the changes remove."""
        same = f"{image([self._own(list(self.names))])} = {image([commas(self.names, 'wanted.')])}"
        removed = f"select * from ({changes.select()}) t where {WEIGHT} < 0"
        return self._each(removed, outputs, same, f"limit -wanted.{WEIGHT}")

    def _each(self, wanted: str, outputs: str, condition: str, limit: str) -> str:
        if self.indexed:
            condition += f" and {hashed([self._own(self.indexed)])} = {hashed([commas(self.indexed, 'wanted.')])}"
        found = f"select {outputs} from {self.table} t where {condition} {limit}"
        return f"select found.* from ({wanted}) wanted, lateral ({found}) found"

    def _own(self, columns: Sequence[str]) -> str:
        return commas((self.names[name] for name in columns), "t.")


def hashable(session: Session, rows: str, columns: Sequence[str]) -> list[str]:
    """Those of a query's columns whose type has a hash function."""
    with session.attempt(lambda error: not error.retryable):
        session.execute(
            f"select {hashed(columns)} from (select) o left join (select * from ({rows}) t limit 0) t on true"
        )
        return list(columns)
    middle = len(columns) // 2
    return [*hashable(session, rows, columns[:middle]), *hashable(session, rows, columns[middle:])] if middle else []
