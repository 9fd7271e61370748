"""
Turning a tree whose names are resolved into an ``Expression``.

In such a tree each ``ColumnRef`` has a column's unique name, and the query of each ``SubLink`` is a ``Node``.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from uuid import uuid4

from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.sql import parser
from airflow_incremental.sql.relational import syntax
from airflow_incremental.sql.relational.nodes import Expression, Node, Subquery, Watch
from airflow_incremental.sql.relational.operators import Filter
from airflow_incremental.sql.relational.syntax import Tree

CLOCK_FUNCTIONS = ("now", "transaction_timestamp")
EQUALS = [{"String": {"sval": "="}}]

_TIMES = ("SVFOP_CURRENT_TIME", "SVFOP_LOCALTIME")


@dataclass(frozen=True)
class Source:
    """A table or, with a ``definition``, a view. It ``is_visible`` if Postgres prints it without its schema."""

    oid: int
    relation: Relation
    is_visible: bool
    columns: Mapping[int, Name]
    primary_key: Sequence[Name]
    definition: str | None


@dataclass(frozen=True)
class Catalog:
    """
    What must be known of the names in a query.

    :param kinds: "aggregate" or "set", for each function that is one or returns one.
    :param run_time: the ways in which the time of the run can be spelt as a constant.
    :param has_own_types: it uses a type that is not built in.
    """

    sources: Sequence[Source]
    kinds: Mapping[str, str]
    run_time: Collection[str]
    has_own_types: bool


class Expressions:
    """Makes the expressions and the column names of one tree."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._numbers = count(1)

    def new_column(self) -> str:
        return f"c{next(self._numbers)}"

    def value(self, tree: Tree, *, is_condition: bool = False) -> Expression:
        """:param is_condition: NULL means the same as false."""
        return self._make(tree, syntax.print_value, is_condition)

    def item(self, tree: Tree) -> Expression:
        return self._make(tree, syntax.print_item, is_condition=False)

    def makes_rows(self, tree: Tree | list[Tree]) -> bool:
        return any(self.catalog.kinds.get(name) == "set" for name in _functions(tree))

    def _make(self, tree: Tree, printer: Callable[[Tree], str], is_condition: bool) -> Expression:
        if name := syntax.column_name(tree):
            return Expression.of(name, name)
        marker, subqueries = f"q{uuid4().hex}", list[Subquery]()

        def mark(each: Tree) -> Tree | None:
            if not (link := each.get("SubLink")):
                return None
            subqueries.append(Subquery(link["subselect"], self._tests(link, is_condition and each is tree)))
            hole = {"SelectStmt": syntax.selecting(syntax.column(f"{marker}_{len(subqueries) - 1}_"))}
            return {"SubLink": {**syntax.rewrite(link, mark), "subselect": hole}}

        first, *others = printer(syntax.rewrite(tree, mark)).split(f"SELECT {marker}_")
        parts: list[str | Subquery] = [first]
        for number, _, text in (other.partition("_") for other in others):
            parts += [subqueries[int(number)], text]
        return Expression(
            tuple(parts),
            columns_in(tree),
            _equated(tree),
            makes_rows=self.makes_rows(tree),
            reads_clock=self._reads_clock(tree),
            is_stamp=is_stamp(tree, self.catalog.run_time),
        )

    def _tests(self, link: Tree, is_condition: bool) -> list[Watch]:
        """Which rows of an IN, ANY or ALL can change its answer."""
        node, left, operator = link["subselect"], link.get("testexpr"), link.get("operName", EQUALS)
        if left is None or link["subLinkType"] not in ("ANY_SUBLINK", "ALL_SUBLINK") or any(links_in(left)):
            return []
        outputs, is_any = [syntax.column(name) for name in node.columns], link["subLinkType"] == "ANY_SUBLINK"
        right = {"RowExpr": {**left["RowExpr"], "args": outputs}} if len(outputs) > 1 else outputs[0]
        test = self.value(syntax.operation(left, operator, right))
        if is_any and is_condition:
            return [Watch(node, [test])]
        if is_any and operator == EQUALS and len(outputs) == 1:
            # Taken apart, "is not false" can use an index.
            left_null, right_null = (
                self.value({"NullTest": {"arg": side, "nulltesttype": "IS_NULL"}}) for side in (left, right)
            )
            return [Watch(node, [test]), Watch(node, [left_null]), Watch(Filter([node], [right_null]))]
        return [Watch(node, [Expression((f"({test}) is not {'false' if is_any else 'true'}",), test.columns)])]

    def _reads_clock(self, tree: Tree) -> bool:
        return (
            any(name in CLOCK_FUNCTIONS for name in _functions(tree))
            or any(each["op"].startswith(_TIMES) for each in parser.find(tree, "SQLValueFunction"))
            or any(is_stamp({"A_Const": each}, self.catalog.run_time) for each in parser.find(tree, "A_Const"))
        )


def is_stamp(tree: Tree, run_time: Collection[str]) -> bool:
    """Whether it is just the time of the run, which as a constant is written in one of the ``run_time`` ways."""
    tree = syntax.uncast(tree, ("timestamp", "timestamptz", "text"))
    return (
        syntax.function_name(tree) in CLOCK_FUNCTIONS
        or "TIMESTAMP" in tree.get("SQLValueFunction", {}).get("op", "")
        or tree.get("A_Const", {}).get("sval", {}).get("sval") in run_time
    )


def links_in(tree: Tree | list[Tree]) -> Iterator[Node]:
    return (link["subselect"] for link in parser.find(tree, "SubLink"))


def columns_in(tree: Tree | list[Tree]) -> frozenset[str]:
    named = frozenset(syntax.strings(each["fields"])[0] for each in parser.find(tree, "ColumnRef"))
    return named.union(*(node.free for node in links_in(tree)))


def _functions(tree: Tree | list[Tree]) -> Iterator[str]:
    return (syntax.strings(call["funcname"])[-1] for call in parser.find(tree, "FuncCall"))


def _equated(tree: Tree) -> tuple[str, ...]:
    found = tree.get("A_Expr", {})
    if (found.get("kind"), found.get("name")) != ("AEXPR_OP", EQUALS):
        return ()
    sides = (found["lexpr"], found["rexpr"])
    # Two rows are compared field by field. A row and a composite value are not, and there NULL equals NULL.
    are_rows = all("RowExpr" in side for side in sides)
    values = [each for side in sides for each in side["RowExpr"]["args"]] if are_rows else sides
    return tuple(filter(None, (syntax.column_name(_first_choice(syntax.uncast(each))) for each in values)))


def _first_choice(tree: Tree) -> Tree:
    """Look through the CASE by which a column of USING gets the type of both sides."""
    case = tree.get("CaseExpr", {})
    if case.keys() != {"args", "defresult"} or len(case["args"]) > 1:
        return tree
    choice = case["args"][0]["CaseWhen"]
    if choice["expr"] in (syntax.TRUE, syntax.FALSE):
        return _first_choice(choice["result"] if choice["expr"] == syntax.TRUE else case["defresult"])
    return tree
