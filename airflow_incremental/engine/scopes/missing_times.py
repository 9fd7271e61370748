"""Rows with no event time, which no batch would ever load."""

from __future__ import annotations

from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.sources.filters import ColumnRange, RowFilter
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column


def refuse(scope: Scope, column: Column) -> None:
    """Raise if the query has such rows. A backfill answers only for its window, so it does not look."""
    if scope.decision.mode == "backfill":
        return
    # A range with no end takes in the NULLs, and this one little else.
    rows = scope.query.reader.peek(RowFilter(ColumnRange(column, "9999-01-01")))
    if count := scope.run.session.value(f"select count(*) from {rows} as rows where {column.name} is null"):
        raise error(column, count)


def error(column: Column, count: int) -> IncrementalError:
    name = column.name.label
    return IncrementalError(
        f"{name} is NULL in {count:,} of the query's rows, so they belong to no batch.",
        f"Give them a time with coalesce(), or leave them out with: where {name} is not null",
    )
