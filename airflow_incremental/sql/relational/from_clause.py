"""The items of a FROM clause: tables, views, CTEs, subqueries, functions and joins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from airflow_incremental.postgres.names import commas
from airflow_incremental.sql.relational import rows, syntax
from airflow_incremental.sql.relational.expressions import EQUALS, Expressions, Source
from airflow_incremental.sql.relational.nodes import Node, Unsupported
from airflow_incremental.sql.relational.operators import Lateral, OneRow, Scan
from airflow_incremental.sql.relational.scope import Columns, Item, Result, Scope, aliased
from airflow_incremental.sql.relational.syntax import Tree


class FromClause:
    """
    Builds the items of all the FROM clauses in one tree.

    :param query: builds a SELECT, and ``resolve`` an expression, within a scope.
    :ivar primary_keys: for each column of a table that has a primary key, the columns of that key.
    """

    def __init__(
        self, make: Expressions, query: Callable[[Tree, Scope | None], Result], resolve: Callable[[Any, Scope], Any]
    ) -> None:
        self._make, self._query, self._resolve = make, query, resolve
        self._views: dict[int, Result] = {}
        self._named: set[Node] = set()
        self.primary_keys: dict[str, set[str]] = {}

    def is_named(self, node: Node) -> bool:
        """Whether it is a CTE or a view that has been read. Any further reader needs other names for its columns."""
        return node in self._named

    def rows_of(self, kind: str, item: Tree, names: list[str]) -> Result:
        columns = [self._make.new_column() for _ in names]
        item = {key: each for key, each in item.items() if key != "lateral"} | {"alias": {"aliasname": "r"}}
        inner = self._make.item({kind: item})
        # Renamed from outside, since json_to_record goes by the names in its own list of columns.
        renamed = replace(inner, parts=("(select * from ", *inner.parts, f") r({commas(columns)})"))
        return Result(Lateral([OneRow([])], renamed, columns), names)

    def item(self, tree: Tree, scope: Scope) -> Item:
        ((kind, item),) = tree.items()
        alias = item.get("alias", {})
        if kind == "JoinExpr":
            return self._join(item, scope)
        if kind == "RangeVar":
            node, names = self._table(item, scope)
        elif kind == "RangeSubselect":
            node, names = self._query(item["subquery"]["SelectStmt"], scope if item.get("lateral") else scope.above())
        elif kind == "RangeFunction":
            typed = [each["ColumnDef"]["colname"] for each in item.get("coldeflist", [])]
            node, names = self.rows_of(kind, self._resolve(item, scope), typed or syntax.strings(alias["colnames"]))
        else:
            raise Unsupported("the query uses TABLESAMPLE, XMLTABLE or JSON_TABLE")
        names = aliased(names, alias.get("colnames", []))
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
                # Segments store these names, which thus must not shift when the table gains or loses another column.
                stem = self._make.new_column()
                scan = Scan([], source.oid, source.relation, {f"{stem}_{n}": c for n, c in source.columns.items()})
                key = {column for column, its_name in scan.names.items() if its_name in source.primary_key}
                self.primary_keys |= dict.fromkeys(scan.columns if key else (), key)
                return Result(scan, names)
            if source.oid not in self._views:
                self._views[source.oid] = Result(self._query(syntax.parse(source.definition), None).node, names)
            found = self._views[source.oid]
        if not self.is_named(found.node):
            self._named.add(found.node)
            return found
        return Result(rows.rename(self._make, found.node, found.node.columns), found.names)

    def _source(self, schema: str | None, name: str) -> Source:
        for source in self._make.catalog.sources:
            is_there = source.relation.schema.text == schema if schema else source.is_visible
            if is_there and source.relation.name.text == name:
                return source
        raise Unsupported(f"{name} was renamed during the run")

    def _join(self, join: Tree, scope: Scope) -> Item:
        make, kind = self._make, join["jointype"]
        left = self.item(join["larg"], scope)
        right = self.item(join["rarg"], scope.seeing(left))
        conditions = syntax.conjuncts(self._resolve(join.get("quals"), scope.above().seeing(left, right)))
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
            names = aliased([name for name, _ in columns], alias.get("colnames", []))
            columns = list(zip(names, (tree for _, tree in columns), strict=True))
            aliases = {alias["aliasname"]: columns}
        if kind == "JOIN_INNER":
            return Item(left.nodes + right.nodes, left.conditions + right.conditions + conditions, columns, aliases)
        kept, other = (right, left) if kind == "JOIN_RIGHT" else (left, right)
        first, second = (rows.inner_join(make, side.nodes, side.conditions) for side in (kept, other))
        node = rows.outer_join(make, "full" if kind == "JOIN_FULL" else "left", first, second, conditions)
        return Item([node], [], columns, aliases)


def _merged(kind: str, left: Tree, right: Tree) -> Tree:
    """A column of USING. It has the type of both sides, even where it takes its value from one."""
    if kind == "JOIN_FULL":
        return {"CoalesceExpr": {"args": [left, right]}}
    # CASE starts from the type of its ELSE, as USING does from the left side's.
    choice = {"CaseWhen": {"expr": syntax.TRUE if kind == "JOIN_RIGHT" else syntax.FALSE, "result": right}}
    return {"CaseExpr": {"args": [choice], "defresult": left}}
