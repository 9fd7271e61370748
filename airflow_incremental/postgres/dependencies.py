"""The tables, views and functions behind a query."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from airflow_incremental.postgres import functions
from airflow_incremental.postgres.catalog import FIRST_USER_OID
from airflow_incremental.postgres.functions import Function
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import ColumnType

# A statement locks all that it reads, so this serves where no view can be made of a query.
LOCKED = """select coalesce(pg_partition_root(relation)::oid, relation) from pg_locks
    where pid = pg_backend_pid() and locktype = 'relation'"""

_RELATIONS = f"""
    select json_build_object(
        'oid', c.oid::bigint, 'schema', (select nspname from pg_namespace where oid = c.relnamespace),
        'name', c.relname, 'is_visible', pg_table_is_visible(c.oid), 'root', pg_partition_root(c.oid)::oid::bigint,
        'is_temporary', c.relpersistence = 't', 'storage', c.relfilenode::bigint,
        'is_readable', has_table_privilege(c.oid, 'select') and has_schema_privilege(c.relnamespace, 'usage')
            and not row_security_active(c.oid),
        'columns', (
            select json_object_agg(attname, format_type(atttypid, -1) order by attnum)
            from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped),
        'definition', case when c.relkind = 'v' and c.relpersistence <> 't' then pg_get_viewdef(c.oid) end,
        'rule', (select md5(ev_action::text) from pg_rewrite where ev_class = c.oid and rulename = '_RETURN'),
        'calls', array(
            select case refclassid when 'pg_proc'::regclass then refobjid
                else (select oprcode::oid from pg_operator where oid = refobjid) end::bigint
            from pg_depend where classid = 'pg_rewrite'::regclass and c.relkind = 'v'
                and objid = (select oid from pg_rewrite where ev_class = c.oid and rulename = '_RETURN')
                and refclassid in ('pg_proc'::regclass, 'pg_operator'::regclass)),
        'neighbour', (
            select json_build_object(
                'is_readable', has_table_privilege(n.oid, 'select') and has_schema_privilege(n.relnamespace, 'usage'),
                'owner_writes', has_table_privilege(n.relowner, c.oid, 'insert'))
            from pg_class n where n.relnamespace = c.relnamespace and n.relname = {{neighbour}}))
    from read, lateral (select * from pg_class where oid = read.oid offset 0) c
    where c.oid >= {FIRST_USER_OID} and c.relkind in ('r', 'p', 'v', 'm', 'f')
"""


@dataclass(frozen=True)
class Read:
    """
    A table or a view that a query reads.

    :param root: the partitioned table that it is part of, or its own oid.
    :param storage: its file, which TRUNCATE replaces. 0 if it has none.
    :param is_readable: this role can read all of it, and not only through a view.
    :param rule: a hash of a view's definition that is the same under any settings.
    :param neighbour: what is known of the table that was asked for in its schema, if there is one.
    """

    oid: int
    relation: Relation
    is_visible: bool
    root: int
    storage: int
    is_readable: bool
    columns: dict[str, ColumnType]
    definition: str | None
    rule: str | None
    neighbour: dict[str, bool] | None


@dataclass
class Dependencies:
    """
    What stands behind a query, at any depth.

    :param definitions: by name, with parentheses after a function's. A table's is empty.
    :param in_functions: the oids of the relations that functions may read.
    :param oldest_xid: every transaction before this one had ended when they were looked up.
    """

    definitions: dict[str, str] = field(default_factory=dict)
    relations: dict[int, Read] = field(default_factory=dict)
    in_functions: set[int] = field(default_factory=set)
    oldest_xid: int = 0

    def named(self, name: Relation | Name) -> Read | None:
        found = self.relations.values()
        return next((each for each in found if name in (each.relation, each.is_visible and each.relation.name)), None)


def read_through_views(start: str) -> str:
    """A WITH clause in which ``read(oid)`` has the relations that a SELECT lists, and all that their views read."""
    return f"""with recursive read(oid) as (
        {start}
        union
        select d.refobjid from read, lateral (
            select r.oid from pg_class c join pg_rewrite r on r.ev_class = c.oid and r.rulename = '_RETURN'
            where c.oid = read.oid and c.relkind = 'v' offset 0) r, lateral (
            select refobjid from pg_depend
            where classid = 'pg_rewrite'::regclass and objid = r.oid and refclassid = 'pg_class'::regclass offset 0) d)
    """


def find(session: Session, start: str, neighbour: str, text: str = "") -> Dependencies:
    """
    Follow views and functions to the end. For a query of plain tables that is one statement.

    :param start: a SELECT of the oids of the relations to begin with.
    :param neighbour: the name of a table to look for in the schema of each.
    :param text: SQL whose calls no view records.
    """
    found, known = Dependencies(), dict[int, Function]()
    callers = _add_relations(session, found, start, neighbour, _named_functions(text))
    while callers := [each for each in callers if each.oid >= FIRST_USER_OID and each.oid not in known]:
        known |= {each.oid: each for each in callers}
        named = " union ".join(_named_relations(each) for each in callers if each.may_name_tables)
        callers = [each for each in functions.called_by(session, callers) if _is_meant(each, callers)]
        if named:
            callers += _add_relations(session, found, named, neighbour, None)
    overloads = defaultdict(list)
    for each in known.values():
        overloads[f"{Relation(Name(each.schema), Name(each.name)).label}()"].append(each.definition)
    found.definitions |= {name: "\n".join(sorted(texts)) for name, texts in overloads.items()}
    return found


def _add_relations(
    session: Session, found: Dependencies, start: str, neighbour: str, named: str | None
) -> list[Function]:
    """
    Note the relations, and return the functions that their views call.

    :param named: a SELECT of further functions. None if it is a function that reads these relations.
    """
    roots = "select oid from through union select pg_partition_root(oid)::oid from through"
    listed, called, oldest_xid = session.row(f"""
        with through as ({read_through_views(start)} select oid from read), read as ({roots})
        select array({_RELATIONS.format(neighbour=literal(neighbour))}), array({named or "select 0 where false"}),
            pg_snapshot_xmin(pg_current_snapshot())::text""")
    found.oldest_xid = found.oldest_xid or int(oldest_xid)
    for facts in listed:
        called += facts.pop("calls")
        if not facts.pop("is_temporary"):
            each = _read(facts)
            found.relations[each.oid] = each
            found.in_functions |= {each.root} if named is None else set()
            if each.root == each.oid:
                found.definitions[each.relation.label] = each.definition or ""
    return functions.find(session, f"p.oid in ({commas(called)})") if called else []


def _read(facts: dict[str, Any]) -> Read:
    relation = Relation(Name(facts.pop("schema")), Name(facts.pop("name")))
    columns = {name: ColumnType.of(kind) for name, kind in (facts.pop("columns") or {}).items()}
    return Read(relation=relation, columns=columns, root=facts.pop("root") or facts["oid"], **facts)


def _named_functions(text: str) -> str:
    if not (calls := functions.calls_in(text)):
        return ""
    names = [each for each in functions.names_in(text) if each[1] in calls]
    return f"select oid::bigint from ({_named(names, 'pg_proc', 'pro', 'pg_function_is_visible(oid)')}) named"


def _named_relations(function: Function) -> str:
    schemas = _array([name for _, name in functions.names_in(function.search_path or "")])
    is_found = (
        f"pg_table_is_visible(oid) or relnamespace in (select oid from pg_namespace where nspname = any({schemas}))"
    )
    return _named(functions.names_in(function.body or ""), "pg_class", "rel", is_found)


def _named(names: Collection[tuple[str, str]], catalog: str, prefix: str, is_found: str) -> str:
    """A SELECT of the user's objects that have these schemas and names, or ``is_found`` without a schema."""
    schemas, own = _array([schema for schema, _ in names]), _array([name for _, name in names])
    return f"""
        select oid from unnest({schemas}, {own}) wanted(schema, name), lateral (
            select oid from {catalog} where {prefix}name = name and oid >= {FIRST_USER_OID} and case schema
                when '' then {is_found} else {prefix}namespace = (select oid from pg_namespace where nspname = schema)
            end offset 0) named"""


def _is_meant(function: Function, callers: list[Function]) -> bool:
    """Whether a caller can reach it. A developer's schema often has functions of the same names as production's."""
    names = {name for each in callers for name in functions.names_in(f"{each.body} {each.search_path}")}
    is_named = (function.schema, function.name) in names or ("", function.schema) in names
    return function.is_visible or is_named or all(name != function.name for _, name in names)


def _array(names: list[str]) -> str:
    return f"array[{commas(map(literal, names))}]::name[]"
