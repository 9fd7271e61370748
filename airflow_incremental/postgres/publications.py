"""Tables that logical replication publishes."""

from __future__ import annotations

from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.session import Session


def refuses_changes(session: Session, table: Table) -> bool:
    """Postgres refuses UPDATE and DELETE on a published table that has no replica identity."""
    if any(index.primary for index in table.indexes):
        return False
    return bool(
        session.rows(f"""
            select 1 from pg_publication p, pg_class c
            where c.oid = {table.oid} and c.relkind = 'r' and c.relpersistence = 'p' and c.relreplident = 'd'
                and (p.pubupdate or p.pubdelete) and (p.puballtables
                    or exists (select from pg_publication_rel where prpubid = p.oid and prrelid = c.oid)
                    or exists (select from pg_publication_namespace where pnpubid = p.oid and pnnspid = c.relnamespace))
            limit 1""")
    )
