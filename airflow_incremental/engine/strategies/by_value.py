"""Matching rows by their values and by count, for when no key tells them apart."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.strategies.batch import STAGE, Batch, Counts
from airflow_incremental.postgres import deletes
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import commas, temporary

UNMATCHED = temporary("unmatched")
IS_UNMATCHED = f"ctid in (select place from {UNMATCHED} where not stored)"


def image(columns: Iterable[Column], prefix: str = "") -> str:
    """SQL for a value that is equal for rows that are. By way of text, since json or point have no equality."""
    values = (
        # 1.50 stored before its column was widened is the 1.5 that is read now.
        f"trim_scale({prefix}{column.name})"
        if column.type.family == "numeric" and not column.type.is_array
        else f"{prefix}{column.name}"
        for column in columns
    )
    return f"sha256(textsend(row({commas(values)})::text))"


def find_unmatched(run: Run, batch: Batch, stored: str, incoming: str, added_since: list[Column]) -> None:
    """
    Pair off stored and incoming rows that are equal, and leave the rest in ``UNMATCHED``.

    :param stored: the condition for the table's rows that take part; ``incoming`` likewise for the batch.
    :param added_since: columns that a stored row may lack, in the order in which they were added.
    """
    # First on all columns, then leaving out ever more of the added ones, for stored rows that are NULL in those.
    rounds = [added_since[n:] for n in range(len(added_since), -1, -1)]
    stored_images, incoming_images = [], []
    for n, left_out in enumerate(rounds):
        value = image(column for column in batch.compared if column not in left_out)
        lacks_them = " and ".join(f"{column.name} is null" for column in left_out) or "true"
        stored_images.append(f"case when {lacks_them} then {value} end as image_{n}")
        incoming_images.append(value)
    checkpoint = batch.query.checkpoint or "null"
    pool = f"""
        select true as stored, tableoid as home, ctid as place, {checkpoint} as checkpoint, {commas(stored_images)}
        from {batch.table.relation} where {stored}
        union all
        select false, tableoid, ctid, {checkpoint}, {commas(incoming_images)} from {STAGE} where {incoming}"""
    for n in range(len(rounds)):
        # Among equal rows the incoming ones are numbered first, and the surplus of either side is what remains.
        pool = f"""
            select stored, home, place, checkpoint {"".join(f", image_{m}" for m in range(n + 1, len(rounds)))} from (
                select *, row_number() over equal as position, count(*) over equal as total,
                    count(*) filter (where not stored) over equal as arrived
                from ({pool}) pool
                window equal as (
                    partition by image_{n} order by stored rows between unbounded preceding and unbounded following)
            ) counted
            where position > case when stored then 2 * arrived else total - arrived end"""
    run.session.execute(f"create temporary table {UNMATCHED} on commit drop as {pool}")


def replace_rows(run: Run, batch: Batch, stored: str, deletable: str | None = None) -> Counts:
    """
    Make the batch stand in place of the table's rows that meet the condition, leaving equal rows untouched.

    :param deletable: a query for the ``tableoid`` and ``ctid`` of the only rows that may go.
    """
    find_unmatched(run, batch, stored, "true", [])
    doomed = f"select home, place from {UNMATCHED} where stored"
    deleted = deletes.delete_rows(
        run.session, batch.table, f"{doomed} intersect ({deletable})" if deletable else doomed
    )
    return Counts(inserted=run.session.execute(batch.insert(IS_UNMATCHED)), deleted=deleted)
