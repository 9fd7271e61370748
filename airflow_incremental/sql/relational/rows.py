"""Putting joins, filters and computed columns together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from airflow_incremental.sql.relational import syntax
from airflow_incremental.sql.relational.expressions import Expressions, columns_in, links_in
from airflow_incremental.sql.relational.nodes import Expression, Node, Subquery, Unsupported
from airflow_incremental.sql.relational.operators import Filter, Join, Lateral, OneRow, Project
from airflow_incremental.sql.relational.syntax import Tree


def inner_join(make: Expressions, items: Sequence[Node], trees: Sequence[Tree]) -> Node:
    """
    Join the items, two at a time, and apply each condition as early as can be.

    Conditions on an outer row come last. What lies below them is then the same for every outer row, so its changes
    are worked out once.
    """
    hoisted, trees = _hoist(make, list(trees))
    waiting = [*items, *hoisted]
    own = frozenset[str]().union(*(item.columns for item in waiting))
    conditions = [make.value(tree, is_condition=True) for tree in trees]
    correlated = [each for each in conditions if not each.columns <= own]
    nested = [each for each in conditions if each.columns <= own and each.subqueries]
    plain = [each for each in conditions if each.columns <= own and not each.subqueries]

    def take(*nodes: Node) -> list[Expression]:
        known = frozenset[str]().union(*(node.columns for node in nodes))
        found = [each for each in plain if each.columns <= known]
        plain[:] = [each for each in plain if not each.columns <= known]
        return found

    waiting = [_filtered(item, take(item)) for item in waiting] or [_filtered(OneRow([]), take())]
    joined = waiting.pop(0)
    while waiting:
        ready = [item for item in waiting if item.free & own <= set(joined.columns)]
        item = max(ready, key=lambda item: _closeness(joined, item, plain))
        waiting.remove(item)
        if item.free & own:
            joined = _filtered(_lateral(joined, item), take(joined, item))
        else:
            joined = Join([joined, item], "inner", take(joined, item))
    return _filtered(_filtered(joined, nested), correlated)


def outer_join(make: Expressions, kind: Literal["left", "full"], left: Node, right: Node, trees: list[Tree]) -> Node:
    if not (right.free.intersection(left.columns) or any(node.reads_tables for node in links_in(trees))):
        return Join([left, right], kind, [make.value(tree) for tree in trees])
    if kind == "full":
        raise Unsupported("the query has a subquery in the condition of a FULL JOIN")
    return _lateral(left, inner_join(make, [right], trees), is_outer=True)


def extend(make: Expressions, node: Node, trees: Sequence[Tree]) -> tuple[Node, list[str]]:
    """Add a column for each value that is not one already, and return the columns of all."""
    hoisted, trees = _hoist(make, list(trees))
    for each in hoisted:
        node = Join([node, each], "inner", [])
    outputs, names = {name: Expression.of(name, name) for name in node.columns}, list[str]()
    for position, tree in enumerate(trees):
        name = names[first] if (first := trees.index(tree)) < position else syntax.column_name(tree)
        if name not in outputs:
            name = make.new_column()
            outputs[name] = make.value(tree)
        names.append(name)
    return (Project([node], outputs) if len(outputs) > len(node.columns) else node), names


def rename(make: Expressions, node: Node, columns: Sequence[str]) -> Node:
    """Give just these columns, in this order, under new names."""
    return Project([node], {make.new_column(): Expression.of(name, name) for name in columns})


def select(make: Expressions, node: Node, columns: Sequence[str]) -> Node:
    """Like ``rename``, for a node that nothing else reads. If that only computes columns, it takes its place."""
    if isinstance(node, Project) and not any(each.subqueries or each.makes_rows for each in node.expressions):
        return Project(node.inputs, {make.new_column(): node.outputs[name] for name in columns})
    return rename(make, node, columns)


def lift(
    make: Expressions, node: Node, trees: list[Tree], is_wanted: Callable[[Tree], bool]
) -> tuple[Node, list[Tree]]:
    """Compute the wanted parts of the trees as columns, and return the trees with those in their place."""
    parts = collect(trees, is_wanted)
    node, names = extend(make, node, parts)
    return node, substitute(trees, parts, names)


def collect(trees: list[Tree], is_wanted: Callable[[Tree], bool]) -> list[Tree]:
    """The outermost parts that are wanted, each once."""
    found: list[Tree] = []

    def note(tree: Tree) -> Tree | None:
        if not is_wanted(tree):
            return None
        found.extend([tree] * (tree not in found))
        return tree

    syntax.rewrite(trees, note)
    return found


def substitute(trees: list[Tree], parts: list[Tree], names: Sequence[str]) -> list[Tree]:
    return list(syntax.rewrite(trees, lambda tree: syntax.column(names[parts.index(tree)]) if tree in parts else None))


def is_subquery(tree: Tree) -> bool:
    """Whether it is a subquery that reads tables. One of several columns counts along with its comparison."""
    link, comparison = tree.get("SubLink"), tree.get("A_Expr", {})
    if link:
        is_value = link["subLinkType"] != "EXPR_SUBLINK" or len(link["subselect"].columns) == 1
    else:
        is_value = "RowExpr" in comparison.get("lexpr", ()) and "SubLink" in comparison["rexpr"]
    return is_value and any(node.reads_tables for node in links_in(tree))


def _hoist(make: Expressions, trees: list[Tree]) -> tuple[list[Node], list[Tree]]:
    """Make a table of one row of each subquery that has the same value for all rows."""
    parts = collect(trees, lambda tree: is_subquery(tree) and not columns_in(tree))
    names = [make.new_column() for _ in parts]
    nodes: list[Node] = [Project([OneRow([])], {n: make.value(part)}) for n, part in zip(names, parts, strict=True)]
    return nodes, substitute(trees, parts, names)


def _closeness(joined: Node, item: Node, conditions: list[Expression]) -> tuple[bool, bool]:
    """How well the item joins. With no condition, a change on either side is paired with every row of the other."""
    known = {*joined.columns, *item.columns}
    usable = [each for each in conditions if each.columns <= known]
    return any(each.equated for each in usable), bool(usable or item.free)


def _filtered(node: Node, conditions: list[Expression]) -> Node:
    return Filter([node], conditions) if conditions else node


def _lateral(left: Node, right: Node, *, is_outer: bool = False) -> Node:
    return Lateral([left], Expression(("(", Subquery(right), ") r"), right.free), right.columns, is_outer)
