"""Matching rows by their values and by count, for when no key tells them apart."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.strategies.batch import STAGE, Batch, Counts, end
from airflow_incremental.engine.strategies.images import image
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import literal, temporary
from airflow_incremental.postgres.tables import deletes

UNMATCHED = temporary("unmatched")
UNMATCHED_STORED = f"select home, place from {UNMATCHED} where stored"
IS_UNMATCHED = f"ctid in (select place from {UNMATCHED} where not stored)"


def contested(run: Run, batch: Batch) -> str:
    """The condition for incoming rows that may be stored already. Those above all stored ones are surely new."""
    name = batch.query.checkpoint
    if name is None:
        return "true"
    highest = run.session.value(f"select {end(batch.table.relation, name, 'desc')}::text")
    return f"({name} <= {literal(highest)} or {name} is null)"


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


def insert_new(batch: Batch, contested: str) -> str:
    """SQL that inserts the contested rows that are unmatched, and all the others."""
    return batch.insert(f"{contested} is not true", IS_UNMATCHED)


def replace(run: Run, batch: Batch, stored: str = "true") -> Counts:
    """Put the batch in the place of the stored rows that meet the condition, leaving equal ones untouched."""
    if not run.session.rows(f"select 1 from {batch.table.relation} where {stored} limit 1"):
        return Counts(inserted=run.session.execute(batch.insert("true")))
    find_unmatched(run, batch, stored, "true", batch.compared)
    deleted = deletes.delete_rows(run.session, batch.table, UNMATCHED_STORED, stored)
    return Counts(inserted=run.session.execute(batch.insert(IS_UNMATCHED)), deleted=deleted)
