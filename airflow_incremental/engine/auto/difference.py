"""Comparing rows that were computed with stored ones, so that only the difference is written."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_incremental.engine.auto.deltas import Saved, Workspace, image
from airflow_incremental.postgres.names import Name


def find(work: Workspace, stored: str, rows: Saved, columns: Sequence[Name]) -> tuple[Saved, Saved]:
    """
    Pair off equal rows, and return the rest: the place of each stored one, and the new ones whole.

    :param stored: a query for the stored rows to compare, with their ``tableoid`` and ``ctid``.
    """
    unmatched = work.save(f"""
        select is_stored, table_oid, row_ctid from (
            select *, row_number() over equal as position, count(*) over equal as total,
                count(*) filter (where not is_stored) over equal as arrived
            from (select true, tableoid, ctid, {image(columns)} from ({stored}) t
                  union all
                  select false, tableoid, ctid, {image(columns)} from {rows.table}
            ) pool(is_stored, table_oid, row_ctid, image)
            window equal as (
                partition by image order by is_stored rows between unbounded preceding and unbounded following)
        ) counted
        where position > case when is_stored then 2 * arrived else total - arrived end""")
    new = f"array(select row_ctid from {unmatched.table} where not is_stored)"
    return (
        work.save(f"select table_oid, row_ctid from {unmatched.table} where is_stored"),
        work.save(f"select * from {rows.table} where ctid = any({new})"),
    )
