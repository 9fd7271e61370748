"""Reading only those rows of a query that may differ from a table's."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_incremental.engine.compare.comparison import Comparison
from airflow_incremental.engine.compare.parts import Ranges
from airflow_incremental.engine.compare.sifting import sift
from airflow_incremental.engine.compare.sums import PartSums, Tally
from airflow_incremental.engine.compare.survey import Survey, survey
from airflow_incremental.engine.context import Run
from airflow_incremental.engine.sources.base import Into
from airflow_incremental.engine.sources.filters import ALL_ROWS
from airflow_incremental.postgres import planner, settings

__all__ = ["Comparison", "Narrowed", "foresee", "narrow", "whole"]

# Fewer rows than these are hashed, or judged, in about the time that it takes to leave some out.
_WORTH_A_SAMPLE, _WORTH_SIFTING = 50_000, 10_000
# If more than this share of the parts differ, reading all rows is quicker.
_MOST_OF_SAMPLE, _MOST_OF_ALL = 0.6, 0.8
# Their numbers pass through the worker's memory, and into one statement.
_MOST_PARTS = 100_000


@dataclass(frozen=True)
class Narrowed:
    """
    The parts that may differ. Outside them, the table and the query have the same rows.

    :param read: how many rows of the query were read, and ``size`` how many of those are in these parts.
    :param condition: SQL for the stored rows that are.
    :param matched: how many rows each side has outside them.
    :param why_whole: why all rows were read, if they were. If not, the ``tally`` tells how many parts were.
    """

    comparison: Comparison
    read: int = 0
    size: int = 0
    condition: str = "true"
    matched: int = 0
    why_whole: str | None = None
    tally: Tally | None = None

    @property
    def stored(self) -> str:
        """A query for the stored rows of these parts: ``tableoid``, ``ctid``, ``xmin`` and all columns."""
        return self.comparison.stored("tableoid, ctid, xmin, *", self.condition)


def narrow(run: Run, comparison: Comparison, into: Into) -> Narrowed:
    """Put the query's rows of the parts that may differ in a new temporary table. All rows are of one instant."""
    surveyed = survey(run.session, comparison)
    found = _by_hashes(run, comparison, surveyed, into)
    if isinstance(found, str):
        found = whole(comparison, into, found)
    if not (surveyed.parts and found.size >= _WORTH_SIFTING):
        return found
    planner.begin_bulk_work(run.session)
    with settings.overridden(run.session, extra_float_digits="'1'"):
        size, condition = sift(run.session, comparison, surveyed.parts, into, found.condition)
    return replace(found, size=size, condition=condition, matched=found.matched + found.size - size)


def whole(comparison: Comparison, into: Into, reason: str) -> Narrowed:
    """Read all rows, and leave none out."""
    size = comparison.read(ALL_ROWS, into)
    return Narrowed(comparison, size, size, why_whole=reason)


def foresee(run: Run, comparison: Comparison) -> Narrowed:
    """Compare the hashes, and read no rows."""
    found = _by_hashes(run, comparison, survey(run.session, comparison), None)
    return Narrowed(comparison, why_whole=found) if isinstance(found, str) else found


def _by_hashes(run: Run, comparison: Comparison, surveyed: Survey, into: Into | None) -> Narrowed | str:
    """Read the parts whose hashes differ, or say why all rows are to be read."""
    reader, parts, is_remote = comparison.reader, surveyed.parts, bool(run.model.source_conn_id)
    if not (hashes := reader.hashes()):
        return "the source is a file, which is quicker to read than to hash"
    if parts is None:
        return (
            "equal values of the key can be written in more than one way"
            if comparison.key
            else "no column can be hashed"
        )
    is_plain = bool(reader.outline(ALL_ROWS, comparison.names, 0).copied)
    if not (is_plain or is_remote):
        return "the query is too costly to run twice"
    sums = PartSums(run.session, comparison, hashes, parts, is_plain=is_plain)
    # Some values are hashed as they print. A local query keeps its own style, which both sides then share.
    styles = {"intervalstyle": "'postgres'"} if is_remote else {}
    with reader.one_instant(), settings.overridden(run.session, extra_float_digits="'1'", jit="'off'", **styles):
        if is_plain and surveyed.rows >= _WORTH_A_SAMPLE and isinstance(parts, Ranges):
            tried = sums.compare(parts.sample())
            if tried.differing > tried.parts * _MOST_OF_SAMPLE:
                return f"{tried.differing} of {tried.parts} sampled parts differ, so reading all rows is quicker"
        tally = sums.compare()
        if tally.differing > min(tally.parts * _MOST_OF_ALL, _MOST_PARTS):
            return f"{tally.differing:,} of {tally.parts:,} parts differ, so reading all rows is quicker"
        if not (fetched := sums.fetch(tally, into) if into else (0, "true")):
            return "the rows that were read are not those that the source had hashed"
        size, condition = fetched
        return Narrowed(comparison, size, size, condition, tally.matched, tally=tally)
