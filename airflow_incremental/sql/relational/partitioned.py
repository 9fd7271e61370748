"""The operators that look at all the rows of a group or a partition together."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from airflow_incremental.postgres.names import commas
from airflow_incremental.sql.relational.nodes import Expression, Node, named


@dataclass(eq=False)
class Partitioned(Node):
    """An operator whose input rows affect each other only if they are equal in the columns ``by``."""

    by: list[str]

    @property
    def key(self) -> Sequence[str] | None:
        return self.by

    def carries(self, column: str) -> str | None:
        return column if column in self.by else None

    @property
    def used(self) -> frozenset[str]:
        return super().used.union(self.by)


class Total(NamedTuple):
    """
    A call of count, sum or avg, which leaves out the rows for which ``argument`` is NULL.

    :param factors: the columns that the argument is made of, if only by adding, subtracting and multiplying.
    """

    function: str
    argument: Expression
    factors: Sequence[str] | None = None


@dataclass(eq=False)
class Aggregate(Partitioned):
    """
    GROUP BY, or DISTINCT if it has no calls.

    :param dependent: columns that are grouped too, since a primary key in ``by`` determines them.
    :param totals: those of the calls that may add up.
    """

    calls: dict[str, Expression] = field(default_factory=dict)
    dependent: list[str] = field(default_factory=list)
    totals: dict[str, Total] = field(default_factory=dict)

    def select(self, *inputs: str) -> str:
        outputs = commas([*self.grouped, *named(self.calls)])
        return f"select {outputs} from ({inputs[0]}) t group by {commas(self.grouped) or '()'}"

    def ungroup(self, columns: Collection[str]) -> None:
        """Take these dependent columns from any row of the group, since they cannot be grouped by."""
        self.calls |= {
            name: Expression.of(f"(array_agg({name}))[1]", name) for name in self.dependent if name in columns
        }
        self.dependent = [name for name in self.dependent if name not in columns]

    @property
    def grouped(self) -> list[str]:
        return [*self.by, *self.dependent]

    @property
    def columns(self) -> list[str]:
        return [*self.grouped, *self.calls]

    @property
    def expressions(self) -> Iterable[Expression]:
        return self.calls.values()

    @property
    def used(self) -> frozenset[str]:
        return super().used.union(self.dependent)

    def keep(self, needed: Collection[str]) -> None:
        self.calls = {name: call for name, call in self.calls.items() if name in needed}
        self.dependent = [name for name in self.dependent if name in needed]


@dataclass(eq=False)
class Window(Partitioned):
    calls: dict[str, Expression]

    def select(self, *inputs: str) -> str:
        return f"select {commas(['*', *named(self.calls)])} from ({inputs[0]}) t"

    @property
    def columns(self) -> list[str]:
        return [*self.inputs[0].columns, *self.calls]

    @property
    def expressions(self) -> Iterable[Expression]:
        return self.calls.values()

    @property
    def key(self) -> Sequence[str] | None:
        return self.by if self.calls else None

    def carries(self, column: str) -> str | None:
        return super().carries(column) if self.calls else column

    def keep(self, needed: Collection[str]) -> None:
        self.calls = {name: call for name, call in self.calls.items() if name in needed}
        self.by = self.by if self.calls else []


@dataclass(eq=False)
class First(Partitioned):
    """The first rows in some order: one for each key under DISTINCT ON, or those that a ``limit`` clause leaves."""

    order: list[Expression]
    limit: Expression | None = None

    def select(self, *inputs: str) -> str:
        distinct, order = f"distinct on ({commas(self.by)})" if self.by else "", commas([*self.by, *self.order])
        return f"select {distinct} * from ({inputs[0]}) t {order and f'order by {order}'} {self.limit or ''}"

    @property
    def expressions(self) -> Iterable[Expression]:
        return [*self.order, *filter(None, [self.limit])]
