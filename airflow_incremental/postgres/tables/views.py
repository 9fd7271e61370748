"""Moving views out of the way of a change and putting them back. Nothing is dropped with CASCADE."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import locks
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.deadlocks import Conflict
from airflow_incremental.postgres.errors import explained
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.tables import metadata

# Views can be made to refer to each other in a ring; the search must end even then.
_MAX_DEPTH = 100
_HAS_ATTACHMENTS = """exists (
    select from pg_depend d where d.refobjid = c.oid and d.refclassid = 'pg_class'::regclass
        and d.deptype = 'a' and d.classid <> 'pg_class'::regclass)"""
# The statements that set again what was set by hand on a materialized view and its indexes.
_TUNING = """
    select format('alter table %s %s', a.attrelid::regclass, clause)
    from pg_attribute a join pg_type t on t.oid = a.atttypid, unnest(array[
        'set statistics ' || nullif(attstattarget, -1),
        'set (' || array_to_string(attoptions, ', ') || ')',
        'set compression ' || case attcompression when 'p' then 'pglz' when 'l' then 'lz4' end,
        'set storage ' || case nullif(attstorage, typstorage)
            when 'p' then 'plain' when 'e' then 'external' when 'm' then 'main' when 'x' then 'extended' end
    ]) setting, format('alter %I %s', attname, setting) clause
    where a.attrelid = c.oid and attnum > 0 and setting is not null
    union all
    select format('alter index %s alter %s set statistics %s', attrelid::regclass, attnum, attstattarget)
    from pg_index join pg_attribute on attrelid = indexrelid where indrelid = c.oid and attstattarget >= 0
    union all
    select format('alter table %s cluster on %I', indrelid::regclass, i.relname)
    from pg_index join pg_class i on i.oid = indexrelid where indrelid = c.oid and indisclustered
    union all
    select format('alter table %s set (toast.%s)', c.oid::regclass, unnest(toast.reloptions))
    from pg_class toast where toast.oid = c.reltoastrelid
"""


@dataclass(frozen=True)
class View:
    """
    A view or a materialized view that depends on a table.

    :param oid: changes whenever a run moves the view, which is the same view for all that.
    :param movable: whether its definition brings back all of it, and this role may make it.
    """

    oid: int = field(compare=False)
    relation: Relation
    keyword: str
    movable: bool


@dataclass(frozen=True)
class _Saved:
    view: View
    definition: str
    metadata: metadata.Metadata
    rounding_casts: int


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
        select c.oid, n.nspname, c.relname, case c.relkind when 'm' then 'materialized view' else 'view' end,
            pg_has_role(c.relowner, 'usage') and not {_HAS_ATTACHMENTS}
        from (select oid, max(depth) as depth from found where depth > 0 group by oid) ordered
        join pg_class c using (oid) join pg_namespace n on n.oid = c.relnamespace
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
def set_aside(
    session: Session, table: Table, in_the_way: Callable[[], list[View]], change: str, lock_wait: timedelta
) -> Iterator[None]:
    """Drop the views and run ``change`` on the table as one exclusive step; bring the views back after the block."""

    def step() -> list[_Saved]:
        views = _held(session, in_the_way)
        # Reading a definition locks every table under the view, so it must be part of the try that gives locks back.
        saved = [_save(session, view) for view in views]
        session.execute("".join(f"drop {view.keyword} {view.relation};" for view in reversed(views)) + change)
        return saved

    moved = locks.exclusively(session, step, table, lock_wait, lambda: [view.oid for view in in_the_way()])
    yield
    for saved in moved:
        view = saved.view
        what = f"the {view.keyword} {view.relation.label}"
        with explained(f"{what} would not work after this change", "Change or drop it, then run the model again."):
            session.execute(saved.definition)
            metadata.restore(session, view.relation, saved.metadata)
        if _rounding_casts(session, view) > saved.rounding_casts:
            raise IncrementalError(
                f"{what} would round the values of the widened column.",
                "Drop it, run the model, and create it again from its own source.",
            )


def hold(session: Session, views: list[Relation]) -> None:
    """From the next statement on, keep others from moving or replacing the views. Readers carry on."""
    # LOCK TABLE would take the tables under a view too. Resetting an option that it lacks takes only the view.
    session.later(";".join(f"alter table if exists {view} reset (no_option)" for view in views))


def _held(session: Session, find: Callable[[], list[View]]) -> list[View]:
    """List the views, and hold them."""
    held: list[View] | None = None
    # While this run waits, another may make a view again, add one or drop one.
    while (views := find()) and views != held:
        check_movable(views)
        hold(session, [view.relation for view in views])
        held = views
    return views


def _save(session: Session, view: View) -> _Saved:
    if metadata.is_outdated(session, view.oid):
        raise Conflict(f"the {view.keyword} {view.relation.label} changed during the run.")
    definition = session.value(f"""
        select format('create {view.keyword} %s %s %s as %s %s;', {literal(str(view.relation))},
                'with (' || array_to_string(c.reloptions, ', ') || ')',
                (select 'tablespace ' || quote_ident(spcname) from pg_tablespace where oid = c.reltablespace),
                rtrim(pg_get_viewdef(c.oid), ';'),
                case when not c.relispopulated then 'with no data' end)
            || array_to_string(array(
                select concat(pg_get_indexdef(indexrelid), ';', 'comment on index ' || indexrelid::regclass || ' is '
                    || quote_literal(obj_description(indexrelid, 'pg_class')))
                from pg_index where indrelid = c.oid) || array({_TUNING}), ';')
        from pg_class c where c.oid = {view.oid}""")
    return _Saved(view, definition, metadata.read(session, view.oid), _rounding_casts(session, view))


def _rounding_casts(session: Session, view: View) -> int:
    """Count a view's casts that can round. An implicit one that widened a value is spelt out, and may now round it."""
    count: int = session.value(f"""
        select count(*) from pg_rewrite r, pg_cast c,
            regexp_matches(r.ev_action::text, ':funcid ' || castfunc || ' ', 'g')
        where r.ev_class = {literal(str(view.relation))}::regclass
            and castsource = any ('{{numeric, float4, float8, timestamp}}'::regtype[])
            and casttarget = any ('{{int2, int4, int8, date}}'::regtype[])""")
    return count
