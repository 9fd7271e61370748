"""
Tracing one of a query's output columns back to the columns of its tables.

In ``select greatest(o.updated_at, c.updated_at) as changed_at from orders o join customers c ...``, whatever a row of
either table takes part in has a ``changed_at`` no lower than that row's ``updated_at``. So a reader that knows what was
written to those tables knows where to look in the query.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from itertools import takewhile, zip_longest
from typing import NamedTuple, Protocol

from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.sql import parser, tables
from airflow_incremental.sql.parser import Node

# These keep the order of times and numbers. Functions go by the position of that argument; the others are constants.
_CASTS = {"date", "timestamp", "timestamptz", "int2", "int4", "int8", "numeric", "float8"}
_FUNCTIONS = {"date": 0, "to_timestamp": 0, "date_trunc": 1, "date_bin": 1, "timezone": 1}
# CTEs that each read the one before twice double the work at each step.
_MAX_SELECTS = 2000


class Readable(Protocol):
    """A table, or a view with its ``definition``."""

    @property
    def root(self) -> int: ...
    @property
    def columns(self) -> Collection[str]: ...
    @property
    def definition(self) -> str | None: ...


class Origin(NamedTuple):
    """
    A table's column from which the output is made.

    :param before: with ``after``, the SQL around a value of that column that gives the output's.
    :param is_exact: the output is just that. Otherwise it may be higher, and is anything where the column is NULL.
    """

    column: str
    before: str = ""
    after: str = ""
    is_exact: bool = True

    def applied_to(self, value: object) -> str:
        return f"{self.before}{value}{self.after}"


class Use(NamedTuple):
    """One place where the query reads a table. Without origins, a row of it can affect any output."""

    table: int
    origins: list[Origin]


# Origins, each with the number of its use. A column without a name stands for any number of unknown ones.
_Origins = frozenset[tuple[int, Origin]]
_Columns = list[tuple[str | None, _Origins]]
_NONE: _Origins = frozenset()


def trace(sql: str, column: str, find: Callable[[Relation | Name], Readable | None]) -> list[Use]:
    """List the uses of tables, through views too. There are none if the query cannot be followed."""
    tracer = _Tracer(find)
    try:
        found = _named(tracer.statement(sql), column)
    except (_Untraceable, RecursionError):
        return []
    return [Use(table, sorted(each for use, each in found if use == n)) for n, table in enumerate(tracer.uses)]


class _Untraceable(Exception):
    pass


class _Tracer:
    def __init__(self, find: Callable[[Relation | Name], Readable | None]) -> None:
        self.uses: list[int] = []
        self._find, self._selects = find, 0
        # With the name itself, which keeps its id from being used again.
        self._ctes: dict[int, tuple[Node, Node | None]] = {}
        self._open_ctes: list[int] = []

    def statement(self, sql: str) -> _Columns:
        if not (statements := parser.parse(sql)):
            raise _Untraceable
        self._ctes |= {id(table): (table, cte) for table, cte in tables.references(statements)}
        return self._select(statements[0]["stmt"].get("SelectStmt", {}))

    def _select(self, select: Node) -> _Columns:
        self._selects += 1
        if self._selects > _MAX_SELECTS:
            raise _Untraceable
        self._subqueries(
            [value for key, value in select.items() if key not in ("fromClause", "withClause", "larg", "rarg")]
        )
        if "larg" in select:
            left, right = self._select(select["larg"]), _known(self._select(select["rarg"]))
            pairs = zip_longest(_known(left), right, fillvalue=(None, _NONE))
            return [(name, own | other) for (name, own), (_, other) in pairs] or left
        aliases: dict[str, _Columns] = {}
        inputs = [column for item in select.get("fromClause", ()) for column in self._item(item, aliases)]
        aliases[""] = inputs
        outputs: _Columns = []
        for target in (each["ResTarget"] for each in select.get("targetList", ())):
            alias, name = reference(target["val"])
            if name == "*":
                outputs += aliases.get(alias, [(None, _NONE)])
            elif any("A_Star" in part for part in target["val"].get("A_Indirection", {}).get("indirection", ())):
                outputs.append((None, _NONE))
            else:
                outputs.append((target.get("name") or own_name(target["val"]), _origins(target["val"], aliases)))
        # A running total carries a row's value on to later rows.
        calls = parser.find(select.get("targetList"), "FuncCall")
        has_window = any("over" in call and words(call["funcname"]) != ["row_number"] for call in calls)
        return [(name, _inexact(found) if has_window else found) for name, found in outputs] or [(None, _NONE)]

    def _subqueries(self, tree: object) -> None:
        for link in parser.find(tree, "SubLink"):
            self._select(link["subselect"]["SelectStmt"])

    def _item(self, node: Node, aliases: dict[str, _Columns]) -> _Columns:
        ((kind, item),) = node.items()
        if kind == "RangeVar":
            columns = self._relation(item)
        elif kind == "RangeSubselect":
            columns = self._select(item["subquery"]["SelectStmt"])
        elif kind == "RangeTableSample":
            return self._item(item["relation"], aliases)
        elif kind == "JoinExpr":
            self._subqueries(item.get("quals"))
            columns = _joined(item, self._item(item["larg"], aliases), self._item(item["rarg"], aliases))
        else:
            self._subqueries(item)
            columns = [(None, _NONE)]
        alias = item.get("alias", {})
        columns = _renamed(columns, alias.get("colnames", ()))
        if name := alias.get("aliasname", item.get("relname")):
            # Tables of one name in two schemas can stand side by side.
            aliases[name] = [(None, _NONE)] if name in aliases else columns
        return columns

    def _relation(self, item: Node) -> _Columns:
        if cte := self._ctes[id(item)][1]:
            if id(cte) in self._open_ctes:
                return [(None, _NONE)]
            self._open_ctes.append(id(cte))
            columns = self._select(cte["ctequery"].get("SelectStmt", {}))
            self._open_ctes.pop()
            is_recursive = any(self._ctes[id(each)][1] is cte for each in parser.find(cte, "RangeVar"))
            return [(None, _NONE)] if is_recursive else _renamed(columns, cte.get("aliascolnames", ()))
        name = Name(item["relname"])
        found = self._find(Relation(Name(item["schemaname"]), name) if "schemaname" in item else name)
        if found is None:
            return [(None, _NONE)]
        if found.definition:
            return self.statement(found.definition)
        self.uses.append(found.root)
        return [(column, frozenset({(len(self.uses) - 1, Origin(column))})) for column in found.columns]


def _joined(join: Node, left: _Columns, right: _Columns) -> _Columns:
    shared = words(join.get("usingClause", ()))
    if join.get("isNatural"):
        if len(_known(left + right)) < len(left + right):
            return [(None, _NONE)]
        shared = [name for name, _ in left if name and name in dict(right)]
    merged: _Columns = [(name, _named(left, name) | _named(right, name)) for name in shared]
    return merged + [column for column in left + right if column[0] not in shared]


def _renamed(columns: _Columns, names: Iterable[Node]) -> _Columns:
    new, known = words(names), _known(columns)
    if len(new) > len(known):
        return [(None, _NONE)]
    return [*((name, found) for name, (_, found) in zip(new, known, strict=False)), *columns[len(new) :]]


def _known(columns: _Columns) -> _Columns:
    """Those whose position is known."""
    return list(takewhile(lambda column: column[0] is not None, columns))


def _named(columns: _Columns, name: str) -> _Origins:
    return next((found for own, found in columns if own == name), _NONE)


def _origins(value: Node, aliases: dict[str, _Columns]) -> _Origins:
    ((kind, node),) = value.items()
    function, arguments = words(node.get("funcname", ()))[-1:], node.get("args", [])
    if kind == "ColumnRef":
        alias, name = reference(value)
        return _named(aliases.get(alias, []), name)
    if node.get("op") == "IS_GREATEST":
        return _inexact(_NONE.union(*(_origins(each, aliases) for each in arguments)))
    if kind == "CoalesceExpr" or (function == ["max"] and not node.keys() & {"over", "agg_filter"}):
        return _inexact(_origins(arguments[0], aliases))
    if (step := _order_keeping(kind, node)) is None:
        return _NONE
    before, inner, after = step
    return frozenset(
        (use, each._replace(before=before + each.before, after=each.after + after))
        for use, each in _origins(inner, aliases)
    )


def _order_keeping(kind: str, node: Node) -> tuple[str, Node, str] | None:
    """The operand of an expression that keeps its order, between the SQL that stands around it."""
    if kind == "TypeCast" and (name := _type(node, _CASTS)):
        return "(", node["arg"], f")::{name}"
    if kind == "A_Expr" and "lexpr" in node and (operator := words(node["name"])) in (["+"], ["-"]):
        offset = _constant(node["rexpr"])
        return ("(", node["lexpr"], f" {operator[0]} {offset})") if offset else None
    function, arguments = ["", *words(node.get("funcname", ()))][-1], node.get("args", [])
    position = _FUNCTIONS.get(function)
    if position is None or position >= len(arguments) or (position == 0 and len(arguments) > 1):
        return None
    constants = [_constant(each) for each in arguments]
    before, after = constants[:position], constants[position + 1 :]
    if not all(before + after):
        return None
    return f"{function}({commas([*before, ''])}", arguments[position], f"{commas(['', *after])})"


def _constant(value: Node) -> str | None:
    if cast := value.get("TypeCast"):
        inner, name = _constant(cast["arg"]), _type(cast, {*_CASTS, "text", "interval"})
        return f"{inner}::{name}" if inner and name else None
    constant = value.get("A_Const", {})
    if "sval" in constant:
        return literal(constant["sval"].get("sval", ""))
    return f"({constant['ival'].get('ival', 0)})" if "ival" in constant else None


def _type(cast: Node, allowed: Collection[str]) -> str | None:
    kind = cast["typeName"]
    name, modifiers = (
        words(kind["names"])[-1],
        [each.get("A_Const", {}).get("ival") for each in kind.get("typmods", ())],
    )
    if name not in allowed or "arrayBounds" in kind or None in modifiers:
        return None
    return f"pg_catalog.{name}" + (f"({commas(each.get('ival', 0) for each in modifiers)})" if modifiers else "")


def _inexact(found: _Origins) -> _Origins:
    return frozenset((use, each._replace(is_exact=False)) for use, each in found)


def own_name(value: Node) -> str:
    """The name that Postgres gives an output without an alias."""
    ((kind, node),) = value.items()
    if kind == "TypeCast":
        return own_name(node["arg"])
    special = {"CoalesceExpr": "coalesce", "MinMaxExpr": node.get("op", "").removeprefix("IS_").lower()}
    return (words(node.get("fields", node.get("funcname", ()))) or [special.get(kind, "?column?")])[-1]


def reference(value: Node) -> tuple[str, str]:
    *_, alias, name = ["", "", *words(value.get("ColumnRef", {}).get("fields", ()))]
    return alias, name


def words(parts: Iterable[Node]) -> list[str]:
    return [part["String"]["sval"] if "String" in part else "*" for part in parts]
