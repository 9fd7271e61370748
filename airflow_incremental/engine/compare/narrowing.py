"""Reading only those rows of a query that may differ from a table's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.sources.base import Into, Reader
from airflow_incremental.engine.sources.filters import ALL_ROWS, DEST, Constants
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
    """

    reader: Reader
    table: Table
    names: Sequence[Name]
    key: Sequence[Name] = ()
    condition: str = "true"
    suspect: str = "false"
    columns: Sequence[Column] = ()
    constants: Constants = field(default_factory=dict)


@dataclass(frozen=True)
class Narrowed:
    """
    The parts that may differ. Outside them, the table and the query have the same rows.

    :param size: how many rows of the query were read.
    :param stored: a query for the stored rows of the same parts: ``tableoid``, ``ctid`` and all columns.
    :param matched: how many rows each side has outside those parts.
    :param why_whole: why all rows were read, if they were.
    """

    size: int
    stored: str
    matched: int = 0
    why_whole: str | None = None


def narrow(run: Run, comparison: Comparison, into: Into) -> Narrowed:
    """Put the query's rows of the parts that may differ in a new table. They are all of one instant."""
    reader = comparison.reader
    size = reader.copy(ALL_ROWS, comparison.columns or list(reader.columns.values()), comparison.constants, into)
    stored = f"select tableoid, ctid, * from {comparison.table.relation} {DEST} where ({comparison.condition})"
    return Narrowed(size, stored, why_whole="the rows are compared one by one")
