"""Putting a few keys into a filter as constants, in place of the table that lists them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from airflow_incremental.engine.sources.filters import Keys
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TEXT

_FEW_KEYS = 1000


def if_few(session: Session, table: Relation, key: Sequence[Name], outputs: Mapping[Name, Column]) -> Keys | None:
    """Read the listed keys, unless they are too many, or cannot safely be compared with the query's ``outputs``."""
    listed = catalog.columns_of(session, table)
    columns = [listed[name] for name in key]
    if not all(_is_comparable(column, outputs[column.name]) for column in columns):
        return None
    printed = commas(f"{name}::text" for name in key)
    rows = session.rows(f"select {printed} from (select distinct {commas(key)} from {table} limit {_FEW_KEYS + 1}) k")
    return Keys(columns, rows) if len(rows) <= _FEW_KEYS else None


def _is_comparable(stored: Column, incoming: Column) -> bool:
    """Whether a stored value, printed, means the same to the source whatever the settings of the two servers."""
    kind = incoming.type
    is_plain = kind.is_number or kind.is_time or TEXT.holds(kind) or kind.base == "uuid"
    return is_plain and stored.type.unconstrained == kind.unconstrained
