"""The operators that look at several rows together: GROUP BY, windows, and the set operations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from airflow_incremental.postgres.names import commas
from airflow_incremental.sql.relational import rows, syntax
from airflow_incremental.sql.relational.expressions import Expressions, columns_in
from airflow_incremental.sql.relational.nodes import Expression, Node, Unsupported
from airflow_incremental.sql.relational.operators import Filter, Lateral, Project, UnionAll
from airflow_incremental.sql.relational.partitioned import Aggregate, Total, Window
from airflow_incremental.sql.relational.syntax import Tree

_TOTALS = ("count", "sum", "avg")
_ANY_ORDER = (*_TOTALS, "min", "max", "bool_and", "bool_or", "every")
_ROWS_FRAME = 0x4


def is_aggregate(make: Expressions, tree: Tree) -> bool:
    return make.catalog.kinds.get(syntax.function_name(tree) or "") == "aggregate" and not is_window(tree)


def is_window(tree: Tree) -> bool:
    return "over" in tree.get("FuncCall", ())


def takes_rows_as_they_come(tree: Tree) -> bool:
    """Whether the result of an aggregate or a window function may follow an order that it does not state."""
    call, over = tree["FuncCall"], tree["FuncCall"].get("over", {})
    is_indifferent = syntax.function_name(tree) in _ANY_ORDER and not over.get("frameOptions", 0) & _ROWS_FRAME
    return not (is_indifferent or "agg_order" in call or "orderClause" in over)


def group(
    make: Expressions, node: Node, keys: list[Tree], trees: list[Tree], primary_keys: Mapping[str, set[str]]
) -> tuple[Node, list[Tree]]:
    """
    Group by the keys, and return the trees as values of a group.

    :param primary_keys: for a column of a table that has one, the columns of that key.
    """
    local = set(node.columns)
    parts = rows.collect(trees, lambda tree: is_aggregate(make, tree))
    if any((used := columns_in(part)) and not used & local for part in parts):
        raise Unsupported("a subquery has an aggregate that belongs to the query around it")
    node, by = rows.extend(make, node, keys)
    node, calls = rows.lift(make, node, parts, rows.is_subquery)
    names = [make.new_column() for _ in calls]
    trees = rows.substitute(trees, [*parts, *keys], [*names, *by])
    dependent = sorted(columns_in(trees) & local - set(by))
    if not all(name in primary_keys and primary_keys[name] <= set(by) for name in dependent):
        raise Unsupported("an expression in the select list could not be matched to GROUP BY")
    named = dict(zip(names, calls, strict=True))
    totals = {name: total for name, call in named.items() if (total := _total(make, call))}
    values = {name: make.value(call) for name, call in named.items()}
    return Aggregate([node], list(dict.fromkeys(by)), values, dependent, totals), trees


def windows(make: Expressions, node: Node, trees: list[Tree]) -> tuple[Node, list[Tree]]:
    """Add an operator for each PARTITION BY, and return the trees with columns in place of the calls."""
    parts = rows.collect(trees, is_window)
    node, calls = rows.lift(make, node, parts, rows.is_subquery)
    keys = [key for call in calls for key in call["FuncCall"]["over"].get("partitionClause", [])]
    node, columns = rows.extend(make, node, keys)
    names, by_key = [make.new_column() for _ in calls], dict[tuple[str, ...], dict[str, Expression]]()
    for name, call in zip(names, calls, strict=True):
        over = call["FuncCall"]["over"]
        by = sorted({columns[keys.index(key)] for key in over.get("partitionClause", [])})
        over = over | ({"partitionClause": list(map(syntax.column, by))} if by else {})
        by_key.setdefault(tuple(by), {})[name] = make.value({"FuncCall": {**call["FuncCall"], "over": over}})
    # The coarsest comes first, so that finer ones can be computed along with it. One without a key would take all
    # the others with it, so it comes last.
    for key in sorted(by_key, key=lambda key: (not key, len(key))):
        node = Window([node], list(key), by_key[key])
    return node, rows.substitute(trees, parts, names)


def set_operation(make: Expressions, operator: str, keeps_copies: bool, inputs: Sequence[Node]) -> Node:
    """UNION, INTERSECT or EXCEPT. The last two are a matter of counting each row's copies on either side."""
    names = [make.new_column() for _ in inputs[0].columns]
    if operator == "SETOP_UNION":
        union = _union(names, inputs)
        return union if keeps_copies else Aggregate([union], names)
    marks, (left, right) = ([make.new_column() for _ in inputs] for _ in range(2))
    marked = [_marked(make, node, side) for side, node in enumerate(inputs)]
    counts = dict(zip((left, right), marks, strict=True))
    calls = {name: Expression.of(f"count({mark})", mark) for name, mark in counts.items()}
    totals = {name: Total("count", Expression.of(mark, mark)) for name, mark in counts.items()}
    node: Node = Aggregate([_union([*names, *marks], marked)], names, calls, totals=totals)
    if operator == "SETOP_INTERSECT":
        copies = f"least({left}, {right})"
    else:
        copies = f"{left} - {right}" if keeps_copies else f"1 - {right}"
    node = Filter([node], [Expression.of(f"{copies} > 0", left, right)])
    if keeps_copies:
        number = make.new_column()
        node = Lateral([node], Expression.of(f"generate_series(1, {copies}) r({number})", left, right), [number])
    return rows.rename(make, node, names)


def _union(names: list[str], inputs: Sequence[Node]) -> Node:
    return UnionAll(list(inputs), dict(zip(names, zip(*(each.columns for each in inputs), strict=True), strict=True)))


def _marked(make: Expressions, node: Node, own: int) -> Node:
    marks = {make.new_column(): Expression.of("true" if side == own else "null::boolean") for side in range(2)}
    return Project([node], {name: Expression.of(name, name) for name in node.columns} | marks)


def _total(make: Expressions, tree: Tree) -> Total | None:
    call, function = tree["FuncCall"], commas(syntax.strings(tree["FuncCall"]["funcname"]))
    if function not in _TOTALS or call.get("agg_distinct") or len(call.get("args", [])) > 1:
        return None
    argument = call["args"][0] if "args" in call else syntax.TRUE
    factors = sorted(columns_in(argument)) if _is_polynomial(argument) else None
    if condition := call.get("agg_filter"):
        argument = {"CaseExpr": {"args": [{"CaseWhen": {"expr": condition, "result": argument}}]}}
    return Total(function, make.value(argument), factors)


def _is_polynomial(tree: Tree) -> bool:
    tree = syntax.uncast(tree, ["numeric"])
    if operation := tree.get("A_Expr"):
        sides = [operation[side] for side in ("lexpr", "rexpr") if side in operation]
        return syntax.strings(operation["name"]) in (["+"], ["-"], ["*"]) and all(map(_is_polynomial, sides))
    return "ColumnRef" in tree or bool(tree.get("A_Const", {}).keys() & {"ival", "fval"})
