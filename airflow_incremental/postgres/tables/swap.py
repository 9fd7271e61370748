"""Replacing a table with one built beside it, carrying over its indexes, constraints, grants and comments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import OWN_TRIGGER, Table
from airflow_incremental.postgres.errors import explained
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.tables import metadata, views


@dataclass(frozen=True)
class IndexCopy:
    """An index or constraint of the old table: SQL to put it on the new one, and to give it its name once free."""

    name: Name
    create: str
    finish: str


def obstacle(session: Session, table: Table, *, moves_views: bool = False) -> str | None:
    """
    Name something on the table that a swap would not carry over exactly. Anything unforeseen counts.

    :param moves_views: views on the table may be dropped and made again, which can hold up their readers.
    """
    found: str | None = session.value(f"""
        select coalesce(
            (select pg_describe_object(d.classid, d.objid, 0) from pg_depend d
             where (d.refclassid = 'pg_class'::regclass and d.refobjid = c.oid
                    or d.refclassid = 'pg_type'::regclass and d.refobjid in (t.oid, t.typarray))
                and d.deptype <> 'i'
                and not (d.classid = 'pg_rewrite'::regclass and exists (
                    select from pg_rewrite r join pg_class own on own.oid = r.ev_class
                    where r.oid = d.objid and r.rulename = '_RETURN'
                        and ({moves_views} or own.relnamespace = pg_my_temp_schema())))
                and not (d.classid = 'pg_class'::regclass
                    and d.objid in (select indexrelid from pg_index where indrelid = c.oid))
                and not (d.classid = 'pg_trigger'::regclass
                    and d.objid in (select oid from pg_trigger where tgrelid = c.oid and {OWN_TRIGGER}))
                and not (d.classid = 'pg_constraint'::regclass
                    and d.objid in (select oid from pg_constraint where conrelid = c.oid and contype <> 'f'))
             limit 1),
            case
                when c.relkind = 'p' or c.relispartition or exists (select from pg_inherits where inhrelid = c.oid)
                    then 'partitioning or inheritance'
                when exists (select from pg_attribute where attrelid = c.oid and attidentity <> '' and not attisdropped)
                    then 'its identity column'
                when exists (
                    select from pg_attribute where attrelid = c.oid and attgenerated <> '' and not attisdropped)
                    then 'its generated column'
                when exists (
                    select from pg_depend where classid = 'pg_class'::regclass and refclassid = 'pg_extension'::regclass
                        and objid in (select c.oid union all select indexrelid from pg_index where indrelid = c.oid))
                    then 'its tie to an extension'
                when t.typacl is not null or obj_description(t.oid, 'pg_type') is not null
                    or exists (select from pg_attribute where attrelid = c.oid and attnum < 0 and attacl is not null)
                    then 'a grant or comment on its row type or a system column'
                when c.relrowsecurity or c.relforcerowsecurity then 'row security'
                when exists (select from pg_publication where puballtables)
                    or exists (select from pg_publication_namespace where pnnspid = c.relnamespace)
                    or exists (select from pg_subscription_rel where srrelid = c.oid) then 'logical replication'
                when not (pg_has_role(c.relowner, 'usage') and has_schema_privilege(c.relnamespace, 'create')
                    and has_schema_privilege(c.relowner, c.relnamespace, 'create')) then 'its ownership'
                when exists (select from aclexplode(c.relacl) where grantor <> c.relowner)
                    or exists (
                        select from pg_attribute, aclexplode(attacl) where attrelid = c.oid and grantor <> c.relowner)
                    then 'a grant made by another role'
                when c.relreplident <> 'd' or c.reltablespace <> 0 or c.reloftype <> 0
                    or current_setting('default_tablespace') not in ('', (
                        select spcname from pg_tablespace s join pg_database on dattablespace = s.oid
                        where datname = current_database()))
                    or c.relam <> (select oid from pg_am where amname = current_setting('default_table_access_method'))
                    or (select reloptions is not null from pg_class where oid = c.reltoastrelid)
                    or exists (select from pg_seclabel where objoid in (c.oid, t.oid))
                    or exists (
                        select from pg_index i join pg_class ic on ic.oid = i.indexrelid where i.indrelid = c.oid
                        and (i.indisclustered or ic.reltablespace <> 0 or not i.indisvalid
                            or ic.reloptions is not null
                                and exists (select from pg_constraint where conindid = ic.oid)))
                    or exists (
                        select from pg_attribute a join pg_type at on at.oid = a.atttypid
                        where a.attrelid = c.oid and a.attnum > 0 and (a.attoptions is not null
                            or a.attstattarget >= 0 or a.attstorage <> at.typstorage or a.attcompression <> ''))
                    then 'its storage settings'
            end)
        from pg_class c join pg_type t on t.oid = c.reltype where c.oid = {table.oid}""")
    return found


def storage_clause(session: Session, table: Table) -> str:
    options = session.value(f"select array_to_string(reloptions, ', ') from pg_class where oid = {table.oid}")
    return f"with ({options})" if options else ""


def index_copies(session: Session, old: Table, new: Relation, columns: Collection[Name]) -> list[IndexCopy]:
    """The old table's indexes and constraints. One on a column that is gone goes with it, as under DROP COLUMN."""
    gone = commas(column.number for column in old.columns.values() if column.name not in columns) or "null"
    rows = session.rows(f"""
        select name, is_index, is_unique, index_oid <> 0, definition, comment, obj_description(index_oid, 'pg_class'),
            array(select format('alter %s set statistics %s', attnum, attstattarget) from pg_attribute
                where attrelid = index_oid and attstattarget >= 0)
        from (
            select 'pg_constraint'::regclass as class, oid, conname as name, false as is_index, false as is_unique,
                conindid as index_oid, pg_get_constraintdef(oid) as definition,
                obj_description(oid, 'pg_constraint') as comment, contype = 'n' as is_not_null
            from pg_constraint where conrelid = {old.oid}
            union all
            select 'pg_class'::regclass, ic.oid, ic.relname, true, i.indisunique, ic.oid,
                substr(pg_get_indexdef(ic.oid), 1 + length(format('CREATE %sINDEX %I ON %I.%I ',
                    case when i.indisunique then 'UNIQUE ' end, ic.relname,
                    {literal(old.relation.schema.text)}, {literal(old.relation.name.text)}))),
                null, false
            from pg_index i join pg_class ic on ic.oid = i.indexrelid
            where i.indrelid = {old.oid} and not exists (select from pg_constraint where conindid = ic.oid)
        ) part
        where not exists (
            select from pg_depend d where d.classid = class and d.objid = part.oid
                and d.refobjid = {old.oid} and d.refobjsubid in ({gone}))
        -- A primary key that came first would make NOT NULL constraints under names of its own.
        order by not is_not_null, oid""")
    found = []
    for position, row in enumerate(rows):
        text, is_index, is_unique, has_index, definition, comment, index_comment, targets = row
        name = Name(text)
        # Index names are unique within a schema, and the old table still has them.
        interim = Name(f"_incremental_{old.oid}_{position}") if has_index else name
        if is_index:
            create = f"create {'unique ' * is_unique}index {interim} on {new} {definition}"
            finish = []
        else:
            create = f"alter table {new} add constraint {interim} {definition}"
            finish = [f"comment on constraint {interim} on {old.relation} is {literal(comment)}"]
        if has_index:
            index = Relation(old.relation.schema, interim)
            create += "".join(f"; alter index {index} {clause}" for clause in targets)
            finish += [f"comment on index {index} is {literal(index_comment)}", f"alter index {index} rename to {name}"]
        found.append(IndexCopy(name, create, ";".join(finish)))
    return found


def carry_over(session: Session, old: Table, new: Table, carried: Sequence[IndexCopy]) -> None:
    for copy in carried:
        misfit = f"the index or constraint {copy.name.label} does not fit the new table"
        with explained(misfit, "Fix the query or the data, or drop it."):
            session.execute(copy.create)
    required = [column.name for column in old.columns.values() if column.not_null and column.name in new.columns]
    # From Postgres 18 on they are among the constraints, where one may be NOT VALID.
    if required and session.info.server_version < 180000:
        session.execute(f"alter table {new.relation} {commas(f'alter {name} set not null' for name in required)}")


def exchange(
    session: Session,
    old: Table,
    new: Relation,
    carried: Sequence[IndexCopy],
    moved: Callable[[], list[views.View]],
    lock_wait: timedelta,
) -> None:
    """Put the new table in the old one's place. The ``moved`` views are dropped and made again."""
    with views.set_aside(session, old, moved, f"lock table {old.relation}", lock_wait):
        if newcomer := obstacle(session, old):
            raise IncrementalError(f"{newcomer} appeared during the rebuild.", "Run it again.", retryable=True)
        if metadata.is_outdated(session, old.oid):
            raise IncrementalError("the table's grants changed during the rebuild.", "Run it again.", retryable=True)
        saved = metadata.read(session, old.oid)
        renames = "".join(f"; {copy.finish}" for copy in carried)
        session.execute(f"drop table {old.relation}; alter table {new} rename to {old.relation.name}{renames}")
        metadata.restore(session, old.relation, saved)
