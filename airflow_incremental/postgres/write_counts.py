"""Postgres's own counts of the rows written to captured tables. They take in the writes that fire no trigger."""

from __future__ import annotations

from typing import NamedTuple

from airflow_incremental.postgres.session import Session

# Every table of a capture has a trigger of this name, with the capture's function.
_READ = """
    select tgfoid::int8,
        sum(pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid)
            + pg_stat_get_tuples_deleted(c.oid))::int8,
        sum(pg_stat_get_mod_since_analyze(c.oid))::int8,
        sum(pg_stat_get_analyze_count(c.oid) + pg_stat_get_autoanalyze_count(c.oid))::int8,
        (select extract(epoch from pg_stat_get_db_stat_reset_time(oid))::text
         from pg_database where datname = current_database())
    from pg_trigger join pg_class c on c.oid = tgrelid
    where tgfoid in (
        select tgfoid from pg_trigger join pg_class other on other.oid = tgrelid
        where tgname like '#_incremental#_%#_truncate' escape '#' and not pg_has_role(other.relowner, 'usage'))
        and tgname like '%truncate'
    group by 1
"""


class WriteCount(NamedTuple):
    """
    The statistics of a table and its descendants. A session reports its writes some seconds after they commit.

    :param attempted: rows inserted, updated or deleted, also by transactions that were rolled back.
    :param committed: those that were committed. Each of the ``analyses`` starts this count again.
    :param reset_at: when the database's statistics were last reset.
    """

    attempted: int
    committed: int
    analyses: int
    reset_at: str | None

    def since(self, earlier: WriteCount) -> int | None:
        """At least as many rows as were reported committed in between. None if the count was lost."""
        if self.reset_at != earlier.reset_at or self.attempted < earlier.attempted:
            return None
        if self.analyses == earlier.analyses and self.committed >= earlier.committed:
            return self.committed - earlier.committed
        return self.attempted - earlier.attempted


# By the oid of a capture's trigger function.
WriteCounts = dict[int, WriteCount]


def read(session: Session) -> WriteCounts:
    """The counts of the captures that have a table which this role does not own."""
    return {function: WriteCount(*counts) for function, *counts in session.rows(_READ)}
