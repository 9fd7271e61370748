"""
Recognizing a query's own filter on its batch, in the SQL that the template has printed.

| The condition | Cuts out just the batch |
|---|---|
| ``at >= start and at < end``, also in two places or in every arm of an OR | yes |
| ``at between start and end``; ``at::date = start``; ``at <@ tstzrange(start, end)`` | yes |
| ``at >= start``; ``at >= start - interval '3 days' and at < end`` | no |

``batch_trace.py`` walks the query, and tells what each value is made of.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from airflow_incremental.sql import origins, parser
from airflow_incremental.sql.parser import Node


class Source(NamedTuple):
    """
    One of the places where rows enter the query.

    :param is_within: the value is a time that lies in the batch.
    :param column: the value is that column's time, and not just made from it. ``*`` until its name is known.
    """

    use: int
    is_within: bool = False
    column: str | None = None


Sources = frozenset[Source]
# Tells what a value is made of, at one place in the query.
Trace = Callable[[Node], Sources]
NONE: Sources = frozenset()
# The batch's own bounds, where the query prints them.
START, END = frozenset({Source(-1, is_within=True)}), frozenset({Source(-2)})
BOUNDS = START | END
# Functions that give a bound in another form.
CONVERSIONS = ("timezone", "to_timestamp", "to_date", "to_char", "datetime", "timestamp", "str_to_date")

# For each value that is compared with a bound, and its expression unless it is a column's time: the bounds that it has.
_Compared = dict[tuple[Sources, str], Sources]


class Limit(NamedTuple):
    """
    One side of a filter.

    :param side: ``>`` for a lower limit, and ``<`` for an upper one. An equality counts as a lower one.
    :param edits: what widens it, by location in the SQL: its side for a constant, and another operator for ``=``.
    :param holds_batch: all times in the batch meet it.
    """

    sources: Sources
    side: str
    edits: dict[int, str]
    holds_batch: bool


class OwnFilter:
    """
    What a query's conditions say of the batch, gathered one condition after another.

    :param printed: the start and the end of the batch. Without them nothing is recognized.
    :ivar includes_end: a value may equal the end, which is the next batch's start.
    :ivar lookups: the uses that are read as of the batch, as a rate is by ``day = start``.
    :ivar time_limits: the comparisons with what may be a printed time.
    """

    def __init__(self, printed: tuple[datetime, datetime] | None, unit: str) -> None:
        self._unit = unit
        self._spellings = _spellings(printed[1], END) | _spellings(printed[0], START) if printed else {}
        self._compared: _Compared = {}
        # For each column, ">" and "<" if it has such a limit, and "batch" if one is made from the batch's bounds.
        self._limits: dict[Source, set[str]] = {}
        self.lookups: set[int] = set()
        self.time_limits: list[Limit] = []
        self.includes_end = False

    def bound(self, value: Node, trace: Trace) -> Sources:
        """The bound that a constant spells, or the end if a sum comes to it."""
        if constant := value.get("A_Const"):
            return self._spelled(constant)
        return END if self._is_end(value.get("A_Expr", {}), trace) else NONE

    def cut_by(self, condition: Node | None, trace: Trace) -> set[Source]:
        """What the values are made of that have both bounds, once this condition's are added to the earlier ones."""
        return self._cut(condition, trace, self._compared) if self._spellings else set()

    def has_span(self, source: Source) -> bool:
        """Whether a column is limited on both sides, to some span around the batch."""
        return self._limits.get(source, set()) >= {"<", ">", "batch"}

    def _cut(self, condition: Node | None, trace: Trace, compared: _Compared) -> set[Source]:
        found: set[Source] = set()
        for part in conjuncts(condition):
            if part.get("BoolExpr", {}).get("boolop") == "OR_EXPR":
                arms = [self._cut(arm, trace, {}) for arm in part["BoolExpr"]["args"]]
                found |= set.intersection(*(arm | {Source(each.use) for each in arm} for arm in arms))
            for value, operator, limit in _comparisons(part.get("A_Expr", {})):
                sources, bound = trace(value), trace(limit)
                is_near = any(map(self._spelled, parser.find(limit, "A_Const")))
                for source in (each for each in sources if each.column):
                    self._limits.setdefault(source, set()).update([operator[0], *["batch"] * is_near])
                if operator != "=" or (is_near and bound not in (START, END)):
                    self._note_limit(part["A_Expr"], sources, operator, limit, bound)
                if bound in (START, END) and operator[0] in ("=", ">" if bound == START else "<"):
                    is_plain = all(each.column for each in sources)
                    key = sources, "" if is_plain else re.sub(r"'location': \d+", "", str(value))
                    compared[key] = compared.get(key, NONE) | (BOUNDS if operator == "=" else bound)
                    self.includes_end |= operator == "<="
                    if operator == "=" and "ColumnRef" in value:
                        self.lookups.update(each.use for each in sources)
                    if compared[key] == BOUNDS:
                        found |= sources
        return found

    def _note_limit(self, test: Node, sources: Sources, operator: str, limit: Node, bound: Sources) -> None:
        # A time in a subquery picks that subquery's rows.
        if any(parser.find(limit, "SubLink")) or not (times := time_constants(limit)):
            return
        side = operator[0].replace("=", ">")
        edits = dict.fromkeys(times, side)
        if operator == "=":
            edits[test["location"]] = ">=" if limit is test["rexpr"] else "<="
        is_moved = any(origins.words(each["name"]) == ["-"] for each in parser.find(limit, "A_Expr"))
        is_moved |= any(origins.words(each["funcname"])[-1] == "timezone" for each in parser.find(limit, "FuncCall"))
        holds_batch = not is_moved and operator in {START: (">=",), END: ("<", "<=")}.get(bound, ())
        self.time_limits.append(Limit(sources, side, edits, holds_batch))

    def _spelled(self, constant: Node) -> Sources:
        return self._spellings.get(_digits(constant)[:14], NONE)

    def _is_end(self, sum_: Node, trace: Trace) -> bool:
        """Whether it is the start plus one batch, or the last moment before the end."""
        step = text_of(sum_.get("rexpr", {}).get("TypeCast", {}).get("arg", {})).removesuffix("s")
        if not (self._spellings and step and "lexpr" in sum_):
            return False
        sign = origins.words(sum_["name"])
        if sign == ["+"] and step == f"1 {self._unit}":
            return trace(sum_["lexpr"]) == START
        is_last = sign == ["-"] and step in ("1 day", "1 second", "1 millisecond", "1 microsecond")
        return is_last and trace(sum_["lexpr"]) == END


def conjuncts(condition: Node | None) -> Iterator[Node]:
    if condition and condition.get("BoolExpr", {}).get("boolop") == "AND_EXPR":
        for each in condition["BoolExpr"]["args"]:
            yield from conjuncts(each)
    elif condition:
        yield condition


def text_of(value: Node) -> str:
    """A string constant in lower case, and otherwise nothing."""
    return str(value.get("A_Const", {}).get("sval", {}).get("sval", "")).lower()


def time_constants(value: Node) -> list[int]:
    """The locations of the constants in a value that have enough digits to be a printed time."""
    return [each["location"] for each in parser.find(value, "A_Const") if len(_digits(each)) >= 6]


def _digits(constant: Node) -> str:
    number = constant.get("ival", {}).get("ival") or constant.get("fval", {}).get("fval")
    return re.sub(r"\D", "", text_of({"A_Const": constant}) or str(number))


def _spellings(moment: datetime, bound: Sources) -> dict[str, Sources]:
    """The digits of the ways to print a time: down to the second, with the zeros at its end left off, or from 1970."""
    digits = f"{moment:%Y%m%d%H%M%S}"
    short = [digits[:length] for length in (6, 8, 10, 12, 14) if digits[length:] == "00000101000000"[length:]]
    seconds = int(moment.timestamp())
    return dict.fromkeys([*short, f"{seconds}", f"{seconds}0", f"{seconds}000"], bound)


def _comparisons(test: Node) -> Iterator[tuple[Node, str, Node]]:
    """A test as a value, an operator and a limit, in each way that it can be read."""
    if test.get("kind") == "AEXPR_BETWEEN":
        low, high = test["rexpr"]["List"]["items"]
        yield from ((test["lexpr"], ">=", low), (test["lexpr"], "<=", high))
    elif test.get("kind") == "AEXPR_OP" and "lexpr" in test:
        operator = origins.words(test["name"])[-1]
        if operator in ("=", "<", "<=", ">", ">="):
            yield test["lexpr"], operator, test["rexpr"]
            yield test["rexpr"], operator.translate(str.maketrans("<>", "><")), test["lexpr"]
        elif operator in ("<@", "@>"):
            value, span = (test["lexpr"], test["rexpr"]) if operator == "<@" else (test["rexpr"], test["lexpr"])
            yield from _range_comparisons(value, span.get("FuncCall", {}))


def _range_comparisons(value: Node, call: Node) -> Iterator[tuple[Node, str, Node]]:
    arguments = call.get("args", [])
    if len(arguments) >= 2 and origins.words(call["funcname"])[-1] in ("tstzrange", "tsrange", "daterange"):
        brackets = text_of(arguments[2]) if arguments[2:] else "[)"
        yield value, ">" if brackets.startswith("(") else ">=", arguments[0]
        yield value, "<=" if brackets.endswith("]") else "<", arguments[1]
