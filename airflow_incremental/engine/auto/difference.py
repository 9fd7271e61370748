"""Comparing rows that were computed with stored ones, so that only the difference is written."""

from __future__ import annotations

import secrets
from collections.abc import Sequence

from airflow_incremental.engine.auto.deltas import Saved, Workspace, image
from airflow_incremental.postgres import settings


def find(work: Workspace, stored: str, rows: Saved, columns: Sequence[str]) -> tuple[Saved, Saved]:
    """
    Pair off equal rows, and return the rest: the place of each stored one, and the new ones whole.

    Rows count as equal if two 64-bit hashes of their text are, under seeds that are drawn for each run. Sorting by
    those takes a third of the time of sorting by the text.

    :param stored: a query for the stored rows to compare, with their ``tableoid`` and ``ctid``.
    """
    first, second = (f"hashtextextended(image, {secrets.randbits(62)})" for _ in range(2))
    pool = f"""(select true as is_stored, tableoid, ctid, {image(columns)} as image from ({stored}) t offset 0)
        union all (select false, tableoid, ctid, {image(columns)} from {rows.table} offset 0)"""
    with settings.overridden(work.session, extra_float_digits="'1'"):
        # Of the side that has more copies of a row, those beyond the other side's number are left over.
        unmatched = work.save(f"""
            select is_stored, tableoid as table_oid, ctid as row_ctid from (
                select is_stored, tableoid, ctid, row_number() over equal as position,
                    count(*) filter (where is_stored) over equal as stored,
                    count(*) filter (where not is_stored) over equal as new
                from (select is_stored, tableoid, ctid, {first} as first, {second} as second from ({pool}) pool) hashed
                window equal as (partition by first, second order by is_stored
                    rows between unbounded preceding and unbounded following)) counted
            where case when is_stored then position - new > new else position > stored end""")
    new = f"array(select row_ctid from {unmatched.table} where not is_stored)"
    return (
        work.save(f"select table_oid, row_ctid from {unmatched.table} where is_stored"),
        work.save(f"select * from {rows.table} where ctid = any({new})"),
    )
