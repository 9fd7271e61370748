"""Both sides add up the hashes of each part's rows, at the same time. A sum, unlike XOR, counts twins."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from airflow_incremental.engine.compare.comparison import Comparison
from airflow_incremental.engine.compare.parts import Parts, Side
from airflow_incremental.engine.sources.base import Into, Sums
from airflow_incremental.engine.sources.filters import RowFilter
from airflow_incremental.engine.sources.hashes import HashPair
from airflow_incremental.postgres import planner
from airflow_incremental.postgres.names import temporary
from airflow_incremental.postgres.session import Session

_OURS, _THEIRS, _DIFFERING = temporary("our_sums"), temporary("their_sums"), temporary("differing_parts")
_DIFFERENCE = f"""
    select part, max(size) as size, max(theirs) as theirs from (
        select part, size, total as ours, null as theirs from {_OURS}
        union all select part, null, null, total from {_THEIRS}
    ) sides group by part having max(ours) is distinct from max(theirs)"""
# Sums are sent as bigints.
_MODULUS = 2**62


class Tally(NamedTuple):
    """How many parts there are and how many differ, the rows of the others, and the source's sum over those that do."""

    parts: int
    differing: int
    matched: int
    expected: int


class PartSums:
    """Compares the sums of the two sides, and fetches the parts where they last differed."""

    def __init__(
        self, session: Session, comparison: Comparison, hashes: HashPair, parts: Parts, *, is_plain: bool
    ) -> None:
        self._session, self._comparison, self._parts = session, comparison, parts
        self._ours = Side(hashes.target, comparison.stored_columns)
        self._fetched = Side(hashes.target, comparison.incoming_columns)
        self._theirs = theirs = Side(hashes.source, comparison.incoming_columns)
        self._their_sums = Sums(parts.number(theirs), f"sum({theirs.hash()}) % {_MODULUS}", is_plain)

    def compare(self, among: Sequence[int | None] = ()) -> Tally:
        """Compare the given parts, or else all."""
        session, comparison, parts = self._session, self._comparison, self._parts
        ours, theirs = (parts.holding(side, among) if among else "" for side in (self._ours, self._theirs))
        session.later(f"""
            drop table if exists {_OURS}, {_THEIRS}, {_DIFFERING};
            create temporary table {_THEIRS} (part bigint, total bigint) on commit drop""")
        outputs = f"{parts.number(self._ours)}::bigint as part, {comparison.spoiled(self._ours.hash())} as hash"
        own_sums = Into.temporary(_OURS).filled_by(f"""
            select part, count(*) as size, (sum(hash) % {_MODULUS})::bigint as total
            from {planner.in_few_groups(comparison.stored(outputs, ours or "true"))} stored group by 1""")
        with planner.grouping_by_hash(session):
            meanwhile = partial(session.execute, own_sums)
            comparison.reader.copy_sums(RowFilter(condition=theirs), self._their_sums, _THEIRS, meanwhile)
            session.later(Into.temporary(_DIFFERING).filled_by(_DIFFERENCE))
        figures = session.row(f"""
            select ours.parts + new, differing, ours.size - differing.size, expected
            from (select count(*) as parts, coalesce(sum(size), 0) as size from {_OURS}) ours, (
                select count(*) as differing, count(*) - count(size) as new, coalesce(sum(size), 0) as size,
                    coalesce(sum(theirs), 0) as expected
                from {_DIFFERING}) differing""")
        return Tally(*map(int, figures))

    def fetch(self, tally: Tally, into: Into) -> tuple[int, str] | None:
        """
        Read the parts that differ. Returns the number of rows, and a condition for the stored rows of those parts.

        None means that they were not the rows that had been hashed, and are dropped. A snapshot does not rule that
        out for a volatile function, ties under a LIMIT, a foreign table or MyISAM.
        """
        session, parts = self._session, self._parts
        numbers = session.value(f"select array(select part from {_DIFFERING} order by part)")
        size = self._comparison.read(RowFilter(condition=parts.holding(self._theirs, numbers)), into)
        total = session.value(f"select coalesce(sum({self._fetched.hash()}), 0) from {into.relation}")
        if (int(total) - tally.expected) % _MODULUS:
            session.later(f"drop table {into.relation}")
            return None
        return size, parts.holding(self._ours, numbers)
