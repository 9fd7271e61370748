"""
Reading only those rows of a query that may differ from a table's.

Both sides add up the hashes of each part's rows, at the same time. A sum, unlike XOR, counts twins.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from airflow_incremental.engine.compare.parts import Parts, Ranges, Side
from airflow_incremental.engine.compare.survey import survey
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.sources.base import Into, Reader, Sums
from airflow_incremental.engine.sources.filters import ALL_ROWS, DEST, Constants, RowFilter
from airflow_incremental.engine.sources.hashes import HashPair
from airflow_incremental.postgres import planner, settings
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, temporary

_OURS, _THEIRS, _DIFFERING = temporary("our_sums"), temporary("their_sums"), temporary("differing_parts")
_DIFFERENCE = f"""
    select part, max(size) as size, max(theirs) as theirs from (
        select part, size, total as ours, null as theirs from {_OURS}
        union all select part, null, null, total from {_THEIRS}
    ) sides group by part having max(ours) is distinct from max(theirs)"""
# Sums are sent as bigints.
_MODULUS = 2**62
# A smaller table is hashed in about the time that a sample takes.
_WORTH_A_SAMPLE = 50_000
# If more than this share of the parts differ, reading all rows is quicker.
_MOST_OF_SAMPLE, _MOST_OF_ALL = 0.6, 0.8
# Their numbers pass through the worker's memory, and into one statement.
_MOST_PARTS = 100_000


@dataclass(frozen=True)
class Comparison:
    """
    What is to be compared.

    :param names: the columns that count. Both the query and the table have them.
    :param key: all rows that agree in these columns, which are among the ``names``, fall in one part.
    :param condition: SQL, on the alias ``DEST``, for the stored rows that count.
    :param suspect: likewise, for the stored rows whose parts are to differ whatever they hold.
    :param columns: those to give the rows that are read, if not the query's. See ``Reader.copy`` for ``constants``.
    """

    reader: Reader
    table: Table
    names: Sequence[Name]
    key: Sequence[Name] = ()
    condition: str = "true"
    suspect: str = "false"
    columns: Sequence[Column] = ()
    constants: Constants = field(default_factory=dict)


@dataclass(frozen=True)
class Narrowed:
    """
    The parts that may differ. Outside them, the table and the query have the same rows.

    :param size: how many rows of the query were read.
    :param stored: a query for the stored rows of the same parts: ``tableoid``, ``ctid`` and all columns.
    :param matched: how many rows each side has outside those parts.
    :param why_whole: why all rows were read, if they were. If not, ``differing`` of ``count`` parts were.
    """

    size: int
    stored: str
    matched: int = 0
    why_whole: str | None = None
    differing: int = 0
    count: int = 0


def narrow(
    run: Run, comparison: Comparison, into: Into, *, why_whole: str | None = None, reads: bool = True
) -> Narrowed:
    """
    Put the query's rows of the parts that may differ in a new table. With those that match, they are of one instant.

    :param why_whole: the caller's reason to read all rows, if it has one.
    :param reads: false for a dry run, which compares the hashes and reads no rows.
    """
    outcome = why_whole or _by_hashes(run, comparison, into if reads else None)
    if isinstance(outcome, Narrowed):
        return outcome
    return Narrowed(_copy(comparison, ALL_ROWS, into) if reads else 0, _stored(comparison, "true"), why_whole=outcome)


def _by_hashes(run: Run, comparison: Comparison, into: Into | None) -> Narrowed | str:
    """Narrow the rows down, or say why they are all to be read."""
    reader, table = comparison.reader, comparison.table
    if not (hashes := reader.hashes()):
        return "the source is a file, which is quicker to read than to hash"
    if not (comparison.names and table.is_table):
        return "there is nothing stored to hash"
    is_plain = bool(reader.outline(ALL_ROWS, comparison.names, 0).copied)
    if not (is_plain or run.model.source_conn_id):
        return "the query is too costly to run twice"
    pairs = [(table.columns[name], _as_stored(reader.columns[name], table.columns[name])) for name in comparison.names]
    rows, parts = survey(run.session, table, comparison.condition, pairs, comparison.key)
    if parts is None:
        return "equal values of the key can be written in more than one way, so it cannot be hashed"
    comparer = _Comparer(run, comparison, hashes, pairs, parts, is_plain=is_plain)
    # Some values are hashed as they print. A local query keeps its own settings, which both sides then share.
    styles = {"intervalstyle": "'postgres'"} if run.model.source_conn_id else {}
    with reader.one_instant(), settings.overridden(run.session, extra_float_digits="'1'", jit="'off'", **styles):
        if is_plain and rows >= _WORTH_A_SAMPLE and isinstance(parts, Ranges):
            tried = comparer.compare(parts.sample())
            if tried.differing > tried.parts * _MOST_OF_SAMPLE:
                return f"{tried.differing} of {tried.parts} sampled parts differ, so reading all rows is quicker"
        found = comparer.compare(None)
        run.log.say(f"{found.differing:,} of {found.parts:,} parts differ")
        if found.differing > min(found.parts * _MOST_OF_ALL, _MOST_PARTS):
            return f"{found.differing:,} of {found.parts:,} parts differ, so reading all rows is quicker"
        return comparer.fetch(found, into) or "the rows that were read are not those that the source had hashed"


class _Tally(NamedTuple):
    """How many parts there are and how many differ, the rows of the others, and the source's sum over those that do."""

    parts: int
    differing: int
    matched: int
    expected: int


class _Comparer:
    """Compares the sums of the two sides, and fetches the parts where they last differed."""

    def __init__(
        self,
        run: Run,
        comparison: Comparison,
        hashes: HashPair,
        pairs: Sequence[tuple[Column, Column]],
        parts: Parts,
        *,
        is_plain: bool,
    ) -> None:
        self._session, self._comparison, self._parts, self._is_plain = run.session, comparison, parts, is_plain
        stored, incoming = zip(*pairs, strict=True)
        self._ours, self._fetched = Side(hashes.target, stored), Side(hashes.target, incoming)
        self._theirs = Side(hashes.source, incoming)

    def compare(self, among: Sequence[int | None] | None) -> _Tally:
        session, comparison, parts = self._session, self._comparison, self._parts
        ours, theirs = (parts.holding(side, among) if among else "" for side in (self._ours, self._theirs))
        session.later(f"""
            drop table if exists {_OURS}, {_THEIRS}, {_DIFFERING};
            create temporary table {_THEIRS} (part bigint, total bigint) on commit drop""")
        own_sums = f"""
            select {parts.number(self._ours)}::bigint as part, count(*) as size,
                (sum({self._ours.hash()}) % {_MODULUS})::bigint + count(*) filter (where {comparison.suspect}) as total
            from {comparison.table.relation} {DEST} where ({comparison.condition}) and {ours or "true"} group by 1"""
        their_sums = Sums(parts.number(self._theirs), f"sum({self._theirs.hash()}) % {_MODULUS}", self._is_plain)
        with planner.grouping_by_hash(session):
            add_up = partial(session.execute, Into.temporary(_OURS).filled_by(own_sums))
            comparison.reader.copy_sums(RowFilter(condition=theirs), their_sums, _THEIRS, meanwhile=add_up)
            session.later(Into.temporary(_DIFFERING).filled_by(_DIFFERENCE))
        figures = session.row(f"""
            select ours.parts + new, differing, ours.size - differing.size, expected
            from (select count(*) as parts, coalesce(sum(size), 0) as size from {_OURS}) ours, (
                select count(*) as differing, count(*) - count(size) as new, coalesce(sum(size), 0) as size,
                    coalesce(sum(theirs), 0) as expected
                from {_DIFFERING}) differing""")
        return _Tally(*map(int, figures))

    def fetch(self, tally: _Tally, into: Into | None) -> Narrowed | None:
        """
        Read the parts that differ, unless they turn out not to be the rows that were hashed.

        A snapshot does not rule that out for a volatile function, ties under a LIMIT, a foreign table or MyISAM.
        """
        session, comparison = self._session, self._comparison
        numbers = session.value(f"select array(select part from {_DIFFERING} order by part)")
        size = 0
        if into:
            size = _copy(comparison, RowFilter(condition=self._parts.holding(self._theirs, numbers)), into)
            total = session.value(f"select coalesce(sum({self._fetched.hash()}), 0) from {into.relation}")
            if (int(total) - tally.expected) % _MODULUS:
                session.later(f"drop table {into.relation}")
                return None
        stored = _stored(comparison, self._parts.holding(self._ours, numbers))
        return Narrowed(size, stored, tally.matched, differing=tally.differing, count=tally.parts)


def _as_stored(incoming: Column, stored: Column) -> Column:
    """The column with the table's type, if loading casts it to that without loss."""
    return stored if stored.type.holds(incoming.type) and stored.collation == incoming.collation else incoming


def _copy(comparison: Comparison, row_filter: RowFilter, into: Into) -> int:
    reader = comparison.reader
    return reader.copy(row_filter, comparison.columns or list(reader.columns.values()), comparison.constants, into)


def _stored(comparison: Comparison, condition: str) -> str:
    table = comparison.table.relation
    return f"select tableoid, ctid, * from {table} {DEST} where ({comparison.condition}) and {condition}"
