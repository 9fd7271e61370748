"""
What all relational operators share. Each can print itself as a SELECT over its inputs.

Every column in a tree has a name of its own, so nothing needs qualifying, and a correlated subquery refers to the
outer row just by using its names.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from airflow_incremental.postgres.names import Relation

# A CTE or a view is printed wherever it is read, so a chain that reads each one twice doubles at every link.
MAX_OPERATORS = 5000
# Walking a tree takes up to four Python frames a level.
MAX_DEPTH = 200


class Unsupported(Exception):
    """A query that has no tree. The message says why, and fits after "because"."""


@dataclass(frozen=True)
class Expression:
    """
    SQL for a value, or for an item of FROM.

    :param columns: all that it refers to outside its subqueries' own tables.
    :param equated: if it is an equality, the columns that stand alone on either side.
    :param is_stamp: it is just the time of the run.
    """

    parts: tuple[str | Subquery, ...]
    columns: frozenset[str] = frozenset()
    equated: tuple[str, ...] = ()
    makes_rows: bool = False
    reads_clock: bool = False
    is_stamp: bool = False

    @classmethod
    def of(cls, sql: str, *columns: str) -> Expression:
        return cls((sql,), frozenset(columns))

    def __str__(self) -> str:
        return "".join(part if isinstance(part, str) else part.node.sql for part in self.parts)

    @property
    def column(self) -> str | None:
        """The column, if it is nothing else."""
        return next((name for name in self.columns if self.parts == (name,)), None)

    @property
    def subqueries(self) -> list[Subquery]:
        return [part for part in self.parts if isinstance(part, Subquery)]


class Watch(NamedTuple):
    """A change in ``node`` matters to an outer row only if the two rows meet all the conditions."""

    node: Node
    conditions: Sequence[Expression] = ()


@dataclass(frozen=True, eq=False)
class Subquery:
    """A query within an expression. IN, ANY and ALL have ``tests`` for which of its rows matter."""

    node: Node
    tests: Sequence[Watch] = ()

    def watches(self) -> Iterator[Watch]:
        """The largest parts of it that read tables and do not depend on the outer row."""
        return iter(self.tests) if self.tests and not self.node.free else _watches(self.node)


def _watches(node: Node, conditions: Sequence[Expression] = ()) -> Iterator[Watch]:
    if not node.free:
        yield Watch(node, conditions)
        return
    for each in node.inputs:
        yield from _watches(each, node.filters)
    for subquery in node.subqueries:
        yield from subquery.watches()


@dataclass(eq=False)
class Node(ABC):
    """
    An operator.

    :ivar free: the columns of outer queries that it refers to.
    :ivar stored: the table that holds its rows, if one does.
    :ivar incomparable: the input columns that cannot be its key, such as json ones.
    """

    inputs: list[Node]

    def __post_init__(self) -> None:
        self.stored: Relation | None = None
        self.incomparable: Collection[str] = ()
        self.size: int = 1 + sum(child.size for child in self.children)
        if self.size > MAX_OPERATORS:
            raise Unsupported(f"with its views and CTEs written out, the query has over {MAX_OPERATORS:,} operators")
        self.depth: int = 1 + max((child.depth for child in self.children), default=0)
        if self.depth > MAX_DEPTH:
            raise Unsupported(f"the query is more than {MAX_DEPTH} operators deep")
        self.reads_tables: bool = any(child.reads_tables for child in self.children)
        used = self.used.union(*(each.free for each in self.inputs))
        self.free: frozenset[str] = used.difference(*(each.columns for each in self.inputs))

    @abstractmethod
    def select(self, *inputs: str) -> str:
        """The SELECT that applies it to the given queries, which stand for its inputs."""

    @property
    def columns(self) -> list[str]:
        return self.inputs[0].columns

    @property
    def expressions(self) -> Iterable[Expression]:
        return ()

    @property
    def filters(self) -> Sequence[Expression]:
        """Conditions that an input row must meet to have any effect."""
        return ()

    @property
    def key(self) -> Sequence[str] | None:
        """
        The input columns by which it must be computed again, or None if each input row is on its own.

        A row with a subquery depends on other tables too. Any columns would do as its key, and those by which the
        subquery finds its rows are the likeliest to have an index.
        """
        if not self.watches:
            return None
        conditions = [condition for watch in self.watches for condition in watch.conditions]
        equated, used = {name for each in conditions for name in each.equated}, self.correlated
        choices = ([name for name in used if name in equated], used, filter(self.carries, self.inputs[0].columns))
        return next(filter(None, ([name for name in each if name not in self.incomparable] for each in choices)), [])

    def carries(self, column: str) -> str | None:
        """The output that repeats an input column, provided that rows which differ in it never affect each other."""
        return column

    def keep(self, needed: Collection[str]) -> None:  # noqa: B027
        """Drop the outputs that are not needed, where that saves anything."""

    @property
    def sql(self) -> str:
        """A query for its present rows."""
        return f"select * from {self.stored}" if self.stored else self.definition

    @property
    def definition(self) -> str:
        return self.select(*(each.sql for each in self.inputs))

    @property
    def used(self) -> frozenset[str]:
        return frozenset().union(*(expression.columns for expression in self.expressions))

    @property
    def subqueries(self) -> list[Subquery]:
        return [subquery for expression in self.expressions for subquery in expression.subqueries]

    @property
    def children(self) -> list[Node]:
        return [*self.inputs, *(subquery.node for subquery in self.subqueries)]

    @property
    def correlated(self) -> list[str]:
        """The input columns in its expressions that have a subquery."""
        used = frozenset[str]().union(*(each.columns for each in self.expressions if each.subqueries))
        return [name for name in self.inputs[0].columns if name in used]

    @cached_property
    def watches(self) -> list[Watch]:
        """What its subqueries read, with those conditions that can be tested on an input row alone."""
        found = []
        for node, conditions in (watch for subquery in self.subqueries for watch in subquery.watches()):
            known = {*node.columns, *self.inputs[0].columns}
            usable = [each for each in conditions if each.columns <= known and not each.subqueries]
            found += [Watch(node, usable)] * node.reads_tables
        return found


def conjunction(conditions: Iterable[Expression]) -> str:
    return " and ".join(f"({condition})" for condition in conditions) or "true"


def bottom_up(root: Node) -> list[Node]:
    """Each node once, after all that it reads."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in found:
            for child in node.children:
                visit(child)
            found[node] = None

    visit(root)
    return list(found)


def named(outputs: dict[str, Expression]) -> list[str]:
    return [f"{expression} as {name}" for name, expression in outputs.items()]
