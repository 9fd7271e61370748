"""Comparing a table's columns with a query's. Pure: the run and the schema-diff task share it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from airflow_incremental.engine.query import Query
from airflow_incremental.engine.result import Action, SchemaChange
from airflow_incremental.model.options import OnSchemaChange
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name


class _Policy(NamedTuple):
    added: Action
    removed: Action
    wider: Action
    other: Action


# "fit" and "cast" depend on the values: the first widens if they do not fit, the second fails.
_POLICIES: dict[OnSchemaChange, _Policy] = {
    "ignore": _Policy(added="skip", removed="refuse", wider="fit", other="cast"),
    "fail": _Policy(added="refuse", removed="refuse", wider="refuse", other="refuse"),
    "append_new_columns": _Policy(added="add", removed="keep", wider="widen", other="cast"),
    "sync_all_columns": _Policy(added="add", removed="drop", wider="widen", other="alter"),
    "full_refresh": _Policy(added="rebuild", removed="rebuild", wider="rebuild", other="rebuild"),
}


def compare(
    table: Mapping[Name, Column],
    query: Mapping[Name, Column],
    mode: OnSchemaChange,
    stamp: Name | None,
    provided: Collection[Name],
) -> list[SchemaChange]:
    """List the differences. The ``provided`` columns, the stamp among them, are the provider's and always added."""
    changes = []
    for name, incoming in query.items():
        policy = _POLICIES["append_new_columns" if name in provided else mode]
        stored = table.get(name)
        if stored is None:
            changes.append(SchemaChange(name.text, "added", None, str(incoming.type), policy.added))
        elif not (stored.generated or incoming.untyped or name == stamp or stored.type.holds(incoming.type)):
            action = policy.wider if can_widen(stored, incoming) else policy.other
            changes.append(SchemaChange(name.text, "changed", str(stored.type), str(incoming.type), action))
    changes += [
        SchemaChange(name.text, "removed", str(stored.type), None, _POLICIES[mode].removed)
        for name, stored in table.items()
        if name not in query and not stored.self_filling
    ]
    return changes


def compare_exactly(table: Mapping[Name, Column], query: Query) -> list[SchemaChange]:
    """List the differences for a table that must have just the query's types, not ones that hold its values."""
    changes = compare(table, query.columns, "full_refresh", query.stamp, query.provided)
    listed = {Name(change.column) for change in changes} | {query.stamp}
    return changes + [
        SchemaChange(name.text, "changed", stored.type_sql, query.columns[name].type_sql, "rebuild")
        for name, stored in table.items()
        if name in query.columns and name not in listed and not (stored.generated or stored.identity)
        if stored.type_sql != query.columns[name].type_sql
    ]


def why_rebuilt_exactly(
    table: Table, query: Query, changes: list[SchemaChange], is_new_query: Callable[[], bool]
) -> str | None:
    """Why a table that must have just the query's columns cannot be kept, given what ``compare_exactly`` found."""
    columns = query.reader.columns
    # A table that was refilled in place keeps its order, so that is asked only of a new query.
    has_moved = [name for name in table.columns if name in columns] != list(columns)
    is_due = any(change.action == "rebuild" for change in changes) or (has_moved and is_new_query())
    return "the query's columns have changed" if is_due else None


def can_widen(stored: Column, incoming: Column) -> bool:
    # Widening a domain would drop its constraints.
    return not stored.type.is_domain and stored.type.widened_for(incoming.type) is not None
