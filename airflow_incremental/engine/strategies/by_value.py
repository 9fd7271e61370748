"""Matching rows by their values and by count, for when no key tells them apart."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.strategies.batch import STAGE, Batch, Counts
from airflow_incremental.postgres import deletes
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import commas, temporary

UNMATCHED = temporary("unmatched")
UNMATCHED_STORED = f"select home, place from {UNMATCHED} where stored"
IS_UNMATCHED = f"ctid in (select place from {UNMATCHED} where not stored)"


def image(columns: Iterable[Column]) -> str:
    """SQL for a value that is equal for rows that are. By way of text, since json or point have no equality."""
    return f"sha256(textsend(row({commas(map(_plain, columns))})::text))"


def find_unmatched(run: Run, batch: Batch, stored: str, incoming: str, columns: list[Column]) -> None:
    """
    Pair off stored and incoming rows that are equal in the columns, and leave the rest in ``UNMATCHED``.

    :param stored: the condition for the table's rows that take part; ``incoming`` likewise for the batch.
        Both may refer to what an earlier call left.
    """
    rows, fresh = f"tableoid, ctid, {batch.query.checkpoint or 'null'}, {image(columns)}", temporary("pairing")
    # Among equal rows the incoming ones are numbered first, and the surplus of either side is what remains.
    run.session.execute(f"""
        create temporary table {fresh} on commit drop as
        select stored, home, place, checkpoint from (
            select *, row_number() over equal as position, count(*) over equal as total,
                count(*) filter (where not stored) over equal as arrived
            from (select true, {rows} from {batch.table.relation} where {stored}
                  union all
                  select false, {rows} from {STAGE} where {incoming}) pool(stored, home, place, checkpoint, image)
            window equal as (
                partition by image order by stored rows between unbounded preceding and unbounded following)
        ) counted
        where position > case when stored then 2 * arrived else total - arrived end;
        drop table if exists {UNMATCHED};
        alter table {fresh} rename to {UNMATCHED.name}""")


def replace_rows(run: Run, batch: Batch, stored: str, deletable: str | None = None) -> Counts:
    """
    Make the batch stand in place of the table's rows that meet the condition, leaving equal rows untouched.

    :param deletable: a query for the ``tableoid`` and ``ctid`` of the only rows that may go.
    """
    find_unmatched(run, batch, stored, "true", batch.compared)
    doomed = f"{UNMATCHED_STORED} intersect ({deletable})" if deletable else UNMATCHED_STORED
    deleted = deletes.delete_rows(run.session, batch.table, doomed)
    return Counts(inserted=run.session.execute(batch.insert(IS_UNMATCHED)), deleted=deleted)


def _plain(column: Column) -> str:
    # 1.50 stored before its column was widened is the 1.5 that is read now.
    if column.type.family != "numeric":
        return str(column.name)
    if column.type.is_array:
        return f"array_dims({column.name}), array(select trim_scale(unnest({column.name})))"
    return f"trim_scale({column.name})"
