"""Widening a run's range for the rows that the source has gained behind the watermark."""

from __future__ import annotations

from collections.abc import Callable

from airflow_incremental.engine.scopes import own_filter, read_range
from airflow_incremental.engine.scopes.comparison import Comparison
from airflow_incremental.engine.scopes.margin import collated
from airflow_incremental.engine.scopes.read_range import ReadRange
from airflow_incremental.engine.sources.filters import ColumnRange, RowFilter
from airflow_incremental.postgres.planner import Outline


def widened(
    comparison: Comparison, found: ReadRange, source_top: Callable[[], str | None], *, is_refilled: bool
) -> ReadRange:
    """
    :param source_top: gives SQL for the highest value that the source has, from the range's start on.
    :param is_refilled: a table behind the query may have been truncated since the last run.
    """
    session, table, column = comparison.run.session, comparison.table, comparison.column
    assert found.span
    start, margin, query = found.span.lowest, found.margin, comparison.query
    if not query.rendered.filters_itself:
        margin = margin.narrowed(query.reader, column)
    reach = margin.reach(session, table, column, start)
    if column.type.is_time and reach == (start, start):
        return found
    outline = _outline(comparison, reach.compared, start, found.margin.rows)
    own_filter.check(comparison.run, query, is_row_by_row=bool(outline.copied))
    # Time does not go back.
    if not column.type.is_time and (lower := _if_source_went_back(comparison, found, source_top, is_refilled)):
        if lower.span is None:
            return lower
        found, start = lower, lower.span.lowest
        reach = margin.reach(session, table, column, start)
    if _can_compare(comparison, outline):
        missing = None if reach.compared == start else comparison.lowest_missing(reach.compared, start, margin.rows)
        return found if missing is None else found.back_to(session, missing)
    return found.back_to(session, reach.read)


def _outline(comparison: Comparison, lowest: str, before: str, rows: int) -> Outline:
    reader, row_filter = comparison.query.reader, RowFilter(ColumnRange(comparison.column, lowest, before))
    found = reader.outline(row_filter, comparison.identity, rows)
    # With a volatile column left out, the plan has a step that hides where the others come from.
    return found if found.copied else reader.outline(row_filter, list(reader.columns), rows)


def _can_compare(comparison: Comparison, outline: Outline) -> bool:
    """If not, the margin is read again: in a total a late row may show in any column, and a slow query runs once."""
    query, column, identity = comparison.query, comparison.column, comparison.identity
    # A row can change all day under one date.
    if query.rendered.filters_itself or column.type.family == "date":
        return False
    return outline.is_quick and column.name in outline.copied and comparison.alike(query.reader, identity) == identity


def _if_source_went_back(
    comparison: Comparison, found: ReadRange, source_top: Callable[[], str | None], is_refilled: bool
) -> ReadRange | None:
    """
    A lower range, if the source no longer has the newest row that was read.

    After a failover, or TRUNCATE ... RESTART IDENTITY, it gives its old values to new rows.
    """
    assert found.resume.watermark and found.stored
    run, query, column, top = comparison.run, comparison.query, comparison.column, found.resume.watermark.text
    witness = found.margin.witness
    if witness and not is_refilled and witness.is_in(run.session, query.reader, column):
        return None
    limit = source_top()
    may_only_be_edited = not is_refilled and limit and run.session.value(f"select {limit} >= {collated(top, column)}")
    if may_only_be_edited and not witness:
        return None
    # The other columns are never updated, or are newer than some rows.
    lasting = [name for name in query.updatable if name.text in found.stored.always_loaded and name != query.stamp]
    if witness:
        # A computed column may differ from run to run, and then no row is shared. A computed time mostly does.
        computed = [] if may_only_be_edited else [name for name in lasting if not query.columns[name].type.is_time]
        lasting = [name for name in lasting if name in witness.names or name in computed]
    shared = comparison.resume_value(top, lasting, witness)
    if shared == top:
        return None
    if shared is None:
        return found.all_rows("the source no longer has the rows that were loaded last")
    run.log.say(f"The source's rows above {shared} are not the ones that were loaded, so the checkpoint goes back")
    return read_range.from_value(run, comparison.table, column, found.stored, shared)
