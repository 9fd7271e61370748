"""How a source's columns are kept in its log. The log uses only built-in types, so that it blocks no DROP TYPE."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from airflow_incremental.engine.auto.capture.trees import Attribute, Member, oid_array
from airflow_incremental.model import fingerprint
from airflow_incremental.postgres.catalog import FIRST_USER_OID
from airflow_incremental.postgres.session import Session

_SHORT = ("bool", "int2", "int4", "int8", "float4", "float8", "date", "timestamp", "timestamptz", "uuid")


@dataclass(frozen=True)
class Logged:
    """
    A column that a capture logs.

    :param shape: what the column must stay like for the trigger to read it, and for us to read the log.
    :param storage: the built-in type that the log holds it in. None if it is held as the text that it prints as.
    :param since: the first version of the layout to have it.
    """

    number: int
    shape: str
    storage: str | None
    since: int

    @property
    def may_be_long(self) -> bool:
        return not self.storage or self.storage.removeprefix("pg_catalog.").strip('"') not in _SHORT


class TypeFacts(NamedTuple):
    """Of a user's type and all that it is made of: a text that changes with them, and any unchecked constraint."""

    definition: str
    unchecked: str | None


def type_facts(session: Session, columns: Iterable[Attribute]) -> dict[int, TypeFacts]:
    """Find what could make a logged value unreadable: enum labels, fields and domain constraints."""
    oids = {column.type_oid for column in columns if column.type_oid >= FIRST_USER_OID}
    if not oids:
        return {}
    rows = session.rows(f"""
        with recursive parts(root, oid) as (
            select oid, oid from unnest({oid_array(oids)}) oid
            union
            select root, unnest((
                select array[typbasetype, typelem]
                    || array(select atttypid from pg_attribute where attrelid = typrelid and attnum > 0)
                    || array(select rngsubtype from pg_range where rngtypid = t.oid)
                    || array(select rngtypid from pg_range where rngmultitypid = t.oid)
                from pg_type t where t.oid = parts.oid))
            from parts where oid >= {FIRST_USER_OID})
        select root, string_agg(concat(
                array(select e.xmin from pg_enum e where enumtypid = parts.oid order by e.oid),
                array(select c.oid from pg_constraint c where contypid = parts.oid order by 1),
                (select concat(typnotnull, array(
                    select a.xmin from pg_attribute a where attrelid = typrelid and attnum > 0 order by attnum))
                 from pg_type t where t.oid = parts.oid)), '' order by oid),
            min((select format('ALTER DOMAIN %s VALIDATE CONSTRAINT %I', contypid::regtype, conname)
                 from pg_constraint where contypid = parts.oid and not convalidated limit 1))
        from parts where oid >= {FIRST_USER_OID} group by root""")
    return {oid: TypeFacts(definition, unchecked) for oid, definition, unchecked in rows}


def shape(table: Member, column: Attribute, types: dict[int, TypeFacts]) -> str:
    facts: list[object] = [column.name.text, column.type_oid]
    if column.type_oid in types:
        facts.append(types[column.type_oid].definition)
    if column.expression:
        # The trigger computes it from the others, which it knows by name.
        facts += [(other.name.text, other.xmin) for other in table.columns.values()]
    return digest(facts)


def storage_types(session: Session, columns: Collection[Attribute]) -> dict[int, str | None]:
    """By column number, the built-in type whose arrays can hold the column's values, if there is one."""
    rows = session.rows(f"""
        with recursive chain(root, oid) as (
            select oid, oid from unnest({oid_array({column.type_oid for column in columns})}) oid
            union all
            select root, typbasetype from chain join pg_type t using (oid) where typtype = 'd')
        select root, 'pg_catalog.' || quote_ident(typname) from chain join pg_type t using (oid)
        where typnamespace = 'pg_catalog'::regnamespace and oid < {FIRST_USER_OID}
            and typtype in ('b', 'r', 'm') and typcategory <> 'A' and typarray <> 0""")
    found = {row[0]: row[1] for row in rows}
    return {column.number: found.get(column.type_oid) for column in columns}


def digest(facts: object) -> str:
    return fingerprint.digest(facts)[:16]
