"""Fixing the mark of a read: see ``checkpoint``."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta, timezone

from airflow_incremental.engine.checkpoint import Mark, Start, top_of
from airflow_incremental.engine.context import Turn
from airflow_incremental.engine.sources.selection import typed
from airflow_incremental.postgres import activity
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.types import TIMESTAMP, TIMESTAMPTZ

Writers = Callable[[Session], list[activity.Transaction]]

# How long to let short transactions end, which saves reading the same rows again in the next run.
_PATIENCE_SECONDS = 0.05
_FULL_READ_PATIENCE_SECONDS = 1.0
# A transaction takes its now() a moment before pg_locks shows it, and a busy server can stall it in between.
_BUSY_MARGIN = timedelta(milliseconds=250)


def fix_mark(
    session: Session, turn: Turn, rows: str, column: Column, start: Start, writers: Writers = activity.open_transactions
) -> Mark:
    """
    Call this just before the read.

    :param rows: the rows about to be read.
    :param writers: lists the transactions that may yet commit such rows.
    """
    if column.type.is_time:
        open_now = writers(session)
        # One that began at a known time stamps nothing below that time, so it need not be waited for. One that has
        # written is waited for all the same, which also catches stamps from an application's clock.
        dated = {found.id for found in open_now if found.began and (found.is_run or not found.has_written)}
        moment = min([turn.clock, *(found.began for found in open_now if found.began)])
        if open_now or session.value("select pg_current_snapshot()::text") != turn.snapshot:
            moment -= _BUSY_MARGIN
        clock_type = TIMESTAMPTZ if column.type.family == TIMESTAMPTZ.family else TIMESTAMP
        limit: str | None = f"{literal(moment.astimezone(timezone.utc).isoformat())}::{clock_type}"
    else:
        # NaN sorts above Infinity, and either would hold the checkpoint for ever.
        can_overflow = column.type.family in ("numeric", "real", "double precision") and column.type.is_number
        is_real = f"{column.name} < 'Infinity'" if can_overflow else f"{column.name} is not null"
        highest = top_of(session, rows, column, is_real)
        limit = typed(highest.text, column) if highest else None
        open_now, dated = writers(session), set()
    awaited = frozenset(found.id for found in open_now if found.id not in dated)
    long_running = {transaction for _, transactions in start.pending for transaction in transactions}
    deadline = time.monotonic() + (_PATIENCE_SECONDS if start.point else _FULL_READ_PATIENCE_SECONDS)
    while limit and awaited and not awaited & long_running and time.monotonic() < deadline:
        session.sleep(0.01)
        open_now = writers(session)
        awaited = activity.still_open(awaited, open_now)
    return Mark(limit, awaited, open_now)
