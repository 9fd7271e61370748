"""``partition_by``: the partitions that some rows need and the table lacks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.query import Query
from airflow_incremental.engine.table import time_ranges
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Grid, Window
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Relation
from airflow_incremental.postgres.tables import partitions
from airflow_incremental.postgres.tables.partitions import Range
from airflow_incremental.postgres.types import TIMESTAMPTZ

# A run locks each partition and its indexes, and Postgres by default has room for a few thousand locks.
MAX_PARTITIONS = 1000

NewPartitions = dict[str, Range | None]


def check(run: Run, query: Query, table: Table | None, *, is_rebuilt: bool, can_rebuild: bool) -> None:
    """Raise if the table cannot have the partitions that the model asks for."""
    if query.partitioned_by is None or run.options.partition_by is None:
        return
    column = query.columns[query.partitioned_by]
    time_ranges.check_time(column)
    if column.type.family == "date" and run.options.partition_by.interval == "hour":
        raise IncrementalError(f"{column.name.label} is a date, and cannot be partitioned by hour.", "Use 'day'.")
    if table is None or not table.is_table or table.partitioned_by == column.name:
        return
    if table.kind == "p":
        raise IncrementalError(
            f"the table is partitioned, but not by ranges of {column.name.label}.",
            "Change or remove partition_by, or drop the table so that the next run rebuilds it.",
        )
    if not is_rebuilt:
        raise IncrementalError(
            "partition_by is set, but the table is not partitioned.",
            "Rebuild it with full_refresh, or remove partition_by."
            if can_rebuild
            else "Remove partition_by, or copy the rows into a partitioned table by hand.",
        )


def missing(run: Run, query: Query, table: Table, rows: Relation) -> NewPartitions:
    if query.partitioned_by is None or run.options.partition_by is None:
        return {}
    column, unit = table.columns[query.partitioned_by], run.options.partition_by.interval
    # Zoneless times have no clock changes, just as UTC has none.
    grid = run.options.grid(unit) if column.type.family == TIMESTAMPTZ.family else Grid(unit, "UTC")
    windows, has_strays = time_ranges.occupied(run.session, rows, column, grid, MAX_PARTITIONS + 2)
    layout = partitions.layout(run.session, table, column)
    new: NewPartitions = {}
    for window in windows:
        for number, gap in enumerate(_gaps(window, layout.ranges)):
            # Postgres adds no partition for rows that already lie in the default one.
            if not (layout.default and _holds_rows(run, layout.default, column, gap)):
                # When the clocks go back, two hours have one name.
                name = window.id.lower() + "_" * number
                new[f"{name}b" if name in new else name] = gap
    if has_strays and not layout.default:
        new["default"] = None
    if new and len(layout.ranges) + len(new) > MAX_PARTITIONS:
        raise IncrementalError(
            f"the table would have more than {MAX_PARTITIONS:,} partitions.",
            f"Use a longer interval than {unit!r} in partition_by, or drop old partitions.",
        )
    return new


def add(run: Run, table: Table, new: NewPartitions) -> None:
    if new and not table.owned:
        raise IncrementalError(
            f"the rows need a new partition ({next(iter(new))}), and only the table's owner can add one.",
            "Run the model as the owner, or have the owner add partitions in advance.",
        )
    if new:
        with run.log.step("partition"):
            partitions.add(run.session, table, run.target.name.text, new, run.options.lock_wait)
        run.log.say(f"Added {len(new)} partition{'s' * (len(new) > 1)}")


def _gaps(window: Window, ranges: list[Range]) -> Iterator[Range]:
    """The parts of a window that no partition covers: all or none of it, unless the interval has changed."""
    reached = window.start
    for start, end in ranges[bisect_right(ranges, reached, key=lambda each: each[1]) :]:
        if start >= window.end:
            break
        if start > reached:
            yield reached, start
        reached = end
    if reached < window.end:
        yield reached, window.end


def _holds_rows(run: Run, partition: str, column: Column, gap: Range) -> bool:
    return bool(
        run.session.rows(f"select 1 from {partition} where {time_ranges.between(column, *gap).condition()} limit 1")
    )
