"""Setting aside, in one pass, the many rows that a lookback reads again and finds unchanged."""

from __future__ import annotations

from airflow_incremental.engine.query import Query
from airflow_incremental.engine.strategies.batch import STAGE, differ
from airflow_incremental.engine.strategies.keys import DEST, SOURCE
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import Name, Relation, commas, temporary
from airflow_incremental.postgres.nulls import has_null
from airflow_incremental.postgres.session import Session

EVERYTHING_READ = temporary("read")


def narrow_stage(session: Session, table: Relation, query: Query, compared: list[Name], lowest: str) -> int:
    """
    Keep in the stage only the keys that have a row which is not stored as it is, and return how many rows remain.

    The stored rows lie together in the checkpoint's index, which is far quicker than a look-up for each.
    """
    checkpoint, key = query.checkpoint, commas(query.key)
    same = " and ".join(f"{DEST}.{name} = {SOURCE}.{name}" for name in (*query.key, checkpoint))
    with planner.without(session, planner.JOIN_IN_BULK):
        return session.execute(f"""
            alter table {STAGE} rename to {EVERYTHING_READ.name};
            create temporary table {STAGE} on commit drop as
            with changed as materialized (
                select {key} from {EVERYTHING_READ} {SOURCE} where not exists (
                    select from {table} {DEST}
                    where {DEST}.{checkpoint} >= {lowest} and {same} and not {differ(compared)}))
            select * from {EVERYTHING_READ} where ({key}) in (select {key} from changed)
            union all
            select * from {EVERYTHING_READ} where {has_null(query.key)}""")
