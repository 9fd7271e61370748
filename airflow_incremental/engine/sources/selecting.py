"""A selection as a Postgres query."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from airflow_incremental.engine.sources.selection import Selection, is_set
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, commas, literal
from airflow_incremental.postgres.nulls import has_null


def rows(query: object, names: Iterable[Name], selection: Selection, listed: str = "") -> str:
    """
    SQL, to stand after FROM, for the selected rows.

    :param query: the name of a view, or a SELECT in parentheses; ``names`` are its columns.
    :param listed: stands in for the selection's table of keys.
    """
    outputs, span, key = commas(names), selection.span, selection.key
    if selection.flagged:
        return f"(select {outputs} from {query} as query where {is_set(selection.flagged)})"
    if selection.listed:
        listed, partial = f"{listed or selection.listed} as listed", has_null(key)
        return f"""(
            select {outputs} from {query} as query where ({commas(key)}) in (select {commas(key)} from {listed})
            union all
            select {outputs} from {query} as query
            where ({partial}) and exists (select from {listed} where {partial}))"""
    if span is None:
        return str(query)
    if selection.whole_keys == "any":
        return f"({_sharing_a_key(query, outputs, key, span.condition())})"
    within = f"select {outputs} from {query} as query where {span.condition()}"
    if selection.whole_keys is None:
        return f"({within})"
    successors = _sharing_a_key(query, outputs, key, f"{span.column.name} is null")
    return f"({within} union all select * from ({successors}) successors where not {span.condition()})"


def select(rows: str, columns: Sequence[Column], constants: Mapping[Name, str | None]) -> str:
    outputs = (
        f"{literal(constants[column.name])}::{column.type} as {column.name}"
        if column.name in constants
        else column.name
        for column in columns
    )
    return f"select {commas(outputs)} from {rows} as model"


def _sharing_a_key(query: object, outputs: str, names: Sequence[Name], condition: str) -> str:
    """A SELECT of the rows whose key has a row that meets the condition."""
    key, partial = commas(names), has_null(names)
    # PARTITION BY takes NULLs as equal, and needs no join that could be planned badly.
    return f"""
        with picked as materialized (select distinct {key} from {query} as query where {condition})
        select {outputs} from {query} as query where ({key}) in (select {key} from picked)
        union all
        select {outputs} from (
            select *, bool_or({condition}) over (partition by {key}) as _incremental_picked
            from {query} as query where ({partial}) and exists (select from picked where {partial})
        ) with_nulls where _incremental_picked"""
