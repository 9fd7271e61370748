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
    # Nearly every row is a group of its own, which a hash table would spill.
    with settings.overridden(work.session, enable_hashagg="'off'", extra_float_digits="'1'"):
        unmatched = work.save(f"""
            select place.* from (
                select count(*) filter (where is_stored) as stored, count(*) filter (where not is_stored) as new,
                    array_agg(is_stored) as sides, array_agg(tableoid) as tables, array_agg(ctid) as places
                from ({pool}) pool group by {first}, {second}
                having count(*) filter (where is_stored) <> count(*) filter (where not is_stored)
            ) uneven, lateral (
                select * from (select unnest(sides), unnest(tables), unnest(places)) t(is_stored, table_oid, row_ctid)
                where is_stored = (stored > new) limit abs(stored - new)) place""")
    new = f"array(select row_ctid from {unmatched.table} where not is_stored)"
    return (
        work.save(f"select table_oid, row_ctid from {unmatched.table} where is_stored"),
        work.save(f"select * from {rows.table} where ctid = any({new})"),
    )
