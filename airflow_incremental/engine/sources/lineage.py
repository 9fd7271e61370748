"""The tables that a query reads, as Postgres resolves its names."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.dependencies import read_through_views
from airflow_incremental.postgres.names import Name, Relation, commas, literal, temporary
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql import lexer


def tables_read(session: Session, sql: str) -> list[Table]:
    """The tables and views that it names. What a view or a function reads in turn is that one's own lineage."""
    view, last = temporary("lineage"), lexer.statements(sql)[0][-1]
    with session.transaction(commit=False):
        session.execute(f"""
            set local lock_timeout = '1s';
            create temporary view {view} as select from ({sql[: last.start + len(last.text)]}\n) model""")
        found = session.rows(f"""
            select distinct nspname, relname
            from pg_rewrite r
            join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = r.oid
                and d.refclassid = 'pg_class'::regclass and d.refobjid <> r.ev_class
            join pg_class c on c.oid = d.refobjid and c.relkind in ('r', 'p', 'v', 'm', 'f')
            join pg_namespace n on n.oid = c.relnamespace
            where r.ev_class = {literal(str(view))}::regclass order by 1, 2""")
        return [catalog.existing(session, Relation(Name(schema), Name(name))) for schema, name in found]


def leads_to(session: Session, names: Sequence[Relation | Name], table: Relation) -> bool:
    """Whether one of a query's names stands for the table, a partition of it, or a view that reads it."""
    if table in names or not names:
        return bool(names)
    named = f"select to_regclass(name)::oid from unnest(array[{commas(literal(str(name)) for name in names)}]) name"
    found = session.value(f"""
        {read_through_views(named)}
        select bool_or(to_regclass({literal(str(table))}) in (oid, coalesce(pg_partition_root(oid), oid))) from read""")
    # A table that is yet to be built may be meant by its bare name.
    return table.name in names if found is None else bool(found)
