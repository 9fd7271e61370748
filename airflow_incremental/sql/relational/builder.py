"""
Building the tree of a query, as ``pg_get_viewdef`` prints it.

That form has no ``*``, no NATURAL JOIN and no implicit cast, gives an alias's every column where there could be doubt,
and repeats an output's expression where GROUP BY or ORDER BY named it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.sql.relational import groups, rows, syntax
from airflow_incremental.sql.relational.expressions import EQUALS, Catalog, Expressions, Source
from airflow_incremental.sql.relational.nodes import (
    Aggregate,
    Expression,
    First,
    Lateral,
    Node,
    OneRow,
    Scan,
    Sort,
    Unsupported,
)
from airflow_incremental.sql.relational.syntax import Tree

_REFUSED = {
    "GroupingSet": "GROUPING SETS, ROLLUP or CUBE",
    "GroupingFunc": "GROUPING()",
    "A_Star": "a whole row as a value",
    "JsonArrayAgg": "JSON_ARRAYAGG",
    "JsonObjectAgg": "JSON_OBJECTAGG",
    "JsonArrayQueryConstructor": "JSON_ARRAY of a query",
    "lockingClause": "FOR UPDATE or FOR SHARE",
}
_DIRECTIONS = {"SORTBY_DESC": "desc", "SORTBY_NULLS_FIRST": "nulls first", "SORTBY_NULLS_LAST": "nulls last"}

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


def build(definition: str, catalog: Catalog) -> Node:
    """The tree of a query, whose columns are the query's, in order. Raises ``Unsupported``."""
    return _Builder(catalog).query(syntax.parse(definition), None).node


class _Builder:
    def __init__(self, catalog: Catalog) -> None:
        self._make = Expressions(catalog)
        self._views: dict[int, Result] = {}
        self._primary_keys: dict[str, set[str]] = {}
        self._unsorted: set[Node] = set()

    def query(self, select: Tree, outer: Scope | None, *, keeps_order: bool = False) -> Result:
        _refuse(select)
        scope = self._with(select.get("withClause", {}), outer)
        order = [each["SortBy"] for each in select.get("sortClause", [])]
        if "larg" in select or "valuesLists" in select:
            node, names = self._set_operation(select, scope) if "larg" in select else self._values(select, scope)
            outputs = node.columns
            sorted_by = [outputs[_position(each["node"], names)] for each in order]
            first_of: list[str] = []
        else:
            names = [_output_name(each["ResTarget"]) for each in select.get("targetList", [])]
            node, outputs, sorted_by, first_of = self._select(select, scope, [each["node"] for each in order])
        sort = [_sort_key(column, each) for column, each in zip(sorted_by, order, strict=True)]
        if first_of:
            self._check_order(node, is_relied_on=set(sorted_by) <= set(first_of))
            node = First([node], list(dict.fromkeys(first_of)), sort)
        if limit := self._limit(select, scope):
            self._check_order(node, is_relied_on=not sort)
            node = First([node], [], sort, limit)
        self._check_order(node, is_relied_on=keeps_order and not sort)
        if sort and (keeps_order or node.free):
            node = Sort([node], sort)
        node = rows.rename(self._make, node, outputs)
        if sort and not node.free:
            self._unsorted.add(node)
        return Result(node, names)

    def _with(self, clause: Tree, outer: Scope | None) -> Scope:
        scope = Scope(outer)
        for cte in (each["CommonTableExpr"] for each in clause.get("ctes", [])):
            name, query = cte["ctename"], cte["ctequery"]["SelectStmt"]
            names = {each["CommonTableExpr"]["ctename"] for each in clause["ctes"]} - scope.ctes.keys()
            if clause.get("recursive") and rows.collect([query], lambda t: _names_one_of(t, names)):  # noqa: B023
                raise Unsupported("the query has a recursive CTE")
            node, names_given = self.query(query, scope)
            scope.ctes[name] = Result(node, _aliased(names_given, cte.get("aliascolnames", [])))
        return scope

    def _select(self, select: Tree, scope: Scope, order: list[Tree]) -> tuple[Node, list[str], list[str], list[str]]:
        """Build up to DISTINCT, and return the columns of the select list, of ORDER BY and of DISTINCT ON."""
        make = self._make
        for each in select.get("fromClause", []):
            scope = scope.seeing(self._item(each, scope))
        items, distinct = scope.items[::-1], select.get("distinctClause", [])
        where = syntax.conjuncts(self._resolve(select.get("whereClause"), scope))
        nodes, conditions = [n for item in items for n in item.nodes], [c for item in items for c in item.conditions]
        node = rows.inner_join(make, nodes, [*conditions, *where])
        outputs = [each["ResTarget"]["val"] for each in select.get("targetList", [])]
        having = syntax.conjuncts(select.get("havingClause"))
        trees = self._resolve(_with_windows([*outputs, *order, *filter(None, distinct), *having], select), scope)
        calls = rows.collect(trees, lambda tree: groups.is_aggregate(make, tree))
        if calls or having or "groupClause" in select:
            self._check_order(node, is_relied_on=any(map(groups.takes_rows_as_they_come, calls)))
            keys = self._resolve(select.get("groupClause", []), scope)
            node, trees = groups.group(make, node, keys, trees, self._primary_keys)
        end = len(trees) - len(having)
        node, trees = rows.inner_join(make, [node], trees[end:]), trees[:end]
        calls = rows.collect(trees, groups.is_window)
        self._check_order(node, is_relied_on=any(map(groups.takes_rows_as_they_come, calls)))
        node, columns = rows.extend(make, *groups.windows(make, node, trees))
        if distinct == [{}]:
            node = Aggregate([node], list(dict.fromkeys(columns)))
        end = len(outputs) + len(order)
        return node, columns[: len(outputs)], columns[len(outputs) : end], columns[end:]

    def _set_operation(self, select: Tree, scope: Scope) -> Result:
        left, right = self.query(select["larg"], scope), self.query(select["rarg"], scope)
        node = groups.set_operation(self._make, select["op"], select.get("all", False), [left.node, right.node])
        return Result(node, left.names)

    def _values(self, select: Tree, scope: Scope) -> Result:
        lists = self._resolve(select["valuesLists"], scope)
        names = [f"column{n}" for n, _ in enumerate(lists[0]["List"]["items"], 1)]
        values = {"SelectStmt": syntax.parse("values (1)") | {"valuesLists": lists}}
        return self._rows_of("RangeSubselect", {"subquery": values}, names)

    def _rows_of(self, kind: str, item: Tree, names: list[str]) -> Result:
        columns = [self._make.new_column() for _ in names]
        item = {key: each for key, each in item.items() if key != "lateral"} | {"alias": {"aliasname": "r"}}
        inner = self._make.item({kind: item})
        # Renamed from outside, since json_to_record goes by the names in its own list of columns.
        renamed = replace(inner, parts=("(select * from ", *inner.parts, f") r({commas(columns)})"))
        return Result(Lateral([OneRow([])], renamed, columns), names)

    def _item(self, tree: Tree, scope: Scope) -> Item:
        ((kind, item),) = tree.items()
        alias = item.get("alias", {})
        if kind == "JoinExpr":
            return self._join(item, scope)
        if kind == "RangeVar":
            node, names = self._table(item, scope)
        elif kind == "RangeSubselect":
            node, names = self.query(item["subquery"]["SelectStmt"], scope if item.get("lateral") else _above(scope))
        elif kind == "RangeFunction":
            typed = [each["ColumnDef"]["colname"] for each in item.get("coldeflist", [])]
            node, names = self._rows_of(kind, self._resolve(item, scope), typed or syntax.strings(alias["colnames"]))
        else:
            raise Unsupported("the query uses TABLESAMPLE, XMLTABLE or JSON_TABLE")
        names = _aliased(names, alias.get("colnames", []))
        columns = list(zip(names, map(syntax.column, node.columns), strict=True))
        return Item([node], [], columns, {alias.get("aliasname") or item.get("relname", ""): columns})

    def _table(self, item: Tree, scope: Scope) -> Result:
        schema, name = item.get("schemaname"), item["relname"]
        found = None if schema else scope.cte(name)
        if found is None:
            source = self._source(schema, name)
            names = [column.text for column in source.columns.values()]
            if not item.get("inh"):
                raise Unsupported(f"the query reads ONLY {source.relation.label}")
            if source.definition is None:
                # Stages store these names, which thus must not shift when the table gains or loses another column.
                stem = self._make.new_column()
                scan = Scan([], source.oid, source.relation, {f"{stem}_{n}": c for n, c in source.columns.items()})
                key = {column for column, its_name in scan.names.items() if its_name in source.primary_key}
                self._primary_keys |= dict.fromkeys(scan.columns if key else (), key)
                return Result(scan, names)
            if source.oid not in self._views:
                self._views[source.oid] = Result(self.query(syntax.parse(source.definition), None).node, names)
            found = self._views[source.oid]
        return Result(rows.rename(self._make, found.node, found.node.columns), found.names)

    def _source(self, schema: str | None, name: str) -> Source:
        for source in self._make.catalog.sources:
            is_there = source.relation.schema.text == schema if schema else source.is_visible
            if is_there and source.relation.name.text == name:
                return source
        raise Unsupported(f"{name} was renamed during the run")

    def _join(self, join: Tree, scope: Scope) -> Item:
        make, kind = self._make, join["jointype"]
        left = self._item(join["larg"], scope)
        right = self._item(join["rarg"], scope.seeing(left))
        conditions = syntax.conjuncts(self._resolve(join.get("quals"), _above(scope).seeing(left, right)))
        using, merged = syntax.strings(join.get("usingClause", [])), Columns()
        for name in using:
            sides = [dict(side.columns)[name] for side in (left, right)]
            conditions.append(syntax.operation(sides[0], EQUALS, sides[1]))
            merged.append((name, _merged(kind, *sides)))
        columns = merged + [column for column in left.columns + right.columns if column[0] not in using]
        aliases = left.aliases | right.aliases
        if alias := join.get("join_using_alias"):
            aliases[alias["aliasname"]] = merged
        if alias := join.get("alias"):
            names = _aliased([name for name, _ in columns], alias.get("colnames", []))
            columns = list(zip(names, (tree for _, tree in columns), strict=True))
            aliases = {alias["aliasname"]: columns}
        if kind == "JOIN_INNER":
            return Item(left.nodes + right.nodes, left.conditions + right.conditions + conditions, columns, aliases)
        kept, other = (right, left) if kind == "JOIN_RIGHT" else (left, right)
        first, second = (rows.inner_join(make, side.nodes, side.conditions) for side in (kept, other))
        node = rows.outer_join(make, "full" if kind == "JOIN_FULL" else "left", first, second, conditions)
        return Item([node], [], columns, aliases)

    def _limit(self, select: Tree, scope: Scope) -> Expression | None:
        form = "fetch first ({}) rows with ties" if select["limitOption"] == "LIMIT_OPTION_WITH_TIES" else "limit ({})"
        clauses = {"offset ({})": select.get("limitOffset"), form: select.get("limitCount")}
        given = {text: self._make.value(self._resolve(tree, scope)) for text, tree in clauses.items() if tree}
        if any(value.subqueries or value.reads_clock for value in given.values()):
            raise Unsupported("the query has a subquery or the clock in LIMIT or OFFSET")
        text = " ".join(text.format(value) for text, value in given.items())
        return Expression.of(text, *(name for value in given.values() for name in value.columns)) if given else None

    def _resolve(self, trees: Tree | list[Tree] | None, scope: Scope) -> Any:
        """Put unique names in the place of the query's, and trees of operators in the place of its subqueries."""

        def resolve(tree: Tree) -> Tree | None:
            _refuse(tree)
            if "ColumnRef" in tree:
                _refuse(tree["ColumnRef"]["fields"][-1])
                return scope.find(*syntax.strings(tree["ColumnRef"]["fields"]))
            if not (link := tree.get("SubLink")):
                return None
            # One that is both selected and grouped by must come out the same.
            node = next((node for seen, node in scope.subqueries if seen == link), None)
            if node is None:
                kind = link["subLinkType"]
                node, _ = self.query(link["subselect"]["SelectStmt"], scope, keeps_order=kind == "ARRAY_SUBLINK")
                node = rows.rename(self._make, node, []) if kind == "EXISTS_SUBLINK" else node
                scope.subqueries.append((link, node))
            return {"SubLink": syntax.rewrite(link | {"subselect": node}, resolve)}

        return syntax.rewrite(trees, resolve)

    def _check_order(self, node: Node, *, is_relied_on: bool) -> None:
        """SQL promises no order for a subquery's rows, but Postgres keeps it, and queries count on that."""
        if not is_relied_on or isinstance(node, Aggregate):
            return
        if node in self._unsorted:
            raise Unsupported("the query relies on the ORDER BY of a subquery; move it to where the order is needed")
        for each in node.inputs:
            self._check_order(each, is_relied_on=True)


def _refuse(tree: Tree) -> None:
    for kind in tree.keys() & _REFUSED.keys():
        raise Unsupported(f"the query uses {_REFUSED[kind]}")


def _above(scope: Scope) -> Scope:
    """The scope without the tables of its own FROM."""
    return Scope(scope.outer, scope.ctes)


def _names_one_of(tree: Tree, names: set[str]) -> bool:
    return tree.get("relname") in names and "schemaname" not in tree


def _aliased(names: list[str], aliases: list[Tree]) -> list[str]:
    return syntax.strings(aliases) + names[len(aliases) :]


def _output_name(target: Tree) -> str:
    _refuse(target["val"].get("ColumnRef", {"fields": [{}]})["fields"][-1])
    return target.get("name") or syntax.column_name(target["val"]) or "?column?"


def _position(tree: Tree, names: list[str]) -> int:
    """Which column ORDER BY means, after a set operation or VALUES."""
    if "A_Const" in tree:
        return int(tree["A_Const"]["ival"]["ival"]) - 1
    if (name := syntax.column_name(tree)) not in names:
        raise Unsupported("the query orders VALUES by an expression")
    return names.index(name)


def _sort_key(column: str, sort_by: Tree) -> Expression:
    direction = _DIRECTIONS.get(sort_by["sortby_dir"], "")
    if operator := sort_by.get("useOp"):
        *schema, symbol = syntax.strings(operator)
        direction = f"using operator({commas(f'{Name(each)}.' for each in schema)}{symbol})"
    return Expression.of(f"{column} {direction} {_DIRECTIONS.get(sort_by['sortby_nulls'], '')}", column)


def _merged(kind: str, left: Tree, right: Tree) -> Tree:
    """A column of USING. It has the type of both sides, even where it takes its value from one."""
    if kind == "JOIN_FULL":
        return {"CoalesceExpr": {"args": [left, right]}}
    taken, other = (right, left) if kind == "JOIN_RIGHT" else (left, right)
    return {"CaseExpr": {"args": [{"CaseWhen": {"expr": syntax.value("true"), "result": taken}}], "defresult": other}}


def _with_windows(trees: list[Tree], select: Tree) -> list[Tree]:
    """Write out each named window where it is used."""
    named = {each["WindowDef"]["name"]: each["WindowDef"] for each in select.get("windowClause", [])}

    def written_out(window: Tree) -> Tree:
        base = written_out(named[window["refname"]]) if "refname" in window else {}
        return base | {key: each for key, each in window.items() if key not in ("name", "refname")}

    def change(tree: Tree) -> Tree | None:
        if groups.is_window(tree):
            over = tree["FuncCall"]["over"]
            return {"FuncCall": tree["FuncCall"] | {"over": written_out(named.get(over.get("name"), over))}}
        # A subquery has windows of its own.
        return tree if "SelectStmt" in tree else None

    return list(syntax.rewrite(trees, change))
