"""
Whether a batch of a query whose inputs are filtered can give rows that are dated outside it.

With ``orders`` filtered on ``loaded_at``:

| The event time | Its rows are |
|---|---|
| ``date_trunc('day', orders.loaded_at)`` | ``windowed``: all lie in the batch |
| ``days.day`` of ``days left join orders`` | ``windowed``: each batch has all days, and is right about its own |
| ``orders.ordered_at``; ``carts.opened_at`` of ``orders join carts using (cart_id)`` | ``brought`` by the batch |
| ``coalesce(orders.ordered_at, days.day)`` | ``mixed``: some of each |
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.sql import origins, parser, tables
from airflow_incremental.sql.origins import Readable
from airflow_incremental.sql.parser import Node

Dating = Literal["windowed", "brought", "mixed"]
Find = Callable[[Relation | Name], Readable | None]

# Starts the name of each CTE that holds a batch's rows of an input.
BATCH_PREFIX = "__batch__"
_UNITS = ["second", "minute", "hour", "day", "month", "quarter", "year"]
_MAX_SELECTS = 2000


class _Source(NamedTuple):
    """One of the places where rows enter the query. ``is_within``: the value is a time that lies in the batch."""

    use: int
    is_within: bool = False


_Sources = frozenset[_Source]
# A column without a name stands for any number of unknown ones.
_Columns = list[tuple[str | None, _Sources]]
# The columns by alias, and under "" all of them, for a SELECT and then for each one around it.
_Visible = list[dict[str, _Columns]]
_NONE: _Sources = frozenset()


def dating(sql: str, column: str, unit: str, find: Find) -> Dating:
    """Judge an output column, for batches of one ``unit``."""
    if BATCH_PREFIX not in sql:
        return "windowed"
    if not (statements := parser.parse(sql)):
        return "mixed"
    tracer = _Tracer(statements, unit, find)
    try:
        sources = _named(tracer.select(statements[0]["stmt"].get("SelectStmt", {}), []), column)
    except RecursionError:
        return "mixed"
    picked = tracer.picked()
    if not any(each.use in picked and not each.is_within for each in sources):
        return "windowed"
    return "brought" if all(each.use in picked for each in sources) else "mixed"


class _Tracer:
    def __init__(self, statements: list[Node], unit: str, find: Find) -> None:
        self._ctes = {id(table): cte for table, cte in tables.references(statements)}
        self._units, self._find = _UNITS[: _UNITS.index(unit) + 1], find
        self._is_filtered: list[bool] = []
        # The rows of the second use count only where they match one of the first.
        self._matches: set[tuple[int, int]] = set()
        # Those to whose times an outer join matches the batch's, whatever else they are joined to.
        self._spines: set[int] = set()
        self._open_ctes: list[int] = []
        self._selects = 0

    def picked(self) -> set[int]:
        """The uses of which the batch picks the rows: by its filter, or by a join to rows that it picks."""
        found = {use for use, is_filtered in enumerate(self._is_filtered) if is_filtered}
        while more := {matching for use, matching in self._matches if use in found} - found - self._spines:
            found |= more
        return found

    def select(self, select: Node, outer: _Visible) -> _Columns:
        self._selects += 1
        if self._selects > _MAX_SELECTS:
            raise RecursionError
        if "larg" in select:
            return _united(self.select(select["larg"], outer), self.select(select["rarg"], outer))
        first, aliases = len(self._is_filtered), dict[str, _Columns]({"": []})
        visible = [aliases, *outer]
        for item in select.get("fromClause", ()):
            aliases[""] = aliases[""] + self._item(item, visible)
        # A constant is part of whatever rows the SELECT has.
        constant = self._new_use(is_filtered=any(self._is_filtered[first:]))
        self._note_matches(self._equalities(select.get("whereClause"), visible), range(first, len(self._is_filtered)))
        outputs: _Columns = []
        for target in (each["ResTarget"] for each in select.get("targetList", ())):
            value = target["val"]
            alias, name = origins.reference(value)
            if name == "*":
                outputs += aliases.get(alias, [(None, constant)])
            else:
                outputs.append((target.get("name") or origins.own_name(value), self._value(value, visible) or constant))
        return outputs or [(None, constant)]

    def _new_use(self, *, is_filtered: bool = False) -> _Sources:
        self._is_filtered.append(is_filtered)
        return frozenset({_Source(len(self._is_filtered) - 1)})

    def _item(self, node: Node, visible: _Visible) -> _Columns:
        ((kind, item),) = node.items()
        if kind == "RangeTableSample":
            return self._item(item["relation"], visible)
        if kind == "RangeVar":
            columns = self._relation(item)
        elif kind == "RangeSubselect":
            columns = self.select(item["subquery"]["SelectStmt"], visible)
        elif kind == "JoinExpr":
            columns = self._join(item, visible)
        else:
            columns = [(None, self._generated(item, visible))]
        alias = item.get("alias", {})
        columns = _renamed(columns, alias.get("colnames", ()))
        if name := alias.get("aliasname", item.get("relname")):
            visible[0][name] = columns
        return columns

    def _relation(self, item: Node) -> _Columns:
        if (cte := self._ctes[id(item)]) is None:
            name = Name(item["relname"])
            found = self._find(Relation(Name(item["schemaname"]), name) if "schemaname" in item else name)
            use = self._new_use()
            return [(column, use) for column in found.columns] if found else [(None, use)]
        if id(cte) in self._open_ctes:
            return [(None, self._new_use())]
        query = cte["ctequery"].get("SelectStmt", {})
        self._open_ctes.append(id(cte))
        columns = self.select(query, [])
        self._open_ctes.pop()
        if not cte["ctename"].startswith(BATCH_PREFIX):
            return _renamed(columns, cte.get("aliascolnames", ()))
        (source,), bound = self._new_use(is_filtered=True), next(_conjuncts(query.get("whereClause")), {})
        _, time = origins.reference(bound.get("A_Expr", {}).get("lexpr", {}))
        return [(name, frozenset({source._replace(is_within=name == time)})) for name, _ in columns]

    def _join(self, join: Node, visible: _Visible) -> _Columns:
        before, first = visible[0][""], len(self._is_filtered)
        left = self._item(join["larg"], visible)
        visible[0][""], middle = before + left, len(self._is_filtered)
        right = self._item(join["rarg"], visible)
        visible[0][""], end = left + right, len(self._is_filtered)
        common = [name for name, _ in left if name and name in dict(right)]
        shared = common if join.get("isNatural") else origins.words(join.get("usingClause", ()))
        pairs = [(_named(left, name), _named(right, name)) for name in shared]
        kind = join["jointype"].removeprefix("JOIN_")
        optional = {"INNER": range(first, end), "LEFT": range(middle, end), "RIGHT": range(first, middle)}
        equal = [*pairs, *self._equalities(join.get("quals"), visible)]
        self._note_matches(equal, optional.get(kind, range(0)))
        kept = {"LEFT": optional["RIGHT"], "RIGHT": optional["LEFT"], "FULL": optional["INNER"]}.get(kind, range(0))
        on_time = [own | other for own, other in equal if any(each.is_within for each in own | other)]
        self._spines.update(each.use for sources in on_time for each in sources if each.use in kept)
        visible[0][""] = before
        merged: _Columns = [
            (name, {"LEFT": own, "RIGHT": other}.get(kind, own | other))
            for name, (own, other) in zip(shared, pairs, strict=True)
        ]
        return merged + [column for column in left + right if column[0] not in shared]

    def _equalities(self, condition: Node | None, visible: _Visible) -> Iterator[tuple[_Sources, _Sources]]:
        """What the two sides are made of, for each ``=``, IN and EXISTS that a row must meet."""
        for part in _conjuncts(condition):
            test, link = part.get("A_Expr", {}), part.get("SubLink", {})
            if "lexpr" in test and origins.words(test["name"]) == ["="]:
                yield self._value(test["lexpr"], visible), self._value(test["rexpr"], visible)
            elif link.get("subLinkType") == "ANY_SUBLINK":
                yield self._value(link["testexpr"], visible), self._value(part, visible)
            elif link.get("subLinkType") == "EXISTS_SUBLINK":
                inner, aliases = link["subselect"]["SelectStmt"], dict[str, _Columns]({"": []})
                for item in inner.get("fromClause", ()):
                    aliases[""] = aliases[""] + self._item(item, [aliases, *visible])
                yield from self._equalities(inner.get("whereClause"), [aliases, *visible])

    def _note_matches(self, pairs: Iterable[tuple[_Sources, _Sources]], optional: range) -> None:
        """:param optional: the uses whose rows are left out if they find no match."""
        for left, right in pairs:
            both = [pair for a in left for b in right for pair in ((a.use, b.use), (b.use, a.use))]
            self._matches.update(pair for pair in both if pair[1] in optional)

    def _value(self, value: Any, visible: _Visible) -> _Sources:
        if isinstance(value, list):
            return _NONE.union(*(self._value(each, visible) for each in value))
        if not isinstance(value, dict):
            return _NONE
        if "ColumnRef" in value:
            alias, name = origins.reference(value)
            return next(filter(None, (_named(aliases.get(alias, []), name) for aliases in visible)), _NONE)
        if link := value.get("SubLink"):
            return _NONE.union(*(found for _, found in self.select(link["subselect"]["SelectStmt"], visible)))
        call = value.get("FuncCall", {})
        function, arguments = ["", *origins.words(call.get("funcname", ()))][-1], call.get("args", [])
        if function in ("generate_series", "unnest"):
            return self._generated(arguments, visible)
        if cast := value.get("TypeCast"):
            if origins.words(cast["typeName"]["names"])[-1] in ("date", "timestamp", "timestamptz"):
                return self._value(cast["arg"], visible)
        elif len(arguments) == 1 and function in ("min", "max", "date"):
            return self._value(arguments[0], visible)
        elif len(arguments) == 2 and function == "date_trunc" and _text(arguments[0]) in self._units:
            return self._value(arguments[1], visible)
        return frozenset(_Source(each.use) for each in self._value(list(value.values()), visible))

    def _generated(self, call: object, visible: _Visible) -> _Sources:
        """A function's rows belong to the row that it is called for. Bounds from a subquery make it a spine."""
        inner = {id(each) for link in parser.find(call, "SubLink") for each in parser.find(link, "ColumnRef")}
        own = [{"ColumnRef": each} for each in parser.find(call, "ColumnRef") if id(each) not in inner]
        return frozenset(_Source(each.use) for each in self._value(own, visible)) or self._new_use()


def _conjuncts(condition: Node | None) -> Iterator[Node]:
    if condition and condition.get("BoolExpr", {}).get("boolop") == "AND_EXPR":
        for each in condition["BoolExpr"]["args"]:
            yield from _conjuncts(each)
    elif condition:
        yield condition


def _named(columns: _Columns, name: str) -> _Sources:
    known = [found for own, found in columns if own == name]
    return _NONE.union(*(known or (found for own, found in columns if own is None)))


def _united(left: _Columns, right: _Columns) -> _Columns:
    if len(left) == len(right) and all(name for name, _ in left + right):
        return [(name, own | other) for (name, own), (_, other) in zip(left, right, strict=True)]
    return [(name, own.union(*(other for _, other in right))) for name, own in left]


def _renamed(columns: _Columns, names: Iterable[Node]) -> _Columns:
    new = origins.words(names)
    if all(name for name, _ in columns[: len(new)]):
        return [*((name, found) for name, (_, found) in zip(new, columns, strict=False)), *columns[len(new) :]]
    anything = _NONE.union(*(found for _, found in columns))
    return [(name, anything) for name in (*new, None)]


def _text(value: Node) -> str:
    return str(value.get("A_Const", {}).get("sval", {}).get("sval", "")).lower()
