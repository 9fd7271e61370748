"""Casts that are proven, on the actual values, to lose nothing."""

from __future__ import annotations

from psycopg2 import errorcodes

from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import ColumnType


def cast(session: Session, value: object, source: ColumnType, target: ColumnType) -> str:
    """SQL that converts a value, by way of text between types that Postgres has no cast for."""
    if source.widened_for(target):
        return f"{value}::{target}"
    with session.attempt(lambda error: error.code == errorcodes.CANNOT_COERCE):
        session.execute(f"select null::{source.base}::{target.base}")
        return f"{value}::{target}"
    return f"{value}::text::{target}"


def literal_type(target: ColumnType) -> ColumnType:
    """What a bare literal bound for the target means: the same kind of value, with nothing cut off."""
    uncut = {"date": "timestamp without time zone", "real": "numeric"}.get(target.family, target.family)
    return ColumnType.of(uncut + "[]" * target.is_array)


def first_loss(session: Session, rows: object, column: Column, target: ColumnType) -> str | None:
    """Describe a value of the column that would not come back unchanged from the target type, if there is one."""
    source = literal_type(target) if column.untyped else column.type.unconstrained
    value = f"{column.name}::{source}"
    returned = cast(session, cast(session, value, source, target), target, source)
    # 1.50 equals 1.5; other types are compared as text, since some (json, point) have no equality.
    suffix = "" if source.family == "numeric" else '::text collate "C"'
    try:
        with session.savepoint():
            lost = session.value(f"""
                select left({column.name}::text, 100) from {rows} as checked
                where {returned}{suffix} is distinct from {value}{suffix} limit 1""")
    except DatabaseError as error:
        if not error.is_about_values:
            raise
        return error.primary
    return None if lost is None else f"{lost!r} would change"
