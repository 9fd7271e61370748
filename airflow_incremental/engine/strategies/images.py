"""One value that stands for a whole row, to group and pair rows by."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import commas


def image(columns: Iterable[Column]) -> str:
    """SQL for a value that is equal for rows that are. By way of text, since json or point have no equality."""
    return f"sha256(textsend(row({commas(map(plain, columns))})::text))"


def plain(column: Column, prefix: str = "") -> str:
    # 1.50 stored before its column was widened is the 1.5 that is read now.
    value = f"{prefix}{column.name}"
    if column.type.family != "numeric":
        return value
    if column.type.is_array:
        return f"array_dims({value}), array(select trim_scale(unnest({value})))"
    return f"trim_scale({value})"
