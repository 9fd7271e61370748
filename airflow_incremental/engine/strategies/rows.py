"""SQL that compares and hashes rows, whatever their types."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_incremental.engine.sources.filters import DEST, SOURCE
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, Relation, commas


def row_hash(columns: Iterable[Column]) -> str:
    """SQL for a value that is equal for rows that are. By way of text, since json or point have no equality."""
    return f"sha256(textsend(row({commas(map(normalized, columns))})::text))"


def normalized(column: Column, prefix: str = "") -> str:
    # 1.50 stored before its column was widened is the 1.5 that is read now.
    value = f"{prefix}{column.name}"
    if column.type.family != "numeric":
        return value
    if column.type.is_array:
        return f"array_dims({value}), array(select trim_scale(unnest({value})))"
    return f"trim_scale({value})"


def differ(names: list[Name]) -> str:
    """SQL for whether ``DEST`` and ``SOURCE`` differ. It compares stored bytes, so it needs no equality either."""
    return f"(row({commas(names, f'{DEST}.')})::record *<> row({commas(names, f'{SOURCE}.')})::record)"


def extreme(rows: Relation, column: Name | None, direction: str) -> str:
    """SQL for a column's lowest or highest value. Not min() or max(), which some types that sort do not have."""
    return f"(select {column} from {rows} where {column} is not null order by 1 {direction} limit 1)"
