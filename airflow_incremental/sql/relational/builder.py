"""
Building the tree of a query, as ``pg_get_viewdef`` prints it.

That form has no ``*``, no NATURAL JOIN and no implicit cast, gives an alias's every column where there could be doubt,
and repeats an output's expression where GROUP BY or ORDER BY named it.
"""

from __future__ import annotations

from typing import Any

from airflow_incremental.postgres.names import Name, commas
from airflow_incremental.sql.relational import groups, rows, syntax
from airflow_incremental.sql.relational.expressions import Catalog, Expressions
from airflow_incremental.sql.relational.from_clause import FromClause
from airflow_incremental.sql.relational.nodes import Expression, Node, Unsupported
from airflow_incremental.sql.relational.operators import Project, Sort
from airflow_incremental.sql.relational.partitioned import Aggregate, First
from airflow_incremental.sql.relational.scope import Result, Scope, aliased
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


def build(definition: str, catalog: Catalog) -> Node:
    """The tree of a query, whose columns are the query's, in order. Raises ``Unsupported``."""
    return _Builder(catalog).query(syntax.parse(definition), None).node


class _Builder:
    def __init__(self, catalog: Catalog) -> None:
        self._make = Expressions(catalog)
        self._from = FromClause(self._make, self.query, self._resolve)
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
            computed = node.outputs if isinstance(node, Project) else {}
            shown = {
                used
                for name in set(outputs) - set(first_of)
                for used in (computed[name].columns if computed else [name])
            }
            self._check_order(node, is_relied_on=set(sorted_by) <= set(first_of) < {*first_of, *shown})
            node = First([node], list(dict.fromkeys(first_of)), sort)
        if limit := self._limit(select, scope):
            self._check_order(node, is_relied_on=not sort)
            node = First([node], [], sort, limit)
        self._check_order(node, is_relied_on=keeps_order and not sort)
        if sort and (keeps_order or node.free):
            node = Sort([node], sort)
        may_merge = not (self._from.is_named(node) or node in self._unsorted)
        node = (rows.select if may_merge else rows.rename)(self._make, node, outputs)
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
            scope.ctes[name] = Result(node, aliased(names_given, cte.get("aliascolnames", [])))
        return scope

    def _select(self, select: Tree, scope: Scope, order: list[Tree]) -> tuple[Node, list[str], list[str], list[str]]:
        """Build up to DISTINCT, and return the columns of the select list, of ORDER BY and of DISTINCT ON."""
        make = self._make
        for each in select.get("fromClause", []):
            scope = scope.seeing(self._from.item(each, scope))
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
            node, trees = groups.group(make, node, keys, trees, self._from.primary_keys)
        end = len(trees) - len(having)
        node, trees = rows.inner_join(make, [node], trees[end:]), trees[:end]
        calls = rows.collect(trees, groups.is_window)
        if make.makes_rows(trees if any(distinct) else calls):
            # When Postgres expands it depends on where else it stands.
            raise Unsupported("a set-returning function is used in a window or with DISTINCT ON; move it to FROM")
        self._check_order(node, is_relied_on=any(map(groups.takes_rows_as_they_come, calls)))
        node, columns = rows.extend(make, *groups.windows(make, node, trees))
        if distinct == [{}]:
            node = Aggregate([node], list(dict.fromkeys(columns)))
        end = len(outputs) + len(order)
        return node, columns[: len(outputs)], columns[len(outputs) : end], columns[end:]

    def _set_operation(self, select: Tree, scope: Scope) -> Result:
        # One DISTINCT at the end does for all, unless a cast on the way can part equal values, as one from citext does.
        if select["op"] == "SETOP_UNION" and "all" not in select and not self._make.catalog.has_own_types:
            select = select | {side: _keeping_copies(select[side]) for side in ("larg", "rarg")}
        left, right = self.query(select["larg"], scope), self.query(select["rarg"], scope)
        node = groups.set_operation(self._make, select["op"], select.get("all", False), [left.node, right.node])
        return Result(node, left.names)

    def _values(self, select: Tree, scope: Scope) -> Result:
        lists = self._resolve(select["valuesLists"], scope)
        names = [f"column{n}" for n, _ in enumerate(lists[0]["List"]["items"], 1)]
        values = {"SelectStmt": syntax.parse("values (1)") | {"valuesLists": lists}}
        return self._from.rows_of("RangeSubselect", {"subquery": values}, names)

    def _limit(self, select: Tree, scope: Scope) -> Expression | None:
        form = "fetch first ({}) rows with ties" if select["limitOption"] == "LIMIT_OPTION_WITH_TIES" else "limit ({})"
        clauses = {"offset ({})": select.get("limitOffset"), form: select.get("limitCount")}
        given = {text: self._make.value(self._resolve(tree, scope)) for text, tree in clauses.items() if tree}
        given = {
            text: value for text, value in given.items() if text.format(value) not in ("offset (0)", "limit (NULL)")
        }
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


def _keeping_copies(select: Tree) -> Tree:
    """Make UNION ALL of a UNION and of those within it."""
    if select["op"] != "SETOP_UNION" or select.keys() & {"limitCount", "limitOffset"}:
        return select
    return select | {"all": True} | {side: _keeping_copies(select[side]) for side in ("larg", "rarg")}


def _names_one_of(tree: Tree, names: set[str]) -> bool:
    return tree.get("relname") in names and "schemaname" not in tree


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
