"""
How far a source has surely been read.

A transaction can stamp a row and commit it long after rows with later stamps were loaded. So before reading, a run
fixes a *candidate* and lists the open transactions: any row below the candidate that is not yet visible is theirs. The
candidate becomes the *watermark* only with a read that began after they had all ended. Until then it is *pending*.
Rows that are late for another reason are left to ``scopes.margin``.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta, timezone
from typing import Any, NamedTuple

from airflow_incremental.engine.sources.filters import typed
from airflow_incremental.postgres import activity
from airflow_incremental.postgres.activity import Instant
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TEXT, TIMESTAMP, TIMESTAMPTZ, ColumnType

Writers = Callable[[Session], list[activity.Transaction]]

# How long to let short transactions end, which saves reading the same rows again in the next run.
_PATIENCE_SECONDS = 0.05
_FULL_READ_PATIENCE_SECONDS = 1.0
# A transaction takes its now() a moment before pg_locks shows it, and a busy server can stall it in between.
_BUSY_MARGIN = timedelta(milliseconds=250)


class Watermark(NamedTuple):
    """A value of the checkpoint column for Python, and as Postgres prints it, which loses nothing."""

    value: Any
    text: str


@dataclass(frozen=True)
class ResumePoint:
    """
    Where the last run left off.

    :param pending: candidates that wait for transactions to end, each as [value, transaction ids], oldest first.
    """

    watermark: Watermark | None = None
    pending: Sequence[tuple[str, list[str]]] = ()


@dataclass(frozen=True)
class Candidate:
    """
    A value that may become the watermark.

    :param limit: SQL for it, None if the query has no value to offer.
    :param awaited: the transactions that may still commit a row below it.
    """

    limit: str | None
    awaited: frozenset[str]
    open_now: list[activity.Transaction]


def candidate_watermark(
    session: Session,
    instant: Instant,
    rows: str,
    column: Column,
    start: ResumePoint,
    writers: Writers = activity.open_transactions,
) -> Candidate:
    """
    Fix the candidate for a read that is about to begin.

    :param rows: the rows about to be read.
    :param writers: lists the transactions that may yet commit such rows.
    """
    if column.type.is_time:
        open_now = writers(session)
        # One that began at a known time stamps nothing below that time, so it need not be waited for. One that has
        # written is waited for all the same, which also catches stamps from an application's clock.
        harmless = {found.id for found in open_now if found.began and (found.is_run or not found.has_written)}
        moment = min([instant.clock, *(found.began for found in open_now if found.began)])
        if open_now or session.value("select pg_current_snapshot()::text") != instant.snapshot:
            moment -= _BUSY_MARGIN
        clock_type = TIMESTAMPTZ if column.type.family == TIMESTAMPTZ.family else TIMESTAMP
        limit: str | None = f"{literal(moment.astimezone(timezone.utc).isoformat())}::{clock_type}"
    else:
        # NaN sorts above Infinity, and either would hold the checkpoint for ever.
        can_overflow = column.type.family in ("numeric", "real", "double precision") and column.type.is_number
        is_real = f"{column.name} < 'Infinity'" if can_overflow else f"{column.name} is not null"
        top = highest(session, rows, column, is_real)
        limit = typed(top.text, column) if top else None
        open_now = writers(session)
        # One that has drawn no number yet will draw a higher one, and a run draws only for its own table.
        harmless = {
            found.id for found in open_now if not (found.wrote_what_we_read if found.is_run else found.has_written)
        }
    awaited = frozenset(found.id for found in open_now if found.id not in harmless)
    long_running = {transaction for _, transactions in start.pending for transaction in transactions}
    deadline = time.monotonic() + (_PATIENCE_SECONDS if start.watermark else _FULL_READ_PATIENCE_SECONDS)
    while limit and awaited and not awaited & long_running and time.monotonic() < deadline:
        session.sleep(0.01)
        open_now = writers(session)
        awaited = activity.still_open(awaited, open_now)
    return Candidate(limit, awaited, open_now)


def highest(session: Session, rows: object, column: Column, condition: str) -> Watermark | None:
    """The column's highest value among the rows that meet the condition."""
    native = "top" if column.type.is_number else "null"
    if column.type.is_time:
        native = "case when top between '0001-01-02' and '9999-12-30' then top end"  # what Python can hold
    # Not max(), which some types that sort (uuid) do not have.
    found = session.rows(f"""
        select {native}, top::text
        from (select {column.name} as top from {rows} as r where {condition} order by 1 desc limit 1) t""")
    if not found:
        return None
    value, text = found[0]
    return Watermark(text if value is None else value, text)


def ordering(column: Column) -> str:
    """Name the order in which a column's values sort."""
    for wide in (ColumnType.of("numeric"), TEXT, TIMESTAMP):
        if wide.holds(column.type):
            return f"{wide} {column.collation}".strip()
    return str(column.type.unconstrained)
