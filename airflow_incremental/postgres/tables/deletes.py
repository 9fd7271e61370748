"""Deleting rows without reaching into other tables."""

from __future__ import annotations

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.session import Session


def delete_rows(session: Session, table: Table, ctids: str, within: str = "true") -> int:
    """
    Delete rows, unless a foreign key would refuse or would pass the delete on.

    :param ctids: a query that gives the ``tableoid`` and ``ctid`` of each row.
    :param within: a condition that they all meet, which spares a look into other partitions.
    """
    # A key that merely refuses is left to Postgres, which names it and needs no right to read the other table.
    passing_on = session.rows(f"""
        select conname, conrelid::regclass::text, conrelid = confrelid, (
            select string_agg(format('child.%I = parent.%I', c.attname, p.attname), ' and ')
            from unnest(conkey, confkey) pair(child, parent)
            join pg_attribute c on c.attrelid = conrelid and c.attnum = pair.child
            join pg_attribute p on p.attrelid = confrelid and p.attnum = pair.parent),
            row_security_active(conrelid)
        from pg_constraint where confrelid = {table.oid} and confdeltype in ('c', 'n', 'd')""")
    if passing_on:
        # Otherwise a row that refers to one of them could arrive between the check and the delete.
        session.execute(f"""
            select count(*) from (select from {table.relation} where (tableoid, ctid) in ({ctids}) for update) held""")
    for name, child, is_own, joined, hides_rows in passing_on:
        deleted = f"select from ({ctids}) p(tableoid, ctid) where p.tableoid = child.tableoid and p.ctid = child.ctid"
        affected = f"select from {child} child where {joined} {f'and not exists ({deleted})' * is_own}"
        if session.rows(f"""
            select 1 from {table.relation} parent
            where (parent.tableoid, parent.ctid) in ({ctids}) and ({hides_rows} or exists ({affected})) limit 1"""):
            raise IncrementalError(
                f"rows that this run would delete are still referred to by the foreign key {name} of {child}, "
                "which would delete or change rows there.",
                f"Remove those rows from {child} first, or keep their keys in the query.",
            )
    return session.execute(f"delete from {table.relation} where {within} and (tableoid, ctid) in ({ctids})")
