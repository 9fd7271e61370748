"""Telling whether the functions that a query calls give the same result for the same rows."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from airflow_incremental.postgres import functions
from airflow_incremental.postgres.catalog import FIRST_USER_OID
from airflow_incremental.postgres.functions import Function
from airflow_incremental.postgres.names import commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql.relational.expressions import CLOCK_FUNCTIONS

# Built-in functions that are STABLE only because they follow settings, or print a value of any type.
_FOLLOWS_SETTINGS = re.compile(
    r"""date | time | timestamp | timestamptz | money | numeric | xml | length | convert(_from|_to)?
    | (date|timestamp|timestamptz)_(cmp|eq|ne|lt|le|gt|ge)_\w+ | timestamptz_(pl|mi)_interval | interval_pl_timestamptz
    | date_(add|subtract|part|trunc) | extract | generate_series | in_range | overlaps | make_timestamptz
    | to_(char|date|number|timestamp) | concat(_ws)? | format | anytextcat | textanycat | array_to_string
    | quote_(literal|nullable) | (array_|row_)?to_jsonb? | jsonb?_(build|populate|to)_(array|object|record(set)?)
    | jsonb?_(object_)?agg\w* | enum_(first|last|range)""",
    re.VERBOSE,
)
_LOOKS_AROUND = re.compile(
    r"\b(execute|current_\w+|localtime\w*|session_user)\b|'(now|today|tomorrow|yesterday)'", re.IGNORECASE
)


class Functions(NamedTuple):
    """
    What a query's functions come to, with those that they call in turn.

    :param kinds: "aggregate" or "set", by name, for those that are one or return one.
    :param definitions: of those that are not built in.
    :param words: all those in their bodies, some of which may name types.
    """

    kinds: dict[str, str]
    definitions: list[str]
    words: set[str]
    obstacle: str | None
    reads_clock: bool
    reads_date: bool


def read(session: Session, oids: Collection[str], operators: Collection[str]) -> Functions:
    listed = f"array[{commas(oids)}]::oid[]"
    if operators:
        listed += f" || array(select oprcode::oid from pg_operator where oid in ({commas(operators)}))"
    direct = functions.find(session, f"p.oid = any({listed})") if oids or operators else []
    found, waiting = {each.oid: each for each in direct}, direct
    reads_clock = any(_is_clock(each) for each in direct)
    obstacles = [_obstacle(session, each) for each in direct if not _is_clock(each)]
    while waiting := [
        each for each in functions.called_by(session, waiting) if each.oid not in found or _is_clock(each)
    ]:
        found |= {each.oid: each for each in waiting}
        obstacles += [_obstacle(session, each) for each in waiting]
    kinds = {
        each.name: "aggregate" if each.is_aggregate else "set"
        for each in direct
        if each.is_aggregate or each.returns_set
    }
    obstacles += [
        f"{each.name}() is both an aggregate and a plain function"
        for each in direct
        if kinds.get(each.name) == "aggregate" and not each.is_aggregate and each.language != "internal"
    ]
    definitions = [each.definition for each in found.values() if each.definition]
    reads_date = any(_reads_date(each) for each in found.values())
    words = {word for each in found.values() for word in each.words}
    return Functions(kinds, definitions, words, next(filter(None, obstacles), None), reads_clock, reads_date)


def _obstacle(session: Session, function: Function) -> str | None:
    name, is_built_in = f"{function.name}()", function.oid < FIRST_USER_OID
    if is_built_in:
        if function.volatility == "i" or _reads_date(function) or _FOLLOWS_SETTINGS.fullmatch(function.name):
            return None
        return f"the query calls {name}, which can give another result for the same rows"
    if function.volatility != "i":
        return (
            f"the query calls {name}, which may read tables; declare it IMMUTABLE if it depends only on its arguments"
        )
    is_compiled = function.language in ("c", "internal")
    if _LOOKS_AROUND.search(function.arguments.partition(" DEFAULT ")[2]) or (
        not is_compiled and _may_read_tables(session, function)
    ):
        return f"the query calls {name}, which may read tables or the clock although it is declared IMMUTABLE"
    return None


def _may_read_tables(session: Session, function: Function) -> bool:
    """Postgres does not check IMMUTABLE, and people declare it to get an index."""
    body = function.body or ""
    if function.language not in ("sql", "plpgsql") or _LOOKS_AROUND.search(body):
        return True
    words = commas(map(literal, function.words))
    # Among the views of information_schema are such everyday words as "columns", but those need their schema.
    named = f"""select 1 from pg_class where relname = any(array[{words}]::name[])
        and relkind in ('r', 'p', 'v', 'm', 'f')
        and (relnamespace <> 'information_schema'::regnamespace or {"information_schema" in body.lower()})"""
    return bool(function.may_name_tables and session.rows(named))


def _is_clock(function: Function) -> bool:
    return function.name in CLOCK_FUNCTIONS and function.oid < FIRST_USER_OID


def _reads_date(function: Function) -> bool:
    is_stable_age = function.name == "age" and function.volatility == "s" and function.arguments != "xid"
    return is_stable_age and function.oid < FIRST_USER_OID
