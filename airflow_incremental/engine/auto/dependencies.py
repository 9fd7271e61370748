"""
Everything that a query's result depends on, other than rows.

``pg_depend`` leaves out what is built in, so functions and types are taken from the parse trees that Postgres stores
for the query's temporary view and for the views below it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from airflow_incremental.engine.auto import functions
from airflow_incremental.model.fingerprint import digest
from airflow_incremental.postgres.catalog import FIRST_USER_OID
from airflow_incremental.postgres.dependencies import read_through_views
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql.relational.expressions import Catalog, Source

_SETTINGS = """extra_float_digits timezone timezone_abbreviations datestyle intervalstyle bytea_output xmlbinary
    xmloption array_nulls lc_monetary lc_numeric lc_time server_version_num""".split()  # noqa: SIM905
_KINDS = {"m": "materialized view", "f": "foreign table", "S": "sequence"}
# A name within the tree has its spaces escaped, so it cannot pass for one of these fields.
_FUNCTION = re.compile(r":(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)")
_OPERATORS = re.compile(r":opnos \(o ([\d ]+)\)")
_TYPE = re.compile(r":(?:vartype|consttype|resulttype|funcresulttype|row_typeid) (\d+)")
_CLOCK_WORD = re.compile(r"'\s*(now|today|tomorrow|yesterday)\b[^']*'::[\w ]+\)::(date|time)", re.IGNORECASE)
_RELATION = re.compile(r":relid (\d+)")
_KEYWORD = re.compile(r"\{SQLVALUEFUNCTION :op (\d+)")
# In the order of Postgres's SQLValueFunctionOp. None stands for a time of day.
_KEYWORDS = ("current_date", *[None] * 8, "current_role", "current_user", "user", "session_user", "current_catalog")
# regclass and its kin, and aclitem, which print names from the catalog.
_NAMING_TYPES = {24, 1033, 2202, 2203, 2204, 2205, 2206, 4089, 4096, 4191}

_RELATIONS = """
    {read}
    select json_build_object(
        'oid', c.oid::bigint, 'schema', (select nspname from pg_namespace where oid = c.relnamespace),
        'name', c.relname, 'kind', c.relkind, 'is_temporary', c.relpersistence = 't',
        'is_visible', pg_table_is_visible(c.oid), 'root', pg_partition_root(c.oid)::oid::bigint,
        'has_policies', c.relrowsecurity,
        'is_readable', has_any_column_privilege(c.oid, 'select') and has_schema_privilege(c.relnamespace, 'usage'),
        'key', (select conkey from pg_constraint where conrelid = c.oid and contype = 'p'),
        'columns', (
            select json_agg(json_build_array(attname, attnum, atttypid, atttypmod, attcollation) order by attnum)
            from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped),
        'definition', case when c.relkind = 'v' then pg_get_viewdef(c.oid) end),
        case when c.relkind = 'v' then (
            select ev_action::text from pg_rewrite where ev_class = c.oid and rulename = '_RETURN') end
    from read, lateral (select * from pg_class where oid = read.oid offset 0) c
    order by c.oid <> {view}::regclass, c.relnamespace, c.relname
"""

_TYPES = """
    with recursive used(oid) as (
        (select unnest(array[{oids}]::oid[])
         union select oid from pg_type where typname = any(array[{names}]::name[]) and oid >= {first})
        union
        select part from used join pg_type t using (oid), lateral (
            select t.typelem union all select t.typbasetype
            union all select rngsubtype from pg_range where t.oid in (rngtypid, rngmultitypid)
            union all select atttypid from pg_attribute where attrelid = t.typrelid and attnum > 0) parts(part)
        where part >= {first})
    select format_type(oid, null),
        (select min(oprnamespace::regnamespace::text) from pg_operator o
         where oprname = '=' and oprleft = used.oid and oprright = used.oid and not pg_operator_is_visible(o.oid)),
        exists (select from pg_cast join pg_proc p on p.oid = castfunc join pg_language l on l.oid = prolang
                where castsource = used.oid and casttarget = 'json'::regtype and lanname not in ('c', 'internal')),
        array(select enumlabel::text from pg_enum where enumtypid = used.oid order by enumsortorder),
        array(select attname || ' ' || atttypid from pg_type t join pg_attribute on attrelid = typrelid
              where t.oid = used.oid and attnum > 0 order by attnum)
    from used order by oid
"""


@dataclass(frozen=True)
class Dependencies:
    """
    A query as Postgres has resolved it.

    :param signature: changes whenever the same rows could give another result.
    :param obstacle: why the result can change without any trigger firing, if it can.
    :param reads_clock: it mentions the time of the run, which is an obstacle unless that only stamps rows.
    """

    definition: str
    catalog: Catalog
    signature: str
    obstacle: str | None
    reads_clock: bool


def read(session: Session, view: Relation, target: int | None, run_time: Collection[str]) -> Dependencies:
    """
    Look up what a view depends on.

    :param target: the oid of the model's own table.
    :param run_time: the ways in which the time of the run can be spelt as a constant.
    """
    name = literal(str(view))
    found = session.rows(_RELATIONS.format(read=read_through_views(f"select {name}::regclass::oid"), view=name))
    (own, *relations), trees = [row[0] for row in found], " ".join(row[1] or "" for row in found)
    operators = [oid for listed in _OPERATORS.findall(trees) for oid in listed.split()]
    called = functions.read(session, set(_FUNCTION.findall(trees)), operators)
    type_oids = set(map(int, _TYPE.findall(trees)))
    own_types = [oid for oid in type_oids if oid >= FIRST_USER_OID]
    about_types = _TYPES.format(oids=commas(own_types), names=commas(map(literal, called.words)), first=FIRST_USER_OID)
    types = session.rows(about_types) if own_types or called.words else []
    keywords = [_KEYWORDS[op] if op < len(_KEYWORDS) else "current_schema" for op in map(int, _KEYWORD.findall(trees))]
    steady = sorted({*filter(None, keywords), *["current_date"] * called.reads_date})
    values = session.row(f"select {commas([*(f'current_setting({literal(name)})' for name in _SETTINGS), *steady])}")
    timeless = own["definition"]
    for spelling in run_time:
        timeless = timeless.replace(literal(spelling), "now")
    # A column that is not named changes no result, unless the query takes a row whole.
    texts = " ".join(each["definition"] or "" for each in (own, *relations))
    shapes = [_shape(each, None if ":varattno 0 " in trees else texts) for each in relations]
    obstacles = [
        *_unwatchable(session, relations, target, trees, {own["oid"]}),
        called.obstacle,
        "the query reads the clock by casting a word such as 'now'" if _CLOCK_WORD.search(texts) else None,
        "extra_float_digits is below 1, so different floats can print the same" if int(values[0]) < 1 else None,
        *(f"the type {name} has a cast to json of its own" for name, _, has_cast, *_ in types if has_cast),
        "the query turns oids into names, which can change at any time" if type_oids & _NAMING_TYPES else None,
        *(
            f"the = operator of the type {name} is not in the search_path; add {schema} to it"
            for name, schema, *_ in types
            if schema
        ),
    ]
    return Dependencies(
        own["definition"],
        Catalog([_source(each) for each in relations], called.kinds, run_time, bool(own_types)),
        digest([timeless, own["columns"], shapes, called.definitions, types, list(values)]),
        next(filter(None, obstacles), None),
        called.reads_clock or None in keywords or timeless != own["definition"],
    )


def _unwatchable(
    session: Session, relations: list[dict[str, Any]], target: int | None, trees: str, known: set[int]
) -> Iterator[str]:
    for each in relations:
        label = _source(each).relation.label
        if each["oid"] < FIRST_USER_OID:
            yield "the query reads a system catalog"
        elif target and target in (each["oid"], each["root"]):
            yield "the query reads its own target"
        elif each["is_temporary"] and each["kind"] != "v":
            yield f"the query reads the temporary table {each['name']}"
        elif each["kind"] in _KINDS:
            yield f"the query reads the {_KINDS[each['kind']]} {label}, whose changes cannot be captured"
        elif each["has_policies"]:
            # Even where it does not bind this role: it may bind a view's owner, and a log would show what it hides.
            yield f"{label} has row security"
    if closed := [_source(each).relation for each in relations if each["kind"] != "v" and not each["is_readable"]]:
        role, tables = Name(session.value("select current_user")).label, commas(table.label for table in closed)
        schemas = commas(dict.fromkeys(table.schema.label for table in closed))
        yield (
            f"{tables} can be read only through a view. An administrator can run: "
            f"GRANT USAGE ON SCHEMA {schemas} TO {role}; GRANT SELECT, TRIGGER ON {tables} TO {role}"
        )
    if set(map(int, _RELATION.findall(trees))) - known - {0, *(each["oid"] for each in relations)}:
        yield "the query reads a system catalog"
    if ":varattno -" in trees:
        yield "the query reads a system column, such as ctid or xmin"
    if "{TABLESAMPLECLAUSE " in trees:
        yield "the query uses TABLESAMPLE"


def _shape(facts: dict[str, Any], texts: str | None) -> object:
    """What must stay the same about a relation. A view may be dropped and made again, as a view model's run does."""
    named = [each for each in facts["columns"] or [] if texts is None or each[0].replace('"', '""') in texts]
    return facts["definition"] or facts["oid"], facts["schema"], facts["name"], named


def _source(facts: dict[str, Any]) -> Source:
    names = {number: Name(name) for name, number, *_ in facts["columns"] or []}
    return Source(
        facts["oid"],
        Relation(Name(facts["schema"]), Name(facts["name"])),
        facts["is_visible"],
        names,
        [names[number] for number in facts["key"] or []],
        facts["definition"],
    )
