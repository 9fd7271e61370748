"""
What a run notes in its history row for the models that read its table: where it wrote, or how it defined its view.

Each note is SQL within the statement that adds the row, so it costs no round trip.
"""

from __future__ import annotations

import json
from contextlib import suppress
from itertools import pairwise

from airflow_incremental.engine.changeset import ChangeSet
from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.query import Query, moment
from airflow_incremental.engine.result import Counts
from airflow_incremental.engine.sources.filters import ColumnRange, typed
from airflow_incremental.engine.strategies.rows import extreme
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.fingerprint import words
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import commas, literal

VERSION = 1
WROTE_ROWS = "rows_inserted + rows_updated + rows_deleted > 0"
# A savepoint has an id of its own, which is higher than that of its transaction.
_IS_OWN = "age(xmin) <= 0"
_MAX_RANGES = 50


def of_rows(run: Run, decision: Decision, changes: ChangeSet, counts: Counts, span: ColumnRange | None) -> str | None:
    """
    Make the note for a unit's row. A column that has no range in it may have been written anywhere.

    :param span: the range that was read, if not all rows.
    """
    if not (counts.inserted or counts.updated or counts.deleted):
        return None
    query = changes.query
    tracked = _tracked(changes, counts) if decision.kept_table else []
    ranges = [_written(run, changes, counts, span, column) for column in tracked]
    if query.stamp:
        stamp = query.columns[query.stamp]
        ranges.append(_range(stamp, moment(changes.clock, stamp), moment(changes.clock, stamp), "false"))
    return _note(ranges=f"jsonb_build_array({commas(ranges)})") if ranges else None


def _tracked(changes: ChangeSet, counts: Counts) -> list[Column]:
    """The checkpoint and the window's column, where the rows that were written have the values that were read."""
    query = changes.query
    if counts.deleted and query.meta.columns:
        # Rows that were marked as deleted are not among those that were read.
        return []
    names = [query.ordered_by, changes.window and changes.window.column.name]
    loaded = {column.name: column for column in changes.columns}
    return [
        loaded[name]
        for name in dict.fromkeys(names)
        if name in loaded and (name in query.updatable or not counts.updated)
    ]


def _written(run: Run, changes: ChangeSet, counts: Counts, span: ColumnRange | None, column: Column) -> str:
    name, rows, window = column.name, changes.rows, changes.window
    own = f"from {run.target} where {_IS_OWN}"
    lowest, highest = extreme(rows, name, "asc"), extreme(rows, name, "desc")
    if span is None:
        lowest = f"(select {name} {own} and {name} is not null order by 1 limit 1)"
    elif span.column.name == name:
        # Most rows of a lookback are not written again. Some of a key's other rows, which lie below it, may be.
        start, below = typed(span.lowest, column), f"from {rows} where {name} < {typed(span.lowest, column)}"
        lowest = f"""coalesce(
            (select {name} from (select {name} {own} and exists (select {below}) and {name} in (select {name} {below})
                offset 0) below order by 1 limit 1),
            (select {name} {own} and {name} >= {start} and {name} <= {highest} order by 1 limit 1))"""
    if window and window.before and counts.deleted and window.column.name == name:
        # Where the deleted rows lay is no longer known.
        end = typed(window.before, column)
        last = f"({end} - interval '1 microsecond')::{column.type.unconstrained}" if column.type.is_time else end
        lowest, highest = f"least({lowest}, {typed(window.lowest, column)})", f"greatest({highest}, {last})"
    has_null = f"exists (select from {rows} where {name} is null) and exists (select {own} and {name} is null)"
    return _range(column, lowest, highest, has_null)


def _range(column: Column, lowest: str, highest: str, has_null: str) -> str:
    # JSON prints a time in the same way under any DateStyle.
    ends = [f"to_jsonb({end})" if column.type.is_time else f"({end})::text" for end in (lowest, highest)]
    return f"jsonb_build_array({literal(column.name.text)}, {commas(ends)}, {has_null})"


def of_batches(run: Run) -> str:
    """The notes of the run's batches as one, since its row takes the place of theirs. Their columns are all times."""
    low, high = "(range->>1)::timestamptz", "(range->>2)::timestamptz"
    ranges = f"""(
        with batches as (
            select resume->'{store.NOTE}'->'ranges' as ranges from {store.batches_of(run)} and {WROTE_ROWS}),
        listed as (
            select range, place, ntile({_MAX_RANGES}) over (partition by range->0 order by {low}) as part,
                count(*) over (partition by range->0) = (select count(*) from batches) as is_tracked
            from batches, jsonb_array_elements(ranges) with ordinality each(range, place))
        select jsonb_agg(merged order by place) from (
            select min(place), jsonb_build_array(range->0, (array_agg(range->1 order by {low}))[1],
                (array_agg(range->2 order by {high} desc nulls last))[1], bool_or((range->3)::boolean))
            from listed where is_tracked group by range->0, part) parts(place, merged))"""
    return _note(ranges=ranges)


def of_view(run: Run, query: Query) -> str | None:
    """The model's fingerprint, also as with each checkpoint that may have a ceiling, and a hash of the view itself."""
    bounded = {word.strip('"').lower() for word, after in pairwise(words(query.rendered.sql)) if after == "<"}
    columns = ["", *(name.text for name in query.columns if name.text.lower() in bounded)]
    # A template that can only be rendered as a first load has no fingerprint.
    with suppress(IncrementalError):
        rule = f"""(select md5(ev_action::text) from pg_rewrite
            where ev_class = to_regclass({literal(str(run.target))}) and rulename = '_RETURN')"""
        fingerprints = {column: run.model.fingerprint_with(column) for column in columns}
        return _note(fingerprints=f"{literal(json.dumps(fingerprints))}::jsonb", rule=rule)
    return None


def _note(**values: str) -> str:
    parts = commas(f"'{name}', {value}" for name, value in values.items())
    return f"jsonb_build_object('version', {VERSION}, {parts})"
