"""Finding the columns of a Postgres query that are bare literals, which may take a stored column's type."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from airflow_incremental.engine.sources import user_sql
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TEXT


def noted(session: Session, query: Rendered, columns: dict[Name, Column], stored: Table | None) -> dict[Name, Column]:
    if stored is None:
        return columns
    return {name: _noting_untyped(session, query, each, columns, stored) for name, each in columns.items()}


def _noting_untyped(
    session: Session, query: Rendered, column: Column, columns: Mapping[Name, Column], table: Table
) -> Column:
    stored = table.columns.get(column.name)
    if column.type != TEXT or stored is None or stored.type.holds(TEXT):
        return column
    # The catalog calls a bare literal text, but unlike real text it lets a UNION make it an integer.
    probe = commas("null::integer" if name == column.name else "null" for name in columns)
    try:
        with session.savepoint():
            session.execute(f"explain ({user_sql.query_text(query)}\n) union all select {probe}")
    except DatabaseError as error:
        if error.retryable:
            raise
        return replace(column, untyped=error.is_about_values)
    return replace(column, untyped=True)
