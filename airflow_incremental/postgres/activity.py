"""What transactions are doing, as far as any role can see."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from airflow_incremental.postgres.catalog import FIRST_USER_OID
from airflow_incremental.postgres.locks import RUN_LOCK_CLASS
from airflow_incremental.postgres.names import Relation, literal
from airflow_incremental.postgres.session import Session

# Every transaction holds a lock on its own virtual id, even before it writes. A prepared one has no session, but
# keeps that id on its other locks. Workers with no user (autovacuum) write no rows.
_OPEN = f"""
    select pg_stat_clear_snapshot();
    with l as materialized (select *, locktype = 'relation' and mode = 'RowExclusiveLock' as writes from pg_locks)
    select l.virtualtransaction, min(a.xact_start), bool_or(l.locktype = 'transactionid' or l.writes),
        bool_or(l.locktype = 'advisory' and l.classid = {RUN_LOCK_CLASS}),
        bool_or(l.writes and l.relation in (select relation from l where pid = pg_backend_pid())) is true,
        min(l.pid)
    from l left join pg_stat_activity a on a.pid = l.pid
    where l.pid is distinct from pg_backend_pid() and l.mode <> 'SIReadLock'
    group by 1
    having bool_or(coalesce(a.datid, l.database) = (select oid from pg_database where datname = current_database())
        and (l.pid is null or l.virtualxid = l.virtualtransaction and a.usesysid is not null))
"""


@dataclass(frozen=True)
class Transaction:
    """
    Another session's transaction.

    :param began: None unless this role may know.
    :param has_written: to any table, or has drawn from a sequence.
    :param wrote_what_we_read: to a table that this session's transaction has read.
    """

    id: str
    began: datetime | None
    has_written: bool
    is_run: bool
    wrote_what_we_read: bool
    pid: int | None


@dataclass(frozen=True)
class Instant:
    """A server's clock and snapshot at one moment."""

    clock: datetime
    snapshot: str


def now(session: Session) -> Instant:
    return Instant(*session.row("select clock_timestamp(), pg_current_snapshot()::text"))


def open_transactions(session: Session) -> list[Transaction]:
    return [Transaction(*row) for row in session.rows(_OPEN)]


def changed_since_snapshot(session: Session) -> str | None:
    """
    Name a table that the transaction has read, and that was made, renamed or rewritten after its snapshot.

    A snapshot does not shield against those: a table that was truncated and refilled since then looks empty. The
    functions here answer for the present, and the catalog's tables for the snapshot.
    """
    found: str | None = session.value(f"""
        select present.identity
        from (select distinct relation from pg_locks where pid = pg_backend_pid() and relation >= {FIRST_USER_OID}) l,
            pg_identify_object('pg_class'::regclass, l.relation, 0) present
        where present.type in ('table', 'view', 'materialized view') and present.identity is not null and not exists (
            select from pg_class c
            where c.oid = l.relation and c.relfilenode = coalesce(pg_relation_filenode(l.relation), 0)
                and quote_ident(c.relname) = present.name and c.relnamespace::regnamespace::text = present.schema
                and (c.relkind <> 'p' or array(
                    select inhrelid from pg_inherits where inhparent = c.oid and not inhdetachpending order by 1
                ) = array(select relid::oid from pg_partition_tree(c.oid) where level = 1 order by 1))
            offset 0)
        limit 1""")
    return found


def identity(session: Session) -> tuple[datetime, int]:
    """What tells this session's server from any other, and the session's pid there."""
    server, pid = session.row("select pg_postmaster_start_time(), pg_backend_pid()")
    return server, pid


def scans(session: Session, table: Relation) -> int:
    """How often this transaction has begun to read the table or a partition, with or without an index."""
    name = f"{literal(str(table))}::regclass"
    count = session.value(f"""
        select sum(seq_scan + coalesce(idx_scan, 0)) from pg_stat_xact_all_tables
        where relid in (select {name} union all select relid from pg_partition_tree({name}))""")
    return int(count)


def still_open(earlier: Collection[str], open_now: list[Transaction]) -> frozenset[str]:
    # A prepared transaction that lived through a server restart has a new id, so it could be any earlier one.
    return frozenset(found.id for found in open_now if found.id in earlier or (earlier and found.id.startswith("-1/")))
