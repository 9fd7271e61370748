"""From the rows that were written to a table, to the rows of a query that they can affect."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from airflow_incremental.engine.query import Query
from airflow_incremental.engine.upstream.runs import Range, Write
from airflow_incremental.engine.upstream.tallies import Difference, Part
from airflow_incremental.model.fingerprint import words
from airflow_incremental.postgres.dependencies import Dependencies, Read
from airflow_incremental.postgres.names import Name, commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql import origins
from airflow_incremental.sql.origins import Origin, Use

_XIDS = 2**32
_HASHES = 2**52


@dataclass(frozen=True)
class Affected:
    """
    The rows of a query that the writes to one table can affect, by the column that orders them.

    :param lowest: None if they can be anywhere.
    :param highest: None if they can be anywhere from ``lowest`` on.
    :param is_traced: that column is made from one of the table's.
    :param is_replaced: the table's rows of this whole range were replaced, and it has dropped none by age.
    :param is_short: it has fewer rows there than were loaded from it, so it may keep only recent ones.
    """

    table: Read
    reason: str
    lowest: str | None = None
    highest: str | None = None
    is_traced: bool = True
    is_replaced: bool = False
    is_short: bool = False


class Locator:
    """
    Asks the database that runs the query. Where no run has noted a column's range, the table's own rows tell it.

    :param oldest_xid: the lowest id that the transaction of an unseen write can have.
    :param unit: give a range for each day, or whatever it names. Otherwise only the lowest value counts.
    """

    def __init__(self, query: Query, found: Dependencies, oldest_xid: int, unit: str | None) -> None:
        assert query.ordered_by
        self._column, self._unit, self._tables = query.columns[query.ordered_by], unit, found.relations
        self._query, self._found = query, found
        uses = origins.trace(query.rendered.sql, query.ordered_by.text, found.named)
        self._uses = [
            *(Use(oid, [each for each in listed if _keeps_order(found.relations[oid], each)]) for oid, listed in uses),
            *(Use(oid, []) for oid in found.in_functions),
        ]
        # Ids are compared on a circle, and one from the future is another server's.
        is_comparable = 0 <= found.oldest_xid - oldest_xid < _XIDS // 4
        self._is_new = f"age(xmin) <= age('{oldest_xid % _XIDS}'::xid)" if is_comparable else "true"

    def locate(self, session: Session, table: Read, writes: list[Write] | None) -> Iterator[Affected]:
        """Find what the writes affect. They are None if no history lists them."""
        name, uses = table.relation.label, [use.origins for use in self._uses if use.table == table.oid]
        cause = f"{name} was rebuilt" if any(each.is_rebuild for each in writes or ()) else f"rows of {name} changed"
        if not (uses and all(uses)) and (writes or self._has_new_rows(session, table)):
            yield self._anywhere(table, cause)
        recorded = _recorded(writes or [])
        for origin in {min(each, key=lambda o: (o.column not in recorded, not o.is_exact)) for each in uses if each}:
            # One range over all that a run wrote would have every window in between loaded again.
            if origin.column in recorded and not (self._unit and table.is_readable):
                yield from self._within(session, table, origin, cause, self._noted(table, origin, recorded))
            elif not table.is_readable:
                yield Affected(table, f"{cause}, and this role may not search that table for the rows")
            else:
                yield from self._within(session, table, origin, cause, self._searched(table, origin, recorded))
                replaced = [each for write in writes or () if write.is_replacement for each in write.ranges]
                if ranges := [each for each in replaced if each.column == origin.column]:
                    rows = self._noted(table, origin, {origin.column: ranges})
                    yield from (replace(e, is_replaced=True) for e in self._within(session, table, origin, cause, rows))

    def origins_in(self, table: Read) -> set[Origin | None]:
        """What to tally a table by. None stands for a use of it that can affect any row, which no window follows."""
        uses = [use.origins for use in self._uses if use.table == table.oid] or [[]]
        found = {min(each, key=lambda origin: not origin.is_exact, default=None) for each in uses}
        return found - {None} if self._unit else found

    def parts(self, session: Session, table: Read, origin: Origin | None) -> list[Part]:
        """Count and hash a table's rows. A part is a window, a day at least, or a number's first two digits."""
        kind, value, start = self._column.type, "null", "''"
        if origin:
            value, start = self._output(origin, str(Name(origin.column))), "case when value is not null then '*' end"
            if kind.is_time:
                unit = literal("day" if self._unit in (None, "hour") else self._unit)
                start = f"to_jsonb(date_trunc({unit}, value)::{kind.unconstrained}) #>> '{{}}'"
            elif kind.is_number:
                start = "to_char(value, '9.9EEEE')"
        # Not min(), which some types that sort do not have.
        ends = "min(value), max(value)" if kind.is_time or kind.is_number else "null, null"
        found = session.rows(f"""
            select coalesce(start, ''), rows, hash::bigint, lowest::text, highest::text from (
                select {start}, count(*), sum(hash) % {_HASHES}, {ends}
                from (select {value}, hashtextextended(row(t.*)::text, 0) from {table.relation} t) each(value, hash)
                group by 1) parts(start, rows, hash, lowest, highest)
            order by parts.lowest""")
        return [Part(*row) for row in found]

    def in_parts(self, table: Read, origin: Origin | None, difference: Difference) -> Iterator[Affected]:
        """Find what the parts affect that a rebuild has changed."""
        cause, is_exact = f"{table.relation.label} was rebuilt", bool(origin and origin.is_exact)
        for part in difference.changed:
            if part.lowest is not None:
                is_whole = is_exact and self._unit != "hour" and part.start >= difference.tally["since"]
                yield Affected(table, cause, part.lowest, part.highest if is_exact else None, is_replaced=is_whole)
            elif part.start or not is_exact:
                yield self._anywhere(table, cause)
        for part in difference.short:
            yield Affected(table, cause, part.lowest, part.highest, is_short=True)

    def keeps_dropped(self, origin: Origin | None) -> bool:
        """Whether the rows that a table still has of a period would take the place of all that it had."""
        if not (origin and self._column.type.is_time):
            return False
        texts = [self._query.rendered.sql, *(each.definition or "" for each in self._tables.values())]
        has_totals = origin.is_exact and any(word.lower() == "group" for sql in texts for word in words(sql))
        return bool(self._unit) or has_totals or self._column.name in self._query.key

    def own_columns(self) -> list[Name] | None:
        """The columns that are copied from the table which orders the rows. None if no other is known to be joined."""
        own = {number for number, use in enumerate(self._uses) if use.origins}
        if len(own) in (0, len(self._uses)):
            return None
        sql, named = self._query.rendered.sql, self._found.named
        traced = {name: enumerate(origins.trace(sql, name.text, named)) for name in self._query.columns}
        return [name for name, uses in traced.items() if any(use.origins and n in own for n, use in uses)]

    def oldest(self, session: Session) -> str | None:
        """The lowest value that the query's tables can still give, if that can be told."""
        traced = [(self._tables[use.table], use.origins[0]) for use in self._uses if use.origins]
        if not (traced and all(table.is_readable for table, _ in traced)):
            return None
        lowest = (self._output(each, f"(select min({Name(each.column)}) from {t.relation})") for t, each in traced)
        found: str | None = session.value(f"select least({commas(lowest)})::text")
        return found

    def _anywhere(self, table: Read, cause: str) -> Affected:
        reason = f"{cause}, and {self._column.name.label} does not show which of the query's rows are affected"
        return Affected(table, reason, is_traced=False)

    def _has_new_rows(self, session: Session, table: Read) -> bool:
        search = f"select 1 from {table.relation} where {self._is_new} limit 1"
        return not table.is_readable or bool(session.rows(search))

    def _noted(self, table: Read, origin: Origin, recorded: dict[str, list[Range]]) -> str:
        kind, ranges = table.columns[origin.column], recorded[origin.column]
        listed = commas(f"({literal(r.lowest)}::{kind}, {literal(r.highest)}::{kind}, {r.has_null})" for r in ranges)
        ends = commas(self._output(origin, end) for end in ("low", "high"))
        return f"select {ends}, has_null from (values {listed}) noted(low, high, has_null)"

    def _searched(self, table: Read, origin: Origin, recorded: dict[str, list[Range]]) -> str:
        name = Name(origin.column)
        value, is_written = self._output(origin, str(name)), f"{self._is_new} and {_narrowed(table, recorded)}"
        return f"select {value}, {value}, {name} is null from {table.relation} where {is_written}"

    def _within(self, session: Session, table: Read, origin: Origin, cause: str, rows: str) -> Iterator[Affected]:
        """Sum up a SELECT of a lowest output, a highest, and whether the table's column is NULL."""
        if self._unit:
            summary = f"""select min(low)::text, max(high)::text, bool_or(has_null)
                from written group by date_trunc({literal(self._unit)}, low)"""
        else:
            # Not min(), which some types that sort do not have.
            summary = """select (select low from written order by 1 limit 1)::text, null,
                exists (select from written where has_null)"""
        for lowest, highest, has_null in session.rows(f"with written(low, high, has_null) as ({rows}) {summary}"):
            if has_null and not origin.is_exact:
                yield Affected(table, f"{cause}, and some have no {Name(origin.column).label}", is_traced=False)
            if lowest is not None:
                yield Affected(table, cause, lowest, highest if origin.is_exact else None)

    def _output(self, origin: Origin, value: str) -> str:
        # A UNION may have given it another type.
        kind = self._column.type
        return f"({origin.applied_to(value)})::{kind.unconstrained}" if kind.is_time or kind.is_number else value


def _keeps_order(table: Read, origin: Origin) -> bool:
    kind = table.columns[origin.column]
    return kind.is_time or kind.is_number or not origin.before


def _recorded(writes: list[Write]) -> dict[str, list[Range]]:
    """The ranges of the columns that all of the writes kept track of."""
    found: dict[str, list[Range]] = {}
    for each in (each for write in writes for each in write.ranges):
        found.setdefault(each.column, []).append(each)
    tracked = [{each.column for each in write.ranges} for write in writes]
    return {name: ranges for name, ranges in found.items() if all(name in names for names in tracked)}


def _narrowed(table: Read, recorded: dict[str, list[Range]]) -> str:
    """A condition that all the written rows meet. The first column is the checkpoint, which has an index."""
    for column, ranges in recorded.items():
        if kind := table.columns.get(column):
            name, lowest = Name(column), commas(f"{literal(each.lowest)}::{kind}" for each in ranges)
            return f"({name} >= least({lowest}) or {name} is null)"
    return "true"
