"""The names that a query can use, and what they stand for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from airflow_incremental.sql.relational import syntax
from airflow_incremental.sql.relational.nodes import Node, Unsupported
from airflow_incremental.sql.relational.syntax import Tree

Columns = list[tuple[str, Tree]]


class Result(NamedTuple):
    """A query's tree, and the name that the query gives each of its columns."""

    node: Node
    names: list[str]


class Item(NamedTuple):
    """Part of a FROM clause: tables that are yet to be joined by the conditions, and the names that it brings."""

    nodes: list[Node]
    conditions: list[Tree]
    columns: Columns
    aliases: dict[str, Columns]


@dataclass(frozen=True)
class Scope:
    """The names that one level of a query can use."""

    outer: Scope | None = None
    ctes: dict[str, Result] = field(default_factory=dict)
    items: Sequence[Item] = ()
    subqueries: list[tuple[Tree, Node]] = field(default_factory=list)

    def find(self, *names: str) -> Tree:
        for item in self.items:
            columns = item.aliases.get(names[0], []) if len(names) == 2 else item.columns
            if found := next((tree for name, tree in columns if name == names[-1]), None):
                return found
        if self.outer is None or len(names) > 2:
            raise Unsupported(f"the query uses {'.'.join(names)}, which is not a plain column")
        return self.outer.find(*names)

    def cte(self, name: str) -> Result | None:
        return self.ctes.get(name) or (self.outer.cte(name) if self.outer else None)

    def seeing(self, *items: Item) -> Scope:
        return replace(self, items=[*items, *self.items], subqueries=[])

    def above(self) -> Scope:
        """The scope without the tables of its own FROM."""
        return Scope(self.outer, self.ctes)


def aliased(names: list[str], aliases: list[Tree]) -> list[str]:
    return syntax.strings(aliases) + names[len(aliases) :]
