"""Functions in the catalog, and what their bodies mention."""

from __future__ import annotations

import re
from typing import NamedTuple

from airflow_incremental.postgres.catalog import FIRST_USER_OID
from airflow_incremental.postgres.names import commas, literal
from airflow_incremental.postgres.session import Session

_WORD = re.compile(r'"((?:[^"]|"")+)"|([^\W\d][\w$]*)')
_CALL = re.compile(rf"(?:{_WORD.pattern})\s*\(")
_QUALIFIED = re.compile(rf"(?:(?:{_WORD.pattern})\s*\.\s*)?(?:{_WORD.pattern})")
_NAMES_TABLES = re.compile(r"\b(from|table)\b", re.IGNORECASE)

# An aggregate is only as steady as the functions that it is made of, and a function as its default arguments.
_FUNCTIONS = """
    select p.oid::bigint, p.proname, p.prokind = 'a', p.proretset, p.provolatile, pg_get_function_arguments(p.oid),
        (select lanname from pg_language where oid = p.prolang),
        case when p.oid < {first} then '' when p.prokind = 'a' then a::text else pg_get_functiondef(p.oid) end,
        case when p.oid >= {first} then coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) end,
        case when p.oid >= {first} then array[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn,
            aggmfinalfn]::oid[]::bigint[] || array(
                select called[1]::bigint
                from regexp_matches(proargdefaults::text, ':(?:op)?funcid ([0-9]+)', 'g') called)
        end,
        (select nspname from pg_namespace where oid = p.pronamespace), pg_function_is_visible(p.oid),
        (select setting from unnest(p.proconfig) setting where setting like 'search_path=%')
    from pg_proc p left join pg_aggregate a on a.aggfnoid = p.oid where {condition} order by p.oid
"""


class Function(NamedTuple):
    oid: int
    name: str
    is_aggregate: bool
    returns_set: bool
    volatility: str
    arguments: str
    language: str
    definition: str
    body: str | None
    parts: list[int | None] | None
    schema: str
    is_visible: bool
    search_path: str | None

    @property
    def words(self) -> set[str]:
        return _words(_WORD, self.body)

    @property
    def may_name_tables(self) -> bool:
        return bool(_NAMES_TABLES.search(self.body or ""))


def find(session: Session, condition: str) -> list[Function]:
    return [Function(*row) for row in session.rows(_FUNCTIONS.format(first=FIRST_USER_OID, condition=condition))]


def called_by(session: Session, callers: list[Function]) -> list[Function]:
    """Every function that the callers may call. A body is only text, so all of one name count."""
    parts = [oid for each in callers for oid in each.parts or () if oid]
    bodies = " ".join(each.body or "" for each in callers if each.language in ("sql", "plpgsql"))
    if not (parts or bodies):
        return []
    names = calls_in(bodies)
    is_operator = f"""p.oid in (select oprcode from pg_operator
            where oid >= {FIRST_USER_OID} and strpos({literal(bodies)}, oprname) > 0)
        and p.prolang not in (select oid from pg_language where lanname in ('c', 'internal'))"""
    # Of the built-in ones that share a name, the least steady is seldom the one meant: timezone(text, timetz).
    is_named = f"""p.proname = any(array[{commas(map(literal, names))}]::name[]) and (p.oid >= {FIRST_USER_OID}
        or p.proname <> 'timezone')"""
    return find(session, f"p.oid = any(array[{commas(parts)}]::oid[]) or {is_named} or {is_operator}")


def calls_in(text: str) -> set[str]:
    """The words that stand before a parenthesis."""
    return _words(_CALL, text)


def names_in(text: str) -> set[tuple[str, str]]:
    """Each word with the one that qualifies it, if any. Those in strings count, since a body may execute them."""
    return {(_word(*found[:2]), _word(*found[2:])) for found in _QUALIFIED.findall(text)}


def _words(pattern: re.Pattern[str], body: str | None) -> set[str]:
    return {_word(*found) for found in pattern.findall(body or "")}


def _word(quoted: str, bare: str) -> str:
    return quoted.replace('""', '"') or bare.lower()
