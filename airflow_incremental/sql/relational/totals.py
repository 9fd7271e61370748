"""
count, sum and avg as running totals, which a change adjusts without reading its group.

The totals are kept apart for each scale of a numeric, and for NaN and the infinities. So when the last 1.000 or the
last NaN leaves a group, its sum is again just what Postgres would print.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from airflow_incremental.postgres.names import commas
from airflow_incremental.postgres.types import ColumnType
from airflow_incremental.sql.relational.nodes import Expression
from airflow_incremental.sql.relational.operators import Project
from airflow_incremental.sql.relational.partitioned import Aggregate, Partitioned

_SUM_TYPES = {"smallint": "bigint", "integer": "bigint", "bigint": "numeric", "numeric": "numeric"}
# Of these types, equal values look the same. Otherwise a group must show one that a row of it still has.
_ONE_SPELLING = (
    *("smallint", "integer", "bigint", "boolean", "uuid", "text", "character varying"),
    *("date", "time without time zone", "timestamp with time zone", "timestamp without time zone"),
)


class Operand(NamedTuple):
    """A value's type. Under a collation of its own, equal texts can look different."""

    type: ColumnType
    is_collated: bool


@dataclass(eq=False)
class Totals(Partitioned):
    """
    The number of rows, as ``n``, and other totals, for each value of the ``grouped`` columns.

    :param counted: for each count, the column whose values it counts; ``summed`` likewise.
    """

    grouped: list[str]
    counted: dict[str, str]
    summed: dict[str, str]

    def select(self, *inputs: str) -> str:
        counts = (f"count({column})::numeric as {name}" for name, column in self.counted.items())
        sums = (f"sum({column})::numeric as {name}" for name, column in self.summed.items())
        return self._grouping(["count(*)::numeric as n", *counts, *sums], inputs[0], "count(*)")

    def adjusted(self, stored: str, changes: str, weight: str) -> str:
        """A query for what the ``stored`` totals become, after changes to the input that each have a weight."""
        counts = (f"{weight} * num_nonnulls({column})" for column in self.counted.values())
        sums = (f"{weight}::numeric * {column}" for column in self.summed.values())
        both = f"{stored} union all select {commas([*self.grouped, weight, *counts, *sums])} from ({changes}) t"
        return self._grouping([f"sum({name}) as {name}" for name in self.columns[len(self.grouped) :]], both, "sum(n)")

    @property
    def columns(self) -> list[str]:
        return [*self.grouped, "n", *self.counted, *self.summed]

    def _grouping(self, totals: list[str], rows: str, size: str) -> str:
        groups = commas(self.grouped) or "()"
        return f"select {commas([*self.grouped, *totals])} from ({rows}) t group by {groups} having {size} > 0"


def operands(node: Aggregate) -> dict[str, Expression] | None:
    """The values whose types ``split`` needs, by the names that it asks for. None if a call can never add up."""
    if not node.calls.keys() <= node.totals.keys():
        return None
    columns = [*node.grouped, *(factor for name in node.calls for factor in node.totals[name].factors or ())]
    return {name: Expression.of(name, name) for name in columns} | {n: node.totals[n].argument for n in node.calls}


def add_up(node: Aggregate, types: Mapping[str, Operand]) -> bool:
    """Whether all its sums are exact. Those of floats would drift."""
    return all(node.totals[name].function == "count" or _kind(types[name]) in _SUM_TYPES for name in node.calls)


def split(node: Aggregate, types: Mapping[str, Operand]) -> Totals:
    """Put running totals below the aggregate, and have it only add those up."""
    grouped = {name: Expression.of(name, name) for name in node.grouped}
    for name in node.grouped:
        if _kind(types[name]) not in _ONE_SPELLING or types[name].is_collated:
            grouped[f"{name}_text"] = Expression.of(f'row({name})::text collate "C"', name)
    values, counted, summed, calls, first_use = {}, {}, {}, {}, dict[str, str]()
    for name in node.calls:
        (function, argument, factors), kind = node.totals[name], _kind(types[name])
        stem = first_use.setdefault(str(argument), name)
        value, count, total, scale = (f"{stem}_{part}" for part in ("value", "count", "sum", "scale"))
        values[value], counted[count] = argument, value
        if function == "count":
            calls[name] = Expression.of(f"coalesce(sum({count}), 0)::bigint", count)
            continue
        summed[total], term, used = value, total, [total, count]
        if kind == "numeric" and factors is not None and all(_has_one_scale(types[each]) for each in factors):
            # The planner knows that a boolean makes few groups, and so keeps the aggregate parallel.
            numerics = [each for each in factors if _kind(types[each]) == "numeric"]
            grouped |= {f"{each}_nan": Expression.of(f"{each} = 'NaN'", each) for each in numerics}
        elif kind == "numeric":
            parts = ("coalesce(scale(", *argument.parts, "), ", *argument.parts, ")")
            grouped[scale], used = Expression(parts, argument.columns), [*used, scale]
            term = f"case when scale({scale}) is null then {scale} else {total} end"
        exact = f"sum({term}) filter (where {count} > 0)"
        text = f"({exact})::{_SUM_TYPES[kind]}" if function == "sum" else f"{exact} / sum({count})"
        calls[name] = Expression.of(text, *used)
    totals = Totals([Project(node.inputs, grouped | values)], node.by, list(grouped), counted, summed)
    node.inputs, node.calls = [totals], calls
    return totals


def _kind(column: Operand) -> str:
    return re.sub(r"\([\d,-]+\)", "", column.type.base)


def _has_one_scale(column: Operand) -> bool:
    """Whether it is an integer or a numeric(p, s), which cannot be infinite either."""
    return _kind(column) in _SUM_TYPES and column.type.base != "numeric"
