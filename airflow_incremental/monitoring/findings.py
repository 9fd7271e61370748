"""What can be the matter with a table, in the words that the page and ``status`` both use."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from airflow_incremental.engine.history.reader import Record
from airflow_incremental.engine.history.verifications import Verified
from airflow_incremental.monitoring.instances import Instance

Health = Literal["failing", "missing", "blocked", "differs", "stale", "unreadable", "warning", "healthy", "new"]
WORST_FIRST: tuple[Health, ...] = get_args(Health)


@dataclass(frozen=True)
class Finding:
    """
    One fact that keeps a table from being healthy.

    :param health: the state that it gives the table, unless there is a worse one.
    :param topic: a word or two.
    :param message: its first line can stand alone.
    :param source: the run or the task instance whose log says more.
    :param redacted: what stands in for the message where the reader may not view ``conn_id`` or, with no such
        connection, the source's log. None if anyone who sees the table may read the message.
    """

    health: Health
    topic: str
    message: str
    source: Record | Instance | Verified | None = None
    advice: str = ""
    redacted: str | None = None
    conn_id: str | None = None


def headline(message: str) -> str:
    """The first line of an error, without the colon that leads to a piece of SQL."""
    return message.partition("\n")[0].removesuffix(":")


def listed(names: list[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
