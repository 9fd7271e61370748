"""
Deciding which results to store.

A filter or a join can tell its changes from those of its inputs. A group, a window or a row with a subquery cannot: it
is computed again for the keys that changed, and compared with what it gave before. So its result is stored. The
operators above it are stored along with it for as long as they keep its key, and if that reaches the top, the target
itself is the store.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from airflow_incremental.postgres.names import Name, null_test
from airflow_incremental.sql.relational import totals
from airflow_incremental.sql.relational.nodes import Expression, Node, bottom_up
from airflow_incremental.sql.relational.operators import Filter, Join, Lateral, Project, Scan, Sort, UnionAll
from airflow_incremental.sql.relational.partitioned import Aggregate, First, Partitioned, Window


class Advisor(Protocol):
    """Answers the questions that take a database."""

    def types_for_totals(self, node: Aggregate, operands: dict[str, Expression]) -> Mapping[str, totals.Operand] | None:
        """The types of an aggregate's operands, if running totals would suit it."""

    def incomparable(self, node: Node) -> Collection[str]:
        """The node's columns whose type has no equality."""


@dataclass(frozen=True)
class Segment:
    """
    A run of operators, from the bottom up, that is computed by key and stored.

    :param key: the columns of the result that repeat the bottom operator's key.
    """

    operators: list[Node]
    key: list[str]

    @property
    def bottom(self) -> Node:
        return self.operators[0]

    @property
    def top(self) -> Node:
        return self.operators[-1]

    def over(self, rows: str) -> str:
        """A query for its result, from one for the input of its bottom operator."""
        for operator in self.operators:
            rows = operator.select(rows)
        return rows


@dataclass(frozen=True)
class Layout:
    """
    A tree, and its segments.

    :param segments: those with a table of their own, each after those that it reads.
    :param last: the one that ends in the target, if one does.
    """

    root: Node
    segments: list[Segment]
    last: Segment | None

    def needs(self) -> dict[int, list[Name]]:
        """The columns that are read from each table."""
        found = defaultdict[int, set[Name]](set)
        for node in bottom_up(self.root):
            if isinstance(node, Scan):
                found[node.oid].update(node.names.values())
        return {oid: sorted(names, key=str) for oid, names in found.items()}

    def lookups(self) -> list[tuple[Node, str]]:
        """The columns of tables and stored results by which a refresh looks rows up, and which thus want an index."""
        wanted = [
            (each, name)
            for node in bottom_up(self.root)
            if isinstance(node, Join | Filter)
            for condition in node.conditions
            if len(condition.equated) > 1
            for name in condition.equated
            for each in node.inputs
        ]
        for segment in filter(None, [*self.segments, self.last]):
            node = segment.bottom
            if not (isinstance(node, totals.Totals) or isinstance(node.inputs[0], totals.Totals)):
                wanted += [(node.inputs[0], name) for name in node.key or ()]
            wanted += [(w.node, name) for w in node.watches for each in w.conditions for name in each.equated]
        return list(dict.fromkeys(found for node, name in wanted for found in _origins(node, name)))


def stamp(node: Node, column: str) -> Expression | None:
    """The expression, if in every row the column is just the time of the run."""
    if isinstance(node, Project):
        value = node.outputs[column]
        return stamp(node.inputs[0], value.column) if value.column else value if value.is_stamp else None
    if isinstance(node, Join):
        kept = node.inputs[: {"inner": 2, "left": 1, "full": 0}[node.kind]]
    else:
        kept = node.inputs if isinstance(node, Filter | Lateral | Window | First | Sort) else []
    return next((stamp(each, column) for each in kept if column in each.columns), None)


def prune(root: Node, outputs: Sequence[str]) -> None:
    """Drop the columns that the outputs do not depend on."""
    needed = defaultdict[Node, set[str]](set, {root: set(outputs)})
    nodes = bottom_up(root)
    for node in reversed(nodes):
        if node not in needed:
            continue
        node.keep(needed[node])
        for each in node.inputs:
            needed[each] |= needed[node] | node.used
        for subquery in node.subqueries:
            needed[subquery.node].update(subquery.node.columns)


def lay_out(root: Node, advisor: Advisor) -> Layout:
    segments, growing = list[Segment](), dict[Node, Segment]()
    readers = Counter(child for node in bottom_up(root) for child in node.children)
    for join in (node for node in bottom_up(root) if isinstance(node, Join)):
        for side in join.inputs[{"inner": 0, "left": 1, "full": 2}[join.kind] :]:
            for column in (name for each in join.conditions for name in each.equated if name in side.columns):
                _skip_null_key(side, column, readers)
    for node in bottom_up(root):
        if isinstance(node, Aggregate) and node.dependent and not node.free:
            node.ungroup(advisor.incomparable(node.inputs[0]))
        below = growing.get(node.inputs[0]) if len(node.inputs) == 1 and readers[node.inputs[0]] == 1 else None
        if below and not (node.free or node.watches or isinstance(node, Sort)):
            key = [name for name in map(node.carries, below.key) if name]
            if len(key) == len(below.key):
                growing[node] = Segment([*growing.pop(below.top).operators, node], key)
                continue
        segments += [growing.pop(child) for child in dict.fromkeys(node.children) if child in growing]
        if node.free or not node.reads_tables or node.key is None:
            continue
        if isinstance(node, Aggregate) and (operands := totals.operands(node)) is not None:
            types = advisor.types_for_totals(node, operands)
            if types is not None:
                segments.append(Segment([totals.split(node, types)], node.by))
        if node.watches and node.key:
            node.incomparable = advisor.incomparable(node.inputs[0])
        growing[node] = Segment([node], list(node.key))
    order = {node: position for position, node in enumerate(bottom_up(root))}
    return Layout(root, sorted(segments, key=lambda segment: order[segment.top]), growing.get(root))


def _skip_null_key(node: Node, column: str, readers: Counter[Node]) -> None:
    """Leave out the group whose key is NULL, which joins nothing. Under an optional reference it is the largest."""
    if readers[node] != 1 or len(node.inputs) != 1 or node.free:
        return
    below = next((name for name in node.inputs[0].columns if node.carries(name) == column), None)
    if below:
        _skip_null_key(node.inputs[0], below, readers)
    if below and isinstance(node, Partitioned):
        node.inputs = [Filter(node.inputs, [Expression.of(null_test(below, null=False), below)])]
        readers[node.inputs[0]] = 1


def _origins(node: Node, column: str) -> Iterator[tuple[Node, str]]:
    if column not in node.columns:
        return
    if node.stored or isinstance(node, Scan):
        yield node, column
        return
    if isinstance(node, UnionAll):
        taken: Sequence[str | None] = node.outputs[column]
    else:
        taken = [node.outputs[column].column if isinstance(node, Project) else column] * len(node.inputs)
    for each, name in zip(node.inputs, taken, strict=True):
        yield from _origins(each, name or "")
