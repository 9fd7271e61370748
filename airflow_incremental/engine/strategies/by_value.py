"""Matching rows by their values and by count, for when no key tells them apart."""

from __future__ import annotations

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.strategies.rows import extreme, row_hash
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import literal, temporary
from airflow_incremental.postgres.tables import deletes

UNMATCHED = temporary("unmatched")
UNMATCHED_STORED = f"select table_oid, row_ctid from {UNMATCHED} where stored"
IS_UNMATCHED = f"ctid in (select row_ctid from {UNMATCHED} where not stored)"


def maybe_stored(run: Run, changes: ChangeSet) -> str:
    """The condition for incoming rows that may be stored already. Those above all stored ones are surely new."""
    name = changes.query.checkpoint
    if name is None:
        return "true"
    highest = run.session.value(f"select {extreme(changes.table.relation, name, 'desc')}::text")
    return f"({name} <= {literal(highest)} or {name} is null)"


def find_unmatched(run: Run, changes: ChangeSet, stored: str, incoming: str, columns: list[Column]) -> None:
    """
    Pair off stored and incoming rows that are equal in the columns, and leave the rest in ``UNMATCHED``.

    :param stored: the condition for the table's rows that take part; ``incoming`` likewise for the staged ones.
        Both may refer to what an earlier call left.
    """
    rows, fresh = f"tableoid, ctid, {changes.query.checkpoint or 'null'}, {row_hash(columns)}", temporary("pairing")
    # Among equal rows the incoming ones are numbered first, and the surplus of either side is what remains.
    run.session.execute(f"""
        create temporary table {fresh} on commit drop as
        select stored, table_oid, row_ctid, checkpoint from (
            select *, row_number() over equal as position, count(*) over equal as total,
                count(*) filter (where not stored) over equal as arrived
            from (select true, {rows} from {changes.table.relation} where {stored}
                  union all
                  select false, {rows} from {changes.rows} where {incoming}
            ) pool(stored, table_oid, row_ctid, checkpoint, row_hash)
            window equal as (
                partition by row_hash order by stored rows between unbounded preceding and unbounded following)
        ) counted
        where position > case when stored then 2 * arrived else total - arrived end;
        drop table if exists {UNMATCHED};
        alter table {fresh} rename to {UNMATCHED.name}""")


def insert_new(changes: ChangeSet, maybe_stored: str) -> str:
    """SQL that inserts the rows that are surely new, and those of the others that found no match."""
    return changes.insert(f"{maybe_stored} is not true", IS_UNMATCHED)


def replace(run: Run, changes: ChangeSet, stored: str = "true") -> Counts:
    """Put the staged rows in the place of the stored rows that meet the condition, leaving equal ones untouched."""
    if not run.session.rows(f"select 1 from {changes.table.relation} where {stored} limit 1"):
        return Counts(inserted=run.session.execute(changes.insert("true")))
    find_unmatched(run, changes, stored, "true", changes.compared)
    deleted = deletes.delete_rows(run.session, changes.table, UNMATCHED_STORED, stored)
    return Counts(inserted=run.session.execute(changes.insert(IS_UNMATCHED)), deleted=deleted)
