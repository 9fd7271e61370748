"""
Finding the comparisons that put a ceiling on one of a query's output columns, as ``updated_at < '2024-03-01'`` does.

Raising a ceiling adds only rows above the old one. Raising any other bound can add rows anywhere.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from airflow_incremental.sql import parser, tables
from airflow_incremental.sql.parser import Node

# These keep the order of values, so a ceiling on their argument is one on their result. By the argument's position.
_ORDER_KEEPING = {"max": 0, "date_trunc": 1}


def find(statement: Node, column: str) -> set[int]:
    """The locations of the ``<`` and ``<=`` that bound the output ``column``, under that same name."""
    references = [(table, cte) for table, cte in tables.references(statement) if cte]
    readers = Counter(id(cte) for _, cte in references)
    # A bound within a CTE that is read twice also chooses the rows of its other use.
    ctes = {id(table): cte for table, cte in references if readers[id(cte)] == 1}
    select = statement["stmt"].get("SelectStmt", {})
    return {comparison["location"] for comparison in _in_select(select, column.lower(), ctes)}


def _in_select(select: Node, column: str, ctes: dict[int, Node]) -> list[Node]:
    if "larg" in select:
        # A branch that reached higher than the other would take the checkpoint past that one's ceiling.
        left, right = (_in_select(select[side], column, ctes) for side in ("larg", "rarg"))
        return left + right if _bounds(left) == _bounds(right) else []
    origins, conditions, found = _origins(select, column), [select.get("whereClause", {})], []

    def is_origin(alias: str) -> bool:
        return bool(origins) and (not alias or alias in origins or "" in origins)

    def is_column(value: Node) -> bool:
        alias, name = _column(value)
        return name == column and is_origin(alias)

    items = list(select.get("fromClause", ()))
    while items:
        ((kind, item),) = items.pop().items()
        if kind == "JoinExpr":
            items += [item["larg"], item["rarg"]]
            conditions += [item.get("quals", {})] * (item["jointype"] == "JOIN_INNER")
            continue
        alias, cte = item.get("alias", {}), ctes.get(id(item), {})
        is_renamed = "colnames" in alias or "aliascolnames" in cte
        inner = (item.get("subquery") or cte.get("ctequery", {})).get("SelectStmt")
        if inner and not is_renamed and is_origin(alias.get("aliasname", item.get("relname", "?")).lower()):
            found += _in_select(inner, column, ctes)
    for condition in _conjuncts(conditions):
        # Rows whose column is NULL are read by every run.
        options = [each for each in _operands(condition, "OR_EXPR") if not is_column(_tested_for_null(each))]
        comparison = options[0].get("A_Expr", {}) if len(options) == 1 else {}
        is_below = comparison.get("kind") == "AEXPR_OP" and _names(comparison["name"]) in (["<"], ["<="])
        if (
            is_below
            and is_column(comparison.get("lexpr", {}))
            and not any(parser.find(comparison["rexpr"], "ColumnRef"))
        ):
            found.append(comparison)
    return found


def _origins(select: Node, column: str) -> list[str]:
    """The aliases of the FROM items from which the output can come, under its own name. An empty one means any."""
    stars = []
    for target in (each["ResTarget"] for each in select.get("targetList", ())):
        alias, name = _column(_unwrapped(target["val"]))
        if name == "*":
            stars.append(alias)
        elif target.get("name", "" if "FuncCall" in target["val"] else name).lower() == column:
            return [alias] if name == column else []
    return stars


def _unwrapped(value: Node) -> Node:
    if cast := value.get("TypeCast"):
        return _unwrapped(cast["arg"])
    call = value.get("FuncCall", {})
    position = _ORDER_KEEPING.get(_names(call["funcname"])[-1]) if call and "over" not in call else None
    return value if position is None or position >= len(call.get("args", ())) else _unwrapped(call["args"][position])


def _column(value: Node) -> tuple[str, str]:
    """The alias and the name in a reference to a column. Both are empty for any other expression."""
    *_, alias, name = ["", "", *_names(value.get("ColumnRef", {}).get("fields", ()))]
    return alias, name


def _names(parts: list[Node]) -> list[str]:
    return [part["String"]["sval"].lower() if "String" in part else "*" for part in parts]


def _conjuncts(conditions: list[Node]) -> Iterator[Node]:
    for condition in conditions:
        operands = _operands(condition, "AND_EXPR")
        yield from _conjuncts(operands) if len(operands) > 1 else operands


def _operands(condition: Node, operator: str) -> list[Node]:
    expression = condition.get("BoolExpr", {})
    return expression["args"] if expression.get("boolop") == operator else [condition]


def _tested_for_null(condition: Node) -> Node:
    test = condition.get("NullTest", {})
    return test["arg"] if test.get("nulltesttype") == "IS_NULL" else {}


def _bounds(comparisons: list[Node]) -> set[str]:
    return {repr({**value, "location": 0}) for each in comparisons for value in parser.find(each["rexpr"], "A_Const")}
