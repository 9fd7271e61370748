"""The operators that treat each row, or each pair of rows, on its own."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from airflow_incremental.postgres.names import Name, Relation, commas
from airflow_incremental.sql.relational.nodes import Expression, Node, conjunction, named


@dataclass(eq=False)
class Scan(Node):
    """A table. ``names`` gives the table's name for each column."""

    oid: int
    relation: Relation
    names: dict[str, Name]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reads_tables = True

    def select(self, *inputs: str) -> str:
        return f"select {commas(f'{name} as {column}' for column, name in self.names.items())} from {self.relation}"

    @property
    def columns(self) -> list[str]:
        return list(self.names)

    def keep(self, needed: Collection[str]) -> None:
        self.names = {column: name for column, name in self.names.items() if column in needed}


class OneRow(Node):
    """What a SELECT without FROM reads."""

    def select(self, *inputs: str) -> str:
        return "select"

    @property
    def columns(self) -> list[str]:
        return []


@dataclass(eq=False)
class Filter(Node):
    conditions: list[Expression]

    def select(self, *inputs: str) -> str:
        return f"select * from ({inputs[0]}) t where {conjunction(self.conditions)}"

    @property
    def expressions(self) -> Iterable[Expression]:
        return self.conditions

    @property
    def filters(self) -> Sequence[Expression]:
        return self.conditions


@dataclass(eq=False)
class Project(Node):
    outputs: dict[str, Expression]

    def select(self, *inputs: str, also: Sequence[str] = ()) -> str:
        return f"select {commas([*named(self.outputs), *also])} from ({inputs[0]}) t"

    @property
    def columns(self) -> list[str]:
        return list(self.outputs)

    @property
    def expressions(self) -> Iterable[Expression]:
        return self.outputs.values()

    def carries(self, column: str) -> str | None:
        return next((name for name, expression in self.outputs.items() if expression.column == column), None)

    def keep(self, needed: Collection[str]) -> None:
        before = self.outputs
        self.outputs = {name: each for name, each in before.items() if name in needed or each.makes_rows}
        # The key is among these, and a stored result must hold its key.
        self.outputs |= {name: before[name] for name in self.correlated if name in before}


@dataclass(eq=False)
class Lateral(Node):
    """Each input row with the rows of a function or a subquery, which gives the ``added`` columns."""

    item: Expression
    added: list[str]
    is_outer: bool = False

    def select(self, *inputs: str) -> str:
        return f"select * from ({inputs[0]}) t {'left ' * self.is_outer}join lateral {self.item} on true"

    @property
    def columns(self) -> list[str]:
        return [*self.inputs[0].columns, *self.added]

    @property
    def expressions(self) -> Iterable[Expression]:
        return [self.item]


@dataclass(eq=False)
class Join(Node):
    kind: Literal["inner", "left", "full"]
    conditions: list[Expression]
    outputs: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.outputs = [name for each in self.inputs for name in each.columns]
        super().__post_init__()

    def select(self, *inputs: str) -> str:
        joined = f"({inputs[0]}) l {self.kind} join ({inputs[1]}) r on {conjunction(self.conditions)}"
        return f"select {commas(self.outputs)} from {joined}"

    @property
    def columns(self) -> list[str]:
        return self.outputs

    @property
    def expressions(self) -> Iterable[Expression]:
        return self.conditions

    def keep(self, needed: Collection[str]) -> None:
        self.outputs = [name for name in self.outputs if name in needed]


@dataclass(eq=False)
class UnionAll(Node):
    """``outputs`` gives, for each column, the one that it takes from each input."""

    outputs: dict[str, tuple[str, ...]]

    def select(self, *inputs: str, also: Sequence[str] = ()) -> str:
        def branch(side: int) -> str:
            outputs = (f"{taken[side]} as {name}" for name, taken in self.outputs.items())
            return f"select {commas([*outputs, *also])} from ({inputs[side]}) t"

        return f"{branch(0)} union all {branch(1)}"

    @property
    def columns(self) -> list[str]:
        return list(self.outputs)

    @property
    def used(self) -> frozenset[str]:
        return frozenset().union(*self.outputs.values())

    def keep(self, needed: Collection[str]) -> None:
        self.outputs = {name: taken for name, taken in self.outputs.items() if name in needed}


@dataclass(eq=False)
class Sort(Node):
    """An order that something above may rely on. A table would lose it, so it carries no key upwards."""

    order: list[Expression]

    def select(self, *inputs: str) -> str:
        return f"select * from ({inputs[0]}) t order by {commas(self.order)}"

    @property
    def expressions(self) -> Iterable[Expression]:
        return self.order

    def carries(self, column: str) -> None:
        return None
