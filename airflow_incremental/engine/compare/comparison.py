"""A query and a table that are to be compared."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_incremental.engine.sources.base import Into, Reader
from airflow_incremental.engine.sources.filters import DEST, Constants, RowFilter
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name


@dataclass(frozen=True)
class Comparison:
    """
    What is to be compared.

    :param names: the columns that count. Both the query and the table have them.
    :param key: all rows that agree in these columns, which are among the ``names``, fall in one part.
    :param condition: SQL, on the alias ``DEST``, for the stored rows that count.
    :param suspect: likewise, for the stored rows whose parts are to differ whatever they hold.
    :param columns: those to give the rows that are read, if not the query's. See ``Reader.copy`` for ``constants``.
    :param may_split_keys: the key is only a hint, to be dropped if it cannot be hashed.
    """

    reader: Reader
    table: Table
    names: Sequence[Name]
    key: Sequence[Name] = ()
    condition: str = "true"
    suspect: str = "false"
    columns: Sequence[Column] = ()
    constants: Constants = field(default_factory=dict)
    may_split_keys: bool = False

    @property
    def stored_columns(self) -> list[Column]:
        return [self.table.columns[name] for name in self.names]

    @property
    def incoming_columns(self) -> list[Column]:
        """The query's, each with the table's type if loading casts it to that without loss."""
        pairs = ((self.reader.columns[stored.name], stored) for stored in self.stored_columns)
        return [
            stored if stored.type.holds(own.type) and stored.collation == own.collation else own
            for own, stored in pairs
        ]

    def stored(self, outputs: str, condition: str = "true") -> str:
        """A query on the stored rows that count."""
        return f"select {outputs} from {self.table.relation} {DEST} where ({self.condition}) and {condition}"

    def spoiled(self, row_hash: str) -> str:
        """SQL for a stored row's hash, which is no longer that of its values if the row is suspect."""
        return f"({row_hash} # ((({self.suspect}) is true)::int * {secrets.randbits(62)}))"

    def read(self, row_filter: RowFilter, into: Into) -> int:
        return self.reader.copy(row_filter, self.columns or list(self.reader.columns.values()), self.constants, into)
