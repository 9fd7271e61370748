"""Moving views out of the way of a change and putting them back. Nothing is dropped with CASCADE."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.errors import explained
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.tables import metadata

# Views can be made to refer to each other in a ring; the search must end even then.
_MAX_DEPTH = 100
_HAS_ATTACHMENTS = """exists (
    select from pg_depend d where d.refobjid = c.oid and d.refclassid = 'pg_class'::regclass
        and d.deptype = 'a' and d.classid <> 'pg_class'::regclass)"""


@dataclass(frozen=True)
class View:
    """
    A view or a materialized view that depends on a table.

    :param definition: the statements that make it again.
    :param movable: whether those statements bring back all of it, and this role may run them.
    """

    oid: int
    relation: Relation
    keyword: str
    definition: str
    movable: bool


def dependents(session: Session, table: Table, columns: list[Column] | None = None) -> list[View]:
    """The views that read those columns, or any part of the table, and the views on them, in the order to create."""
    if columns == []:
        return []
    only = f"and d.refobjsubid in ({commas(column.number for column in columns)})" if columns else ""
    rows = session.rows(f"""
        with recursive found(oid, depth) as (
            select {table.oid}::oid, 0
            union
            select r.ev_class, depth + 1
            from found
            join pg_depend d on d.refobjid = found.oid and d.refclassid = 'pg_class'::regclass
                and d.classid = 'pg_rewrite'::regclass and (depth > 0 or true {only})
            join pg_rewrite r on r.oid = d.objid and r.rulename = '_RETURN' and r.ev_class <> found.oid
            where depth < {_MAX_DEPTH})
        select c.oid, n.nspname, c.relname, keyword,
            format('create %s %I.%I %s %s as %s %s;', keyword, n.nspname, c.relname,
                'with (' || array_to_string(c.reloptions, ', ') || ')',
                (select 'tablespace ' || quote_ident(spcname) from pg_tablespace where oid = c.reltablespace),
                rtrim(pg_get_viewdef(c.oid), ';'),
                case when not c.relispopulated then 'with no data' end)
            || array_to_string(array(
                select concat(pg_get_indexdef(indexrelid), ';', 'comment on index ' || indexrelid::regclass || ' is '
                    || quote_literal(obj_description(indexrelid, 'pg_class')))
                from pg_index where indrelid = c.oid), ';'),
            pg_has_role(c.relowner, 'usage') and not {_HAS_ATTACHMENTS}
        from (select oid, max(depth) as depth from found where depth > 0 group by oid) ordered
        join pg_class c using (oid) join pg_namespace n on n.oid = c.relnamespace,
        lateral (select case c.relkind when 'm' then 'materialized view' else 'view' end) k(keyword)
        order by depth, c.oid""")
    return [View(oid, Relation(Name(schema), Name(name)), *rest) for oid, schema, name, *rest in rows]


def check_bare(session: Session, view: Table) -> None:
    """Raise if dropping the view would take something with it."""
    if session.value(f"select {_HAS_ATTACHMENTS} from pg_class c where c.oid = {view.oid}"):
        raise IncrementalError(
            "the view must be dropped and made again, but it has triggers, rules or defaults of its own.",
            "Drop those, run the model, and create them again.",
        )


def check_movable(views: list[View]) -> None:
    for view in views:
        if not view.movable:
            raise IncrementalError(
                f"the {view.keyword} {view.relation.label} is in the way of this change and cannot be re-created: "
                "it belongs to another role, or has triggers, rules or defaults of its own.",
                "Drop it, run the model, and create it again.",
            )


@contextmanager
def set_aside(session: Session, table: Table, views: list[View], change: str, lock_wait: timedelta) -> Iterator[None]:
    """Drop the views and run ``change`` on the table as one exclusive step; bring the views back after the block."""
    check_movable(views)
    saved = [(metadata.read(session, view.oid), _rounding_casts(session, view)) for view in views]
    drops = "".join(f"drop {view.keyword} {view.relation};" for view in reversed(views))
    locks.run_exclusively(session, drops + change, table, lock_wait, [view.oid for view in views])
    yield
    for view, (kept, casts) in zip(views, saved, strict=True):
        what = f"the {view.keyword} {view.relation.label}"
        with explained(f"{what} would not work after this change", "Change or drop it, then run the model again."):
            session.execute(view.definition)
            metadata.restore(session, view.relation, kept)
        if _rounding_casts(session, view) > casts:
            raise IncrementalError(
                f"{what} would round the values of the widened column.",
                "Drop it, run the model, and create it again from its own source.",
            )


def _rounding_casts(session: Session, view: View) -> int:
    """Count a view's casts that can round. An implicit one that widened a value is spelt out, and may now round it."""
    count: int = session.value(f"""
        select count(*) from pg_rewrite r, pg_cast c,
            regexp_matches(r.ev_action::text, ':funcid ' || castfunc || ' ', 'g')
        where r.ev_class = {literal(str(view.relation))}::regclass
            and castsource = any ('{{numeric, float4, float8, timestamp}}'::regtype[])
            and casttarget = any ('{{int2, int4, int8, date}}'::regtype[])""")
    return count
