"""
Deadlocks that Postgres cannot see.

It looks for them among sessions that wait in a lock's queue, and a run that asks for a table briefly and then pauses is
in none. So during the pause the run shows in ``pg_locks`` which tables it wants, and follows the waits itself.
"""

from __future__ import annotations

from collections.abc import Iterable

from psycopg2 import errorcodes

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import commas
from airflow_incremental.postgres.session import Session

# The first halves of advisory lock keys: "inwa" and "intu" in ASCII.
_WANTED_CLASS = 0x696E7761
_TURN_CLASS = 0x696E7475
# Runs that start over hold this lock, so that they do not meet each other again.
TURN_KEY = f"{_TURN_CLASS}, 0"
_NAME_INDEXES = ("pg_type_typname_nsp_index", "pg_class_relname_nsp_index")

# A change to a table also locks its partitions and the other ends of its foreign keys, and a view's definition reads
# tables that only an exclusive lock keeps from it.
_WAITS_FOR_ITSELF = f"""
    with recursive locks as materialized (
        select * from pg_locks where database = (select oid from pg_database where datname = current_database())
            or not granted),
    wanted(pid, relation) as (
        select pid, needed from locks, lateral (
            select objid
            union select inhrelid from pg_inherits where inhparent = objid
            union select unnest(array[conrelid, confrelid]) from pg_constraint
                where contype = 'f' and objid in (conrelid, confrelid)
        ) related(needed)
        where locktype = 'advisory' and classid = {_WANTED_CLASS}),
    waits(waiter, holder) as (
        select wanted.pid, locks.pid from wanted join locks using (relation) where granted
        union
        select asking.pid, locks.pid from (select distinct pid from wanted) asking, locks
        where granted and mode = 'AccessExclusiveLock'
            and relation in (select oid from pg_class where relpersistence <> 't')
        union
        select pid, unnest(pg_blocking_pids(pid)) from locks where not granted),
    awaited(pid) as (
        select holder from waits where waiter = pg_backend_pid() and holder <> waiter
        union
        select holder from waits join awaited on waiter = awaited.pid)
    select pg_backend_pid() in (select pid from awaited)
"""


class Conflict(IncrementalError):
    """Another session is in the way of this transaction for good, but will not be in the way of a new one."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "Run it again.", retryable=True)

    def __reduce__(self) -> tuple[object, ...]:
        return IncrementalError, (self.cause,), self.__dict__


def is_conflict(error: IncrementalError) -> bool:
    """Whether the transaction failed only because of what another was doing at the time."""
    if not isinstance(error, DatabaseError):
        return isinstance(error, Conflict)
    # Postgres names array types and indexes after their table, cut short, and cannot see the uncommitted ones.
    is_name_taken = error.code == errorcodes.UNIQUE_VIOLATION and any(name in error.primary for name in _NAME_INDEXES)
    return is_name_taken or error.code == errorcodes.DEADLOCK_DETECTED


def show_wanted(session: Session, relations: Iterable[int]) -> None:
    """Let other runs see that this one waits for the relations, until the savepoint around the call is rolled back."""
    session.later(f"""select pg_advisory_xact_lock_shared({_WANTED_CLASS}, wanted::int)
        from unnest(array[{commas(relations)}]::oid[]) wanted""")


def waits_for_itself(session: Session) -> bool:
    """Whether those who hold what this session wants are waiting for it, directly or through others."""
    return bool(session.value(_WAITS_FOR_ITSELF))


def has_turn(session: Session) -> bool:
    held = f"locktype = 'advisory' and classid = {_TURN_CLASS} and pid = pg_backend_pid()"
    return bool(session.rows(f"select 1 from pg_locks where {held}"))
