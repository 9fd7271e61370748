"""
Noticing writes under ``session_replication_role = replica``, for which only an owner's triggers fire.

Postgres counts them like any other. Its counts are read before the run's snapshot, so every write in them that fired
our triggers is in the log by then. They may lag behind the log, but where they are ahead of it, a write may be missing.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from airflow_incremental.postgres.write_counts import WriteCount


class Balance(NamedTuple):
    """
    How a source's log stands to Postgres's count of its writes.

    :param unreported: the logged changes that the count has yet to take in.
    :param gap: why the log may be incomplete, as a clause that follows "because".
    """

    counted: WriteCount
    unreported: int = 0
    gap: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {"counted": list(self.counted), "unreported": self.unreported}


def balance(label: str, count: WriteCount, logged: int | None, stored: dict[str, Any] | None) -> Balance:
    """Carry the ``stored`` balance on. It starts afresh if it is not known how many changes were ``logged`` since."""
    if logged is None or stored is None:
        return Balance(count)
    reported = count.since(WriteCount(*stored["counted"]))
    if reported is None:
        return Balance(count, gap=f"Postgres's count of the writes to {label} was reset, so the log cannot be checked")
    unreported = stored["unreported"] + logged - reported
    if unreported >= 0:
        return Balance(count, unreported)
    return Balance(
        count,
        gap=f"Postgres counted more writes to {label} than were logged, as after a write under "
        "session_replication_role = replica (a member of the role that owns the table needs no such check)",
    )
