"""Making, changing and printing the parser's trees of expressions."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from airflow_incremental.sql import parser
from airflow_incremental.sql.relational.nodes import Unsupported

Tree = dict[str, Any]

TRUE: Tree = {"A_Const": {"boolval": {"boolval": True}}}
FALSE: Tree = {"A_Const": {"boolval": {}}}

_POSITIONS = ("location", "list_start", "list_end", "stmt_len")
_OPERATORS = (
    "A_Expr",
    "BoolExpr",
    "NullTest",
    "BooleanTest",
    "SubLink",
    "CollateClause",
    "CaseExpr",
    "JsonIsPredicate",
)
_BARE_SELECT = {"limitOption": "LIMIT_OPTION_DEFAULT", "op": "SETOP_NONE"}


def parse(sql: str) -> Tree:
    """The tree of a SELECT. It has no positions, so that equal expressions have equal trees."""
    statements = parser.parse(sql)
    if not statements:
        raise Unsupported("the query, or a view that it reads, is too long or too deep to be analysed")
    return dict(_without_positions(statements[0]["stmt"]["SelectStmt"]))


def column(name: str) -> Tree:
    return {"ColumnRef": {"fields": [{"String": {"sval": name}}]}}


def selecting(tree: Tree) -> Tree:
    return {"targetList": [{"ResTarget": {"val": tree}}], **_BARE_SELECT}


def operation(left: Tree, operator: list[Tree], right: Tree) -> Tree:
    return {"A_Expr": {"kind": "AEXPR_OP", "name": operator, "lexpr": left, "rexpr": right}}


def strings(items: list[Tree]) -> list[str]:
    return [item["String"]["sval"] for item in items]


def column_name(tree: Tree) -> str | None:
    return strings(tree["ColumnRef"]["fields"])[-1] if "ColumnRef" in tree else None


def function_name(tree: Tree) -> str | None:
    return strings(tree["FuncCall"]["funcname"])[-1] if "FuncCall" in tree else None


def uncast(tree: Tree, types: Collection[str] | None = None) -> Tree:
    """The value under its casts, or under those to the given types."""
    while (cast := tree.get("TypeCast")) and (types is None or strings(cast["typeName"]["names"])[-1] in types):
        tree = cast["arg"]
    return tree


def conjuncts(tree: Tree | None) -> list[Tree]:
    if tree and tree.get("BoolExpr", {}).get("boolop") == "AND_EXPR":
        return [each for argument in tree["BoolExpr"]["args"] for each in conjuncts(argument)]
    return [tree] if tree else []


def rewrite(tree: Any, change: Callable[[Tree], Tree | None]) -> Any:
    """Copy a tree from the top down. Where ``change`` gives a replacement, that is not looked into."""
    if isinstance(tree, list):
        return [rewrite(each, change) for each in tree]
    if not isinstance(tree, dict):
        return tree
    return change(tree) or {key: rewrite(each, change) for key, each in tree.items()}


def print_value(tree: Tree) -> str:
    return column_name(tree) or _print(selecting(tree)).removeprefix("SELECT ")


def print_item(tree: Tree) -> str:
    """Print an item of FROM."""
    return _print({"fromClause": [tree], **_BARE_SELECT}).removeprefix("SELECT FROM ")


def _print(select: Tree) -> str:
    for printer in (parser.deparse, _in_parentheses):
        text = printer(select)
        if (again := parser.parse(text)) and _without_positions(again[0]["stmt"]["SelectStmt"]) == select:
            return text
    raise Unsupported("the query has an expression that cannot be taken apart and put together again")


def _in_parentheses(select: Tree, top: Tree | None = None) -> str:
    """Print each operation on its own, and put it in parentheses."""
    parts: list[str] = []

    def cut(tree: Tree) -> Tree | None:
        if tree is top or not tree.keys() & _OPERATORS:
            return None
        parts.append(_in_parentheses(selecting(tree), tree).removeprefix("SELECT "))
        return column(f"_incremental_{len(parts)}_")

    text = parser.deparse(rewrite(select, cut))
    for number, part in enumerate(parts, 1):
        text = text.replace(f"_incremental_{number}_", f"({part})")
    return text


def _without_positions(tree: Any) -> Any:
    if isinstance(tree, list):
        return [_without_positions(each) for each in tree]
    if isinstance(tree, dict):
        return {key: _without_positions(each) for key, each in tree.items() if not key.endswith(_POSITIONS)}
    return tree
