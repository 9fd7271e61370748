"""
Finding the comparisons that put a ceiling on one of a query's output columns, as ``updated_at < '2024-03-01'`` does.

Raising a ceiling adds only rows above the old one. Raising any other bound can add rows anywhere.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from airflow_incremental.sql import parser, tables
from airflow_incremental.sql.parser import Node

# These keep the order of values, so a ceiling on their argument is one on their result. By the argument's position.
_ORDER_KEEPING = {"max": 0, "date": 0, "date_trunc": 1, "timezone": 1}
_LIMITING_SIDES = {"JOIN_INNER": ("larg", "rarg"), "JOIN_LEFT": ("larg",), "JOIN_RIGHT": ("rarg",)}


def find(statement: Node, column: str) -> set[int]:
    """The locations of the ``<`` and ``<=`` that bound the output ``column``, named in lower case."""
    references = [(table, cte) for table, cte in tables.references(statement) if cte]
    readers = Counter(id(cte) for _, cte in references)
    # A bound within a CTE that is read twice also chooses the rows of its other use.
    ctes = {id(table): cte for table, cte in references if readers[id(cte)] == 1}
    try:
        return {each["location"] for each in _in_select(statement["stmt"].get("SelectStmt", {}), column, ctes)}
    except RecursionError:
        return set()


def _in_select(select: Node, column: str, ctes: dict[int, Node]) -> list[Node]:
    if "larg" in select:
        sides = [select["larg"], select["rarg"]]
        is_aligned = _output(sides[0], column)[0] == _output(sides[1], column)[0]
        return _if_alike(_in_select(side, column, ctes) for side in sides) if is_aligned else []
    position, values = _output(select, column)
    if position is None:
        return _bounding(select, {_column(star)[0] for star in values}, column, ctes)
    value = _unwrapped(values[0])
    is_greatest = value.get("MinMaxExpr", {}).get("op") == "IS_GREATEST"
    parts = [_column(_unwrapped(part)) for part in (value["MinMaxExpr"]["args"] if is_greatest else [value])]
    return _if_alike(_bounding(select, {alias}, column, ctes) if name == column else [] for alias, name in parts)


def _output(select: Node, column: str) -> tuple[int | None, list[Node]]:
    """The position and the expression of the output of that name, or else None and the stars that may hold it."""
    while "larg" in select:
        select = select["larg"]
    targets = [each["ResTarget"] for each in select.get("targetList", ())]
    for position, target in enumerate(targets):
        own_name = _column(target["val"].get("TypeCast", {}).get("arg", target["val"]))[1]
        if target.get("name", own_name).lower() == column:
            return position, [target["val"]]
    return None, [target["val"] for target in targets if _column(target["val"])[1] == "*"]


def _bounding(select: Node, origins: set[str], column: str, ctes: dict[int, Node]) -> list[Node]:
    """The ceilings on a column that comes from one of the FROM items with these aliases. An empty one means any."""

    def is_origin(alias: str) -> bool:
        return bool(origins) and (not alias or alias in origins or "" in origins)

    def is_column(value: Node) -> bool:
        alias, name = _column(value)
        return name == column and is_origin(alias)

    def in_condition(condition: Node) -> list[Node]:
        logic, comparison = condition.get("BoolExpr", {}), condition.get("A_Expr", {})
        if logic.get("boolop") == "AND_EXPR":
            return [found for each in logic["args"] for found in in_condition(each)]
        if logic.get("boolop") == "OR_EXPR":
            # Rows whose column is NULL are read by every run.
            return _if_alike(in_condition(each) for each in logic["args"] if not is_column(_tested_for_null(each)))
        is_below = comparison.get("kind") == "AEXPR_OP" and _names(comparison["name"]) in (["<"], ["<="])
        is_fixed = is_below and not any(parser.find(comparison["rexpr"], "ColumnRef"))
        return [comparison] if is_fixed and is_column(comparison.get("lexpr", {})) else []

    found, items = in_condition(select.get("whereClause", {})), list(select.get("fromClause", ()))
    while items:
        ((kind, item),) = items.pop().items()
        if kind == "JoinExpr":
            # An outer join keeps the rows that a bound on its other side leaves without a match.
            items += [item[side] for side in _LIMITING_SIDES.get(item["jointype"], ())]
            found += in_condition(item.get("quals", {})) if item["jointype"] == "JOIN_INNER" else []
            continue
        alias, cte = item.get("alias", {}), ctes.get(id(item), {})
        is_renamed = "colnames" in alias or "aliascolnames" in cte
        inner = (item.get("subquery") or cte.get("ctequery", {})).get("SelectStmt")
        if inner and not is_renamed and is_origin(alias.get("aliasname", item.get("relname", "?")).lower()):
            found += _in_select(inner, column, ctes)
    return found


def _if_alike(alternatives: Iterable[list[Node]]) -> list[Node]:
    """The ceilings of all alternatives, if they have the same: a higher one would take the checkpoint past the rest."""
    listed = list(alternatives)
    bounds = {
        frozenset(repr({**value, "location": 0}) for each in found for value in parser.find(each["rexpr"], "A_Const"))
        for found in listed
    }
    return [each for found in listed for each in found] if len(bounds) == 1 else []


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


def _tested_for_null(condition: Node) -> Node:
    test = condition.get("NullTest", {})
    return test["arg"] if test.get("nulltesttype") == "IS_NULL" else {}
