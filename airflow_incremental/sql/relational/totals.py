"""
count, sum and avg as running totals, which a change adjusts without reading its group.

The totals are kept apart for each scale of a numeric, and for NaN and the infinities. So when the last 1.000 or the
last NaN leaves a group, its sum is again just what Postgres would print.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_incremental.postgres.names import commas
from airflow_incremental.sql.relational.nodes import Aggregate, Expression, Partitioned, Project

_SUM_TYPES = {"smallint": "bigint", "integer": "bigint", "bigint": "numeric", "numeric": "numeric"}
# Of these types, equal values look the same. Otherwise a group must show one that a row of it still has.
_ONE_SPELLING = (
    *("smallint", "integer", "bigint", "boolean", "uuid", "text", "character varying"),
    *("date", "time without time zone", "timestamp with time zone", "timestamp without time zone"),
)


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


def operands(node: Aggregate) -> list[Expression] | None:
    """The values whose types ``split`` needs, or None if a call can never add up."""
    if not node.calls.keys() <= node.totals.keys():
        return None
    return [*(Expression.of(name, name) for name in node.grouped), *(node.totals[n].argument for n in node.calls)]


def add_up(node: Aggregate, types: Sequence[str]) -> bool:
    """Whether all its sums are exact. Those of floats would drift."""
    arguments = zip(node.calls, types[len(node.grouped) :], strict=True)
    return all(node.totals[name].function == "count" or kind in _SUM_TYPES for name, kind in arguments)


def split(node: Aggregate, types: Sequence[str]) -> Totals:
    """Put running totals below the aggregate, and have it only add those up."""
    values = {name: Expression.of(name, name) for name in node.grouped}
    for name, kind in zip(node.grouped, types, strict=False):
        if kind not in _ONE_SPELLING:
            values[f"{name}_text"] = Expression.of(f'row({name})::text collate "C"', name)
    grouped, counted, summed, calls, first_use = list(values), {}, {}, {}, dict[str, str]()
    for name, kind in zip(node.calls, types[len(node.grouped) :], strict=True):
        function, argument = node.totals[name]
        stem = first_use.setdefault(str(argument), name)
        value, count, total, scale = (f"{stem}_{part}" for part in ("value", "count", "sum", "scale"))
        values[value], counted[count] = argument, value
        if function == "count":
            calls[name] = Expression.of(f"coalesce(sum({count}), 0)::bigint", count)
            continue
        summed[total], exact, used = value, f"sum({total}) filter (where {count} > 0)", [total, count]
        if kind == "numeric":
            parts = ("coalesce(scale(", *argument.parts, "), ", *argument.parts, ")")
            values[scale], used = Expression(parts, argument.columns), [*used, scale]
            grouped += [scale] * (scale not in grouped)
            exact = f"sum(case when scale({scale}) is null then {scale} else {total} end)"
        text = f"({exact})::{_SUM_TYPES[kind]}" if function == "sum" else f"{exact} / sum({count})"
        calls[name] = Expression.of(text, *used)
    totals = Totals([Project(node.inputs, values)], node.by, grouped, counted, summed)
    node.inputs, node.calls = [totals], calls
    return totals
