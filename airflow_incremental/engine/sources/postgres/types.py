"""The type that a column of another Postgres database has in the target's: its own, or one that loses nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from airflow_incremental.postgres import settings
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.fields import Field
from airflow_incremental.postgres.names import commas, literal
from airflow_incremental.postgres.session import Row, Session
from airflow_incremental.postgres.types import ColumnType

# Types below this have the same OID in every database.
_FIRST_OWN_OID = 10000
# These mean the same everywhere, which spares the usual query a look at both catalogs.
_PLAIN = "{bool,bytea,int2,int4,int8,float8,numeric,text,varchar,bpchar,json,jsonb,uuid,date,timestamp,timestamptz}"

# Equal in two databases if a value of the type `t` means the same in both. NULL if it never does, or no table takes it.
_SIGNATURE = """
    with recursive part(path, oid, modifier) as (
        select '' collate "C", t.oid, -1
        union all
        select concat(path, '/', inside.label) collate "C", inside.oid, inside.modifier
        from part join pg_type p on p.oid = part.oid, lateral (
            select 'base', p.typbasetype, p.typtypmod where p.typtype = 'd'
            union all select 'element', p.typelem, -1 where p.typelem <> 0
            union all select 'bound', rngsubtype, -1 from pg_range where p.oid in (rngtypid, rngmultitypid)
            union all select concat(rank() over (order by attnum), ' ', attname), atttypid, atttypmod
                from pg_attribute where attrelid = p.typrelid and attnum > 0 and not attisdropped
        ) inside(label, oid, modifier))
    select string_agg(concat_ws(' ', path, p.typnamespace::regnamespace, p.typname, p.typtype, modifier,
        array(select enumlabel from pg_enum where enumtypid = p.oid order by enumsortorder),
        case when p.oid = 'money'::regtype then current_setting('lc_monetary') end), ',' order by path)
    from part join pg_type p on p.oid = part.oid
    having not bool_or(p.typnamespace = 'pg_catalog'::regnamespace
        and (p.typtype = 'p' or p.typname ~ '^(reg|aclitem|gtsvector|pg_(?!lsn|snapshot))'))
"""


class _Step(NamedTuple):
    """
    A column's type, or one that it wraps as a domain or an array.

    :param arrays: how many arrays lie around it.
    """

    schema: str
    name: str
    modifier: int
    collation: str | None
    arrays: int
    is_array: bool
    is_domain: bool
    is_built_in: bool
    sql: str
    signature: str | None


class _Twin(NamedTuple):
    """The same type in the target's database."""

    sql: str
    collation: str


@dataclass(frozen=True)
class Mapped:
    """
    A column as it arrives in the target's database.

    :param cast: the type that the source must give the column, if not its own.
    :param is_built_in: its binary form holds no OID that differs between databases, and can always be read back,
        which that of an empty tsquery cannot.
    """

    column: Column
    cast: str | None
    is_built_in: bool


def map_columns(source: Session, target: Session, query: str, fields: list[Field]) -> list[Mapped]:
    """Choose a type in the target's database for each column of a SELECT in parentheses."""
    if not fields:
        return []
    facts = commas(
        f"({position}, pg_typeof(query.{name})::oid, {modifier}, pg_collation_for(query.{name}::text))"
        for position, (name, _, modifier) in enumerate(fields)
    )
    # The outer join gives one row of NULLs that have the columns' types, and runs nothing of the query.
    found = source.rows(f"""
        select fact.*, case when fact.oid = any('{_PLAIN}'::regtype[]) and fact.coll = '"default"'
            then format_type(fact.oid, fact.modifier) end
        from (select) one left join (select * from {query} query limit 0) query on true,
            lateral (values {facts}) fact(position, oid, modifier, coll)""")
    mapped = {n: Mapped(Column(fields[n].name, ColumnType.of(sql)), None, True) for n, *_, sql in found if sql}
    if others := [fact for *fact, sql in found if not sql]:
        chains = _chains(source, others)
        twins = _twins(target, {step for chain in chains.values() for step in chain})
        mapped |= {position: _choose(fields[position], chain, twins) for position, chain in chains.items()}
    return [mapped[position] for position in range(len(fields))]


def _chains(source: Session, facts: Sequence[Row]) -> dict[int, list[_Step]]:
    """List the types that each column's type wraps, from its position, type, modifier and collation."""
    columns = commas(f"({commas(map(literal, fact))})" for fact in facts)
    rows = source.rows(f"""
        set local jit = off;
        with recursive step(position, depth, oid, modifier, coll, arrays) as (
            select position, 0, oid::oid, modifier, coll, 0 from (values {columns}) fact(position, oid, modifier, coll)
            union all
            select position, depth + 1, greatest(t.typbasetype, case when t.typtype <> 'd' then t.typelem end),
                case when t.typtype = 'd' then t.typtypmod else modifier end, coll, arrays + (t.typtype <> 'd')::int
            from step join pg_type t on t.oid = step.oid
            where t.typtype = 'd' or t.oid = (select typarray from pg_type where oid = t.typelem))
        select position, n.nspname, t.typname, own.modifier, coll, arrays,
            exists (select from pg_type where oid = t.typelem and typarray = t.oid), t.typtype = 'd',
            t.oid < {_FIRST_OWN_OID} and t.typname <> 'tsquery', format_type(t.oid, own.modifier), ({_SIGNATURE})
        from step join pg_type t on t.oid = step.oid join pg_namespace n on n.oid = t.typnamespace,
            lateral (select case when t.typtype = 'd' then -1 else step.modifier end) own(modifier)
        order by position, depth""")
    chains: dict[int, list[_Step]] = {}
    for position, *step in rows:
        chains.setdefault(position, []).append(_Step(*step))
    return chains


def _twins(target: Session, steps: set[_Step]) -> dict[_Step, _Twin]:
    listed = list(steps)
    wanted = commas(
        f"({position}, {commas(map(literal, (step.schema, step.name, step.modifier, step.collation)))})"
        for position, step in enumerate(listed)
    )
    settings.override(target, jit="'off'")
    rows = target.rows(f"""
        select position, format_type(t.oid, wanted.modifier), case when t.typcollation <> 0 then (
                select c.oid::regcollation::text from pg_collation c
                where c.collname = (parse_ident(coll))[cardinality(parse_ident(coll))] and c.oid <> 100
                    and c.collencoding in (-1, pg_char_to_encoding(getdatabaseencoding()))
                    and pg_collation_is_visible(c.oid)) end,
            ({_SIGNATURE})
        from (values {wanted}) wanted(position, schema, name, modifier, coll)
            join pg_namespace n on n.nspname = wanted.schema and has_schema_privilege(n.oid, 'usage')
            join pg_type t on t.typname = wanted.name::name and t.typnamespace = n.oid""")
    settings.restore(target, "jit")
    return {
        listed[position]: _Twin(sql, collation or "")
        for position, sql, collation, signature in rows
        if signature and signature == listed[position].signature
    }


def _choose(field: Field, chain: list[_Step], twins: dict[_Step, _Twin]) -> Mapped:
    elements = [step for step in chain if not step.is_array and step.arrays <= 1]
    step = next((step for step in elements if step in twins), None)
    if step is None:
        last = chain[-1]
        is_money = last.is_built_in and last.name == "money" and last.arrays <= 1
        fallback = ("numeric" if is_money else "text") + "[]" * bool(last.arrays)
        return Mapped(Column(field.name, ColumnType.of(fallback)), fallback, True)
    twin, brackets = twins[step], "[]" * step.arrays
    base = twins.get(next(each for each in chain[chain.index(step) :] if not each.is_domain), twin)
    kind = ColumnType.of(twin.sql + brackets) if brackets else ColumnType(twin.sql, base.sql)
    is_own = not any(each.is_domain for each in chain[: chain.index(step)])
    return Mapped(Column(field.name, kind, twin.collation), None if is_own else step.sql + brackets, step.is_built_in)
