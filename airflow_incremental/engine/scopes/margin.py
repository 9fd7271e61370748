"""
The margin: the values just behind the watermark, where a row can still turn up.

An application's clock runs slow, ids are handed out ahead of their use, and a replica shows no open transactions. So
each move of the watermark is noted as a *pass*, and runs look at its values again until one has begun after its time.
"""

from __future__ import annotations

from dataclasses import astuple, dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from airflow_incremental.engine.scopes import gaps
from airflow_incremental.engine.scopes.gaps import Gaps
from airflow_incremental.engine.scopes.witness import Witness
from airflow_incremental.engine.sources.base import Reader
from airflow_incremental.engine.sources.filters import typed
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import commas
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TEXT, TIMESTAMP

VERSION = 1
LATENESS = timedelta(minutes=15)
# Local time repeats an hour on the night that the clocks go back.
_REPEATED_HOUR = timedelta(hours=1)
# A pass over times reaches back by the lateness. Other values have no such measure, so it is this many rows.
MAX_ROWS = 100_000
# One value far ahead of the rest takes the watermark with it, and all later rows then come in just below that value.
NEWEST_COMPARED, _NEWEST_READ = 1000, 10
# With fewer rows, comparing them takes no longer than a shortcut.
MANY_ROWS = 5000
# Seconds, milliseconds and microseconds. Nanoseconds would be mistaken for the ids that hold a time in their high bits.
_EPOCH_UNITS = (1, 10**3, 10**6)
_EPOCH_OF_2001 = 10**9


@dataclass(frozen=True)
class Pass:
    """
    The values that runs passed within one minute.

    :param until: the time, in seconds since 1970, up to which a row with such a value is sure to arrive.
    :param lowest: the lowest of them.
    :param rows: how many rows the table had there, up to ``MAX_ROWS`` for each run.
    :param gaps: the ids that it lacked there, if they are few.
    """

    until: int
    lowest: str
    rows: int
    gaps: Gaps | None = None


class Reach(NamedTuple):
    """
    How far back a run looks.

    :param compared: if it can compare the source's rows there with the table's, which is cheap.
    :param read: if it must read them again. That is a value that the query has returned, so it splits no group.
    """

    compared: str
    read: str


@dataclass(frozen=True)
class Margin:
    """:param previous: the watermark before its latest move, None if it had none."""

    passes: list[Pass] = field(default_factory=list)
    previous: str | None = None
    witness: Witness | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> Margin:
        if stored is None:
            return cls()
        if stored["version"] > VERSION:
            raise IncrementalError("its last run was made by a newer release.", "Upgrade airflow-incremental.")
        witness = stored["witness"] and Witness(*stored["witness"])
        return cls([Pass(*values) for values in stored["passes"]], stored["previous"], witness)

    def to_json(self) -> dict[str, Any]:
        passes, witness = [astuple(each) for each in self.passes], self.witness and astuple(self.witness)
        return {"version": VERSION, "passes": passes, "previous": self.previous, "witness": witness}

    @property
    def rows(self) -> int:
        """About how many of the table's rows a comparison covers."""
        return NEWEST_COMPARED + sum(each.rows for each in self.passes)

    def narrowed(self, reader: Reader, column: Column) -> Margin:
        """Without the passes of which their gaps show that no row has come late."""
        others = [each for each in self.passes if each.gaps is None]
        listed = [gap for each in self.passes for gap in each.gaps or ()]
        if others == self.passes or self.rows < MANY_ROWS or not reader.columns[column.name].type.is_integer:
            return self
        return replace(self, passes=others) if gaps.are_empty(reader, column.name, listed) else self

    def reach(self, session: Session, table: Table, column: Column, start: str) -> Reach:
        """How far to look back from ``start``, the lowest value that the run reads in any case."""
        top = collated(start, column)
        stored, passed = _Values(table, column, top), commas(collated(each.lowest, column) for each in self.passes)
        # Just above the next older row, since a great many may tie with it.
        compared = f"""coalesce((
            select case when value < {top} then {stored.next_after("older.value")} else value end
            from ({stored.newest(NEWEST_COMPARED)}) older), ({stored.lowest}))"""
        newest = f"coalesce(({stored.newest(_NEWEST_READ)}), ({stored.lowest}))"
        # The clock keeps the watermark from times that lie ahead.
        read = top if column.type.is_time else f"greatest({collated(self.previous, column)}, {newest})"
        lowest = (f"least({top}, {passed or top}, {each})::text" for each in (compared, read))
        return Reach(*session.row(f"select {commas(lowest)}"))

    def after_run(
        self, session: Session, table: Table, column: Column, began: datetime, before: str | None, after: str | None
    ) -> Margin:
        """The margin once a run, which looked at all of this one, has taken the watermark from one value to another."""
        passes = [each for each in self.passes if each.until > began.timestamp()]
        if after is None or after == before:
            return replace(self, passes=passes)
        top, last = collated(after, column), passes[-1] if passes else None
        earlier = collated(last.lowest if last else None, column)
        # Not the run's start: a long read passes its values only when it ends.
        ended, lowest, joined, rows = session.row(f"""
            with pass as materialized (select {_lowest_passed(table, column, before, top)} as lowest)
            select clock_timestamp(), lowest::text, least(lowest, {earlier})::text,
                (select count(*) from (
                    select from {table.relation} t where t.{column.name} >= pass.lowest and t.{column.name} < {top}
                    limit {MAX_ROWS}) counted)
            from pass""")
        new = Pass((int((ended + _lateness(column)).timestamp()) // 60 + 1) * 60, lowest, rows)
        if column.type.is_integer:
            new = replace(new, gaps=gaps.find(session, table, column.name, int(lowest), int(after), rows))
        if last and last.until == new.until and (last.gaps is None) == (new.gaps is None):
            both = None if last.gaps is None else gaps.if_few([*last.gaps, *(new.gaps or ())])
            new = Pass(new.until, joined, passes.pop().rows + rows, both)
        return replace(self, passes=[*passes, new], previous=before)


def _lowest_passed(table: Table, column: Column, before: str | None, top: str) -> str:
    """SQL for the lowest value that stays in the margin when the watermark moves up to ``top``."""
    kind, start, stored = column.type, collated(before, column), _Values(table, column, top)
    if kind.is_time:
        edge = f"({top} - interval '{_lateness(column).total_seconds()} seconds')::{kind.unconstrained}"
        return f"greatest({start}, coalesce(({_Values(table, column, edge).newest(0)}), {edge}))"
    if before is not None:
        return f"coalesce(({stored.newest(MAX_ROWS, start)}), {start})"
    # A row may yet come in below all of a small first load.
    zero = "0" if kind.is_number else "" if TEXT.holds(kind) else "0" * 32 if kind.base == "uuid" else None
    return f"coalesce(({stored.newest(MAX_ROWS)}), least(({stored.lowest}), {collated(zero, column)}))"


def epoch_now(session: Session, table: Table, column: Column, now: datetime, watermark: Any, top: Any) -> int | None:
    """
    The present, if the column counts time since 1970 and its ``top`` value lies ahead.

    Ids of that size are taken for times too, but only until ``MAX_ROWS`` of them lie ahead.
    """
    for unit in _EPOCH_UNITS if column.type.is_number else ():
        present, rows = int(now.timestamp() * unit), f"select from {table.relation} t where t.{column.name}"
        if top > present >= (watermark or 0) and session.value(f"""
            select exists ({rows} between {_EPOCH_OF_2001 * unit} and {present})
                and not exists ({rows} > {present} offset {MAX_ROWS})"""):
            return present
    return None


@dataclass(frozen=True)
class _Values:
    """Queries for one of a column's stored values, up to ``top``."""

    table: Table
    column: Column
    top: str

    @property
    def lowest(self) -> str:
        return f"{self._all} order by 1 limit 1"

    def newest(self, skipped: int, lowest: str | None = None) -> str:
        bounded = f"and t.{self.column.name} >= {lowest}" if lowest else ""
        return f"{self._all} {bounded} order by 1 desc offset {skipped} limit 1"

    def next_after(self, value: str) -> str:
        """The next value that the type has, or else the next one that is stored."""
        kind = self.column.type
        if kind.is_integer or kind.is_time:
            return f"{value} + 1" if kind.is_integer or kind.family == "date" else f"{value} + '1 microsecond'"
        return f"({self._all} and t.{self.column.name} > {value} order by 1 limit 1)"

    @property
    def _all(self) -> str:
        name = f"t.{self.column.name}"
        return f"select {name} as value from {self.table.relation} t where {name} <= {self.top}"


def nth_newest(session: Session, table: Table, column: Column, top: str, skipped: int) -> str | None:
    """The stored value that lies so many rows below ``top``."""
    found: str | None = session.value(f"select ({_Values(table, column, typed(top, column)).newest(skipped)})::text")
    return found


def _lateness(column: Column) -> timedelta:
    return LATENESS + _REPEATED_HOUR if column.type.family == TIMESTAMP.family else LATENESS


def collated(text: str | None, column: Column) -> str:
    """SQL for a value that sorts among others as it does in the column."""
    return f"{typed(text, column)} collate {column.collation}" if column.collation else typed(text, column)
