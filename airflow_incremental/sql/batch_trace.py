"""A walk through a microbatch query that tells what each value is made of, and which rows its batch picks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import Any

from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.sql import origins, parser, tables
from airflow_incremental.sql.batch_filters import (
    BOUNDS,
    CONVERSIONS,
    END,
    NONE,
    START,
    OwnFilter,
    Source,
    Sources,
    conjuncts,
    text_of,
    time_constants,
)
from airflow_incremental.sql.origins import Readable
from airflow_incremental.sql.parser import Node

Find = Callable[[Relation | Name], Readable | None]

# Starts the name of each CTE that holds a batch's rows of an input.
BATCH_PREFIX = "__batch__"
_UNITS = ["second", "minute", "hour", "day", "month", "quarter", "year"]
_MAX_SELECTS = 2000
_COMBINING = {"groupClause", "havingClause", "limitCount", "limitOffset"}
# The parser does not tell an aggregate from another function. Without GROUP BY, the name has to.
_AGGREGATE = re.compile(r"count|sum|avg|min|max|every|mode|any_value|(bool|bit|percentile|stddev|var)_\w+|\w+_agg")
# A column without a name stands for any number of unknown ones.
_Columns = list[tuple[str | None, Sources]]
# The columns by alias, and under "" all of them, for a SELECT and then for each one around it.
_Visible = list[dict[str, _Columns]]


def trace(
    sql: str, column: str, unit: str, find: Find, printed: tuple[datetime, datetime] | None
) -> tuple[Tracer, Sources] | None:
    """What an output column is made of, if the query can be read."""
    # MySQL and SQLite may quote names otherwise.
    if not (statements := parser.parse(sql if BATCH_PREFIX in sql else sql.replace("`", '"'))):
        return None
    tracer = Tracer(statements, unit, find, printed)
    try:
        return tracer, _named(tracer.select(statements[0]["stmt"].get("SelectStmt", {}), []), column)
    except RecursionError:
        return None


def _combines_rows(select: Node) -> bool:
    """Whether reading more rows may change the result's rows, and not just add to them."""
    is_distinct_on = any(select.get("distinctClause", ()))
    if is_distinct_on or select.keys() & _COMBINING:
        return True
    calls = _outside_subqueries(select.get("targetList"), "FuncCall")
    return any("over" in call or _AGGREGATE.fullmatch(origins.words(call["funcname"])[-1]) for call in calls)


class Tracer:
    def __init__(
        self, statements: list[Node], unit: str, find: Find, printed: tuple[datetime, datetime] | None
    ) -> None:
        self._ctes = {id(table): cte for table, cte in tables.references(statements)}
        self._units, self._find = _UNITS[: _UNITS.index(unit) + 1], find
        self._is_filtered: list[bool] = []
        # The rows of the second use count only where they match one of the first.
        self._matches: set[tuple[int, int]] = set()
        # Those to whose times an outer join matches the batch's, whatever else they are joined to.
        self._spines: set[int] = set()
        # The numbers of the time limits whose rows are then grouped, ranked or cut off, and so depend on the span.
        self._combined: set[int] = set()
        # For each reference to a CTE that was walked, the numbers of the time limits in it.
        self._limits_in: dict[int, range] = {}
        # By the location of each time constant in an output, what that output is made of.
        self.constants: dict[int, Sources] = {}
        # The uses in the two arms of each set operation.
        self._arms: list[tuple[range, range]] = []
        self._open_ctes: list[int] = []
        self._selects = 0
        self.own_filter = OwnFilter(printed, unit)
        self._within: set[Source] = set()
        self._tables: dict[int, tuple[str | None, str]] = {}

    def has_own_range(self, source: Source) -> bool:
        """Whether a table is read for a span around the batch, by this column. No join then dates its rows."""
        # As in "all visits of those who visit in the batch", where each visit is picked by its own batch too.
        picks_itself = self._origin(source) in {self._origin(each) for each in self._within} - {None}
        return (self.own_filter.has_span(source) or picks_itself) and not self._is_filtered[source.use]

    def _origin(self, source: Source) -> tuple[object, str] | None:
        table = self._tables.get(source.use)
        return (table, re.sub("^((min|max) )+", "", source.column)) if table and source.column else None

    def is_within(self, source: Source) -> bool:
        return source.is_within or source in self._within

    def limits_on_other_rows(self) -> set[int]:
        """The numbers of the time limits whose rows may decide on others: by a total, or in a condition's subquery."""
        also_elsewhere = {id(cte) for reference, cte in self._ctes.items() if reference not in self._limits_in}
        walked = self._limits_in.items()
        return self._combined.union(*(found for each, found in walked if id(self._ctes[each]) in also_elsewhere))

    def are_alternatives(self, use: int, other: int) -> bool:
        """Whether a row comes from one or the other, as in a UNION, and never from both."""
        return any((use in left and other in right) or (other in left and use in right) for left, right in self._arms)

    def picked(self) -> set[int]:
        """The uses of which the batch picks the rows: by its filter, or by a join to rows that it picks."""
        found = {use for use, is_filtered in enumerate(self._is_filtered) if is_filtered}
        found |= {each.use for each in BOUNDS}
        # A lookup picks no other table's rows.
        matches = [pair for pair in self._matches if pair[0] not in self.own_filter.lookups]
        while more := {matching for use, matching in matches if use in found} - found - self._spines:
            found |= more
        return found

    def select(self, select: Node, outer: _Visible) -> _Columns:
        self._selects += 1
        if self._selects > _MAX_SELECTS:
            raise RecursionError
        first_limit = len(self.own_filter.time_limits)
        outputs = self._set_operation(select, outer) if "larg" in select else self._plain_select(select, outer)
        if _combines_rows(select):
            self._combined.update(range(first_limit, len(self.own_filter.time_limits)))
        return outputs

    def _set_operation(self, select: Node, outer: _Visible) -> _Columns:
        first, left = len(self._is_filtered), self.select(select["larg"], outer)
        middle, right = len(self._is_filtered), self.select(select["rarg"], outer)
        self._arms.append((range(first, middle), range(middle, len(self._is_filtered))))
        return _united(left, right)

    def _plain_select(self, select: Node, outer: _Visible) -> _Columns:
        first, aliases = len(self._is_filtered), dict[str, _Columns]({"": []})
        visible = [aliases, *outer]
        for item in select.get("fromClause", ()):
            aliases[""] = aliases[""] + self._item(item, visible)
        self._note_filter(select.get("whereClause"), visible, range(first, len(self._is_filtered)))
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
                for location in time_constants(value):
                    self.constants[location] = self.constants.get(location, NONE) | outputs[-1][1]
        return outputs or [(None, constant)]

    def _new_use(self, *, is_filtered: bool = False) -> Sources:
        self._is_filtered.append(is_filtered)
        return frozenset({Source(len(self._is_filtered) - 1)})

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
            (use,) = self._new_use()
            self._tables[use.use] = item.get("schemaname"), item["relname"]
            return _columns_of(use, found.columns if found else [None])
        if id(cte) in self._open_ctes:
            return [(None, self._new_use())]
        first_limit = len(self.own_filter.time_limits)
        query = cte["ctequery"].get("SelectStmt", {})
        self._open_ctes.append(id(cte))
        columns = self.select(query, [])
        self._open_ctes.pop()
        self._limits_in[id(item)] = range(first_limit, len(self.own_filter.time_limits))
        if not cte["ctename"].startswith(BATCH_PREFIX):
            return _renamed(columns, cte.get("aliascolnames", ()))
        (source,), bound = self._new_use(is_filtered=True), next(conjuncts(query.get("whereClause")), {})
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
        self._note_filter(join.get("quals"), visible, optional.get(kind, range(0)))
        kept = {"LEFT": optional["RIGHT"], "RIGHT": optional["LEFT"], "FULL": optional["INNER"]}.get(kind, range(0))
        on_time = [own | other for own, other in equal if any(map(self.is_within, own | other))]
        self._spines.update(each.use for sources in on_time for each in sources if each.use in kept)
        visible[0][""] = before
        merged: _Columns = [
            (name, {"LEFT": own, "RIGHT": other}.get(kind, own | other))
            for name, (own, other) in zip(shared, pairs, strict=True)
        ]
        return merged + [column for column in left + right if column[0] not in shared]

    def _equalities(self, condition: Node | None, visible: _Visible) -> Iterator[tuple[Sources, Sources]]:
        """What the two sides are made of, for each ``=``, IN and EXISTS that a row must meet."""
        for part in conjuncts(condition):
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

    def _note_matches(self, pairs: Iterable[tuple[Sources, Sources]], optional: range) -> None:
        """:param optional: the uses whose rows are left out if they find no match."""
        for left, right in pairs:
            both = [pair for a in left for b in right for pair in ((a.use, b.use), (b.use, a.use))]
            self._matches.update(pair for pair in both if pair[1] in optional)

    def _note_filter(self, condition: Node | None, visible: _Visible, optional: range) -> None:
        """Note the uses, among the ``optional`` ones, of which a condition leaves just the batch's rows."""
        for source in self.own_filter.cut_by(condition, partial(self._value, visible=visible)):
            if source.use in optional:
                self._is_filtered[source.use] = True
                if source.column:
                    self._within.add(source)

    def _value(self, value: Any, visible: _Visible) -> Sources:
        if isinstance(value, list):
            return NONE.union(*(self._value(each, visible) for each in value))
        if not isinstance(value, dict):
            return NONE
        if "ColumnRef" in value:
            alias, name = origins.reference(value)
            return next(filter(None, (_named(aliases.get(alias, []), name) for aliases in visible)), NONE)
        if bound := self.own_filter.bound(value, partial(self._value, visible=visible)):
            return bound
        if link := value.get("SubLink"):
            return NONE.union(*(found for _, found in self.select(link["subselect"]["SelectStmt"], visible)))
        call = value.get("FuncCall", {})
        function, arguments = ["", *origins.words(call.get("funcname", ()))][-1], call.get("args", [])
        if function in ("generate_series", "unnest"):
            return self._generated(arguments, visible)
        if cast := value.get("TypeCast"):
            if (type_ := origins.words(cast["typeName"]["names"])[-1]) == "date":
                return self._day_of(self._value(cast["arg"], visible))
            if type_ in ("timestamp", "timestamptz"):
                return self._value(cast["arg"], visible)
        elif len(arguments) == 1 and function in ("min", "max"):
            # A later filter on the earliest time says nothing of the latest.
            return frozenset(
                Source(each.use, self.is_within(each), each.column and f"{function} {each.column}")
                for each in self._value(arguments[0], visible)
            )
        elif len(arguments) == 1 and function == "date":
            return self._day_of(self._value(arguments[0], visible))
        elif len(arguments) == 2 and function == "date_trunc" and text_of(arguments[0]) in self._units:
            return self._value(arguments[1], visible)
        made_of = self._value(arguments if function in CONVERSIONS else list(value.values()), visible)
        return made_of if function in CONVERSIONS and made_of in (START, END) else _derived(made_of)

    def _day_of(self, sources: Sources) -> Sources:
        """The day of an hour's bound is no bound."""
        return sources if "day" in self._units else sources - BOUNDS

    def _generated(self, call: object, visible: _Visible) -> Sources:
        """A function's rows belong to the row that it is called for. Bounds from a subquery make it a spine."""
        own = [{"ColumnRef": each} for each in _outside_subqueries(call, "ColumnRef")]
        return _derived(self._value(own, visible)) or self._new_use()


def _outside_subqueries(tree: object, kind: str) -> list[Node]:
    inner = {id(each) for link in parser.find(tree, "SubLink") for each in parser.find(link, kind)}
    return [each for each in parser.find(tree, kind) if id(each) not in inner]


def _derived(sources: Sources) -> Sources:
    """Those of a value that is computed from them. A bound that is changed is a constant like any other."""
    return frozenset(Source(each.use) for each in sources - BOUNDS)


def _columns_of(use: Source, names: Iterable[str | None]) -> _Columns:
    return [(name, frozenset({use._replace(column=name or "*")})) for name in names]


def _named(columns: _Columns, name: str) -> Sources:
    known = [found for own, found in columns if own == name]
    sources = NONE.union(*(known or (found for own, found in columns if own is None)))
    return frozenset(each._replace(column=name) if each.column == "*" else each for each in sources)


def _united(left: _Columns, right: _Columns) -> _Columns:
    if len(left) == len(right) and all(name for name, _ in left + right):
        return [(name, own | other) for (name, own), (_, other) in zip(left, right, strict=True)]
    return [(name, own.union(*(other for _, other in right))) for name, own in left]


def _renamed(columns: _Columns, names: Iterable[Node]) -> _Columns:
    new = origins.words(names)
    if all(name for name, _ in columns[: len(new)]):
        return [*((name, found) for name, (_, found) in zip(new, columns, strict=False)), *columns[len(new) :]]
    anything = NONE.union(*(found for _, found in columns))
    return [(name, anything) for name in (*new, None)]
