"""
One state of a Postgres source, for many runs to read.

A checkpoint is safe only if its candidate was fixed, and the open transactions listed, before the read's snapshot was
taken: see ``sources.watermarks``. So an earlier snapshot is exported too, and the transactions are listed between the
two. Each run finds its candidate in the earlier one, however much later it starts.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from airflow_incremental.engine.sources.watermarks import Writers
from airflow_incremental.postgres import activity
from airflow_incremental.postgres.activity import Instant, Transaction
from airflow_incremental.postgres.session import Session

LOST = (
    "the snapshot from which all tables are read is gone, or this connection has reached another server.",
    "Run it again. If connections are spread over several replicas, name one of them or set single_snapshot=False.",
)
# How long to let short transactions end, which saves reading the same rows again in the next run.
_PATIENCE_SECONDS = 1.0
# The transaction does nothing but last. Older servers do not have the second setting.
_NO_TIMEOUTS = """select set_config(name, '0', true) from pg_settings
    where name in ('idle_in_transaction_session_timeout', 'transaction_timeout')"""


@dataclass(frozen=True)
class Snapshot:
    """
    :param id: that of the snapshot by which rows are read.
    :param earlier: that of the one in which candidates are found.
    :param instant: the source's clock just before the transactions were listed.
    :param still_open: those of them that were still open when the later snapshot was taken.
    :param taken: by this process's monotonic clock.
    """

    id: str
    earlier: str
    instant: Instant
    still_open: list[Transaction]
    taken: float

    @property
    def age(self) -> timedelta:
        return timedelta(seconds=time.monotonic() - self.taken)

    def writers(self, session: Session) -> list[Transaction]:
        """One that has ended since then counts as open, because the snapshot does not show its rows."""
        return self.still_open


def writers_besides(own: tuple[datetime, int], session: Session) -> Writers:
    """Lists the source's open transactions, apart from that of the target's session with the identity ``own``."""
    is_replica, server = session.row("select pg_is_in_recovery(), pg_postmaster_start_time()")
    # A replica sees none of them.
    return lambda session: (
        [] if is_replica else [t for t in activity.open_transactions(session) if (server, t.pid) != own]
    )


def export(session: Session, own: tuple[datetime, int], *, has_checkpoints: bool) -> Snapshot:
    """
    Export a snapshot, which lasts as long as the session's transaction. That must be READ COMMITTED.

    No table is locked. A migration would wait for such a lock, and the application for the migration.
    """
    taken, instant = time.monotonic(), activity.now(session)
    earlier = session.value(f"{_NO_TIMEOUTS}; select pg_export_snapshot()")
    if not has_checkpoints:
        return Snapshot(earlier, earlier, instant, [], taken)
    writers = writers_besides(own, session)
    if found := writers(session):
        # This tells the runs that the server was busy, even if none of these is left.
        instant = replace(instant, snapshot="")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while any(each.has_written or not each.began for each in found) and time.monotonic() < deadline:
        session.sleep(0.01)
        left = activity.still_open([each.id for each in found], writers(session))
        found = [each for each in found if each.id in left]
    # This session has read no table, so it cannot tell which of them another run writes.
    found = [replace(each, wrote_what_we_read=each.has_written) for each in found]
    return Snapshot(session.value("select pg_export_snapshot()"), earlier, instant, found, taken)
