"""
The relational operators, each of which can print itself as a SELECT over its inputs.

Every column in a tree has a name of its own, so nothing needs qualifying, and a correlated subquery refers to the
outer row just by using its names.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from airflow_incremental.postgres.names import Name, Relation, commas

# A CTE or a view is printed wherever it is read, so a chain that reads each one twice doubles at every link.
MAX_OPERATORS = 5000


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
        yield from _watches(each, node.conditions if isinstance(node, Filter) else ())
    for subquery in node.subqueries:
        yield from subquery.watches()


@dataclass(eq=False)
class Node(ABC):
    """
    An operator.

    :ivar free: the columns of outer queries that it refers to.
    :ivar stored: the table that holds its rows, if one does.
    """

    inputs: list[Node]

    def __post_init__(self) -> None:
        self.stored: Relation | None = None
        self.size: int = 1 + sum(child.size for child in self.children)
        if self.size > MAX_OPERATORS:
            raise Unsupported(f"with its views and CTEs written out, the query has over {MAX_OPERATORS:,} operators")
        self.reads_tables: bool = isinstance(self, Scan) or any(child.reads_tables for child in self.children)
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
        return [name for name in used if name in equated] or used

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
        """The input columns that its subqueries depend on."""
        tests = (each.columns for sub in self.subqueries for watch in sub.tests for each in watch.conditions)
        used = frozenset[str]().union(*tests, *(subquery.node.free for subquery in self.subqueries))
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


@dataclass(eq=False)
class Scan(Node):
    """A table. ``names`` gives the table's name for each column."""

    oid: int
    relation: Relation
    names: dict[str, Name]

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


@dataclass(eq=False)
class Project(Node):
    outputs: dict[str, Expression]

    def select(self, *inputs: str, also: Sequence[str] = ()) -> str:
        return f"select {commas([*_named(self.outputs), *also])} from ({inputs[0]}) t"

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
    """A call of count, sum or avg, which leaves out the rows for which ``argument`` is NULL."""

    function: str
    argument: Expression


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
        outputs = commas([*self.grouped, *_named(self.calls)])
        return f"select {outputs} from ({inputs[0]}) t group by {commas(self.grouped) or '()'}"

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
        return f"select {commas(['*', *_named(self.calls)])} from ({inputs[0]}) t"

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


def _named(outputs: dict[str, Expression]) -> list[str]:
    return [f"{expression} as {name}" for name, expression in outputs.items()]
