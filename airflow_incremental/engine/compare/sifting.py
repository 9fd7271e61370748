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
            select {_word("number")} as _incremental_word, bit_or({_bit("number")}) as _incremental_bits from (
                select number from (
                    select {parts.finest(theirs)}, {theirs.hash()} from {into.relation} union all {stored} offset 0
                ) sides(number, hash) group by 1 having sum(hash) <> 0) uneven
            group by 1""")
        )
    planner.sample(session, _UNEVEN, None)
    session.later(f"alter table {into.relation} rename to {_UNSIFTED.name}")
    size = session.execute(into.filled_by(f"select * from {_UNSIFTED} where {_is_uneven(parts.finest(theirs))}"))
    session.later(f"drop table {_UNSIFTED}")
    return size, f"{among} and {_is_uneven(parts.finest(ours))}"


def _is_uneven(number: str) -> str:
    """The numbers are kept as a bitmap, so rows that lie together look up one word, which stays in the CPU's cache."""
    return f"""exists (
        select from {_UNEVEN} where _incremental_word = {_word(number)} and _incremental_bits & {_bit(number)} <> 0)"""


def _word(number: str) -> str:
    return f"({number} >> 6)"


def _bit(number: str) -> str:
    return f"(1::bigint << ({number} & 63)::int)"
