"""Narrowing rows that have been read down to the keys that differ, which is quicker than judging them all."""

from __future__ import annotations

from airflow_incremental.engine.compare.comparison import Comparison
from airflow_incremental.engine.compare.parts import Parts, Side
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.hashes import Hashes
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import temporary
from airflow_incremental.postgres.session import Session

_UNSIFTED, _UNEVEN = temporary("unsifted"), temporary("uneven_keys")


def sift(session: Session, comparison: Comparison, parts: Parts, into: Into, among: str) -> tuple[int, str]:
    """
    Make the table of the rows that were read anew. Returns how many are left, and a condition for the stored ones.

    :param among: a condition for the stored rows that they stand against.
    """
    hashes = Hashes(version=session.info.server_version)
    ours, theirs = Side(hashes, comparison.stored_columns), Side(hashes, comparison.incoming_columns)
    stored = comparison.stored(f"{parts.finest(ours)}, -{comparison.spoiled(ours.hash())}", among)
    session.later(f"drop table if exists {_UNEVEN}")
    with planner.grouping_by_sort(session):
        session.execute(
            Into.temporary(_UNEVEN).filled_by(f"""
            select _incremental_part from (
                select {parts.finest(theirs)}, {theirs.hash()} from {into.relation} union all {stored} offset 0
            ) sides(_incremental_part, hash) group by 1 having sum(hash) <> 0""")
        )
    planner.sample(session, _UNEVEN, None)
    session.later(f"alter table {into.relation} rename to {_UNSIFTED.name}")
    is_uneven = f"in (select _incremental_part from {_UNEVEN})"
    size = session.execute(into.filled_by(f"select * from {_UNSIFTED} where {parts.finest(theirs)} {is_uneven}"))
    session.later(f"drop table {_UNSIFTED}")
    return size, f"{among} and {parts.finest(ours)} {is_uneven}"
