"""
The limits in a query's own filter that may keep a row from the batch that it is dated in, while another batch gives it.

Only a limit on the event time's own table is doubted. Any other use of the batch, such as a join to the rates of its
day, must stay as it is, or the query would give other rows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from airflow_incremental.sql import lexer, parser
from airflow_incremental.sql.batch_filters import BOUNDS, Limit, Sources
from airflow_incremental.sql.batch_trace import Find, Tracer, trace


class Widening(NamedTuple):
    """
    How to widen a query's limits. Tokens go by their number, which is the same in each batch's SQL.

    :param edits: as a ``Limit`` has them.
    :param in_event_time: the time constants that the event time is made of.
    """

    edits: Mapping[int, str]
    in_event_time: Sequence[int]

    def applied(self, sql: str, first: Sequence[lexer.Token], last: Sequence[lexer.Token]) -> str:
        """The SQL with the lower limits of the first batch's SQL, and the upper ones of the last batch's."""
        own, others = list(lexer.tokens(sql)), {">": first, "<": last}
        # A template may print other SQL for another batch, and not just other times.
        if not len(own) == len(first) == len(last):
            return sql
        # As in `greatest(started, start)`, the time is not the row's own, but depends on the batch.
        if any(first[number].text != last[number].text for number in self.in_event_time):
            return sql
        for number, edit in sorted(self.edits.items(), reverse=True):
            text, start = own[number]
            sql = sql[:start] + (others[edit][number].text if edit in others else edit) + sql[start + len(text) :]
        return sql


def widening(sql: str, column: str, unit: str, find: Find, printed: tuple[datetime, datetime]) -> Widening | None:
    """That of a ``windowed`` query, if it has such limits."""
    if not (traced := trace(sql, column, unit, find, printed)) or traced[1] & BOUNDS:
        return None
    tracer, sources = traced
    edits: dict[int, str] = {}
    # In a CTE that is read twice, one constant is in two limits.
    kept: set[int] = set()
    on_other_rows = tracer.limits_on_other_rows()
    for number, limit in enumerate(tracer.own_filter.time_limits):
        if number not in on_other_rows and _may_miss_rows(limit, sources, tracer):
            edits |= limit.edits
        else:
            kept.update(limit.edits)
    if not (doubtful := edits.keys() - kept):
        return None
    tokens = list(enumerate(location for location, _ in parser.locations(sql)))
    in_time = {location for location, output in tracer.constants.items() if output & sources}
    return Widening(
        {number: edits[location] for number, location in tokens if location in doubtful},
        [number for number, location in tokens if location in in_time],
    )


def _may_miss_rows(limit: Limit, time: Sources, tracer: Tracer) -> bool:
    """:param time: what the event time is made of."""
    limited = {each.use for each in limit.sources}
    dated = frozenset(each for each in time if each.use in limited)
    if len(limited) != 1 or not dated:
        return False
    # A time that is made from a joined table too depends on which of its rows are joined.
    if not all(tracer.are_alternatives(min(limited), each.use) for each in time - dated):
        return False
    is_plain = all(each.column or each.is_within for each in dated)
    on_time = [each for each in tracer.own_filter.time_limits if is_plain and each.sources == dated]
    if limit in on_time:
        # The arms of a UNION may share out the times, as an archive and a live table do.
        is_shared_out = dated != time and len({each.side for each in on_time}) == 1
        return not (limit.holds_batch or is_shared_out)
    # Beside `at >= start`, no later batch gives the rows that `loaded_at < end` leaves out. It is a cut-off.
    is_cut_off = any(each.holds_batch and each.side != limit.side for each in on_time)
    return not (is_cut_off or any(map(tracer.is_within, dated)))
