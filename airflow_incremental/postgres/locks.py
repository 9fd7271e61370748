"""The run lock, and taking table locks without holding up readers."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Iterable
from datetime import timedelta

from psycopg2 import errorcodes

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import deadlocks, settings
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Relation, commas
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.worker import T

# Readers that arrive while we ask queue behind us, so we ask only briefly. It is also well under Postgres's
# deadlock_timeout, so when a reader and this run wait for each other it is the run that backs off.
_ASK_MILLISECONDS = 200
_PAUSE_SECONDS = 0.4
# How often a run that has already started over must find a deadlock before it gives way. The others do so at once.
_PATIENCE = 3
# The first half of our advisory lock keys: "incr" in ASCII.
RUN_LOCK_CLASS = 0x696E6372
_PART_CLASS = RUN_LOCK_CLASS + 1


def lock_run(
    session: Session, relation: Relation, lock_wait: timedelta, part: str | None = None, *, in_turn: bool = False
) -> None:
    """
    Take the relation's run lock. The next statement waits for it however long; later locks wait ``lock_wait``.

    :param part: share the lock with those who name another part.
    :param in_turn: also wait for the other runs that are starting over after a conflict.
    """
    locks = f"select pg_advisory_xact_lock{'_shared' if part else ''}({RUN_LOCK_CLASS}, {lock_key(str(relation))})"
    if part:
        locks += f"; {part_lock(relation, part)}"
    if in_turn:
        locks += f"; select pg_advisory_xact_lock({deadlocks.TURN_KEY})"
    with settings.overridden(session, statement_timeout="'0'"):
        session.later(f"set local lock_timeout = 0; {locks}; {_timeout(lock_wait)}")


def part_lock(relation: Relation, part: str) -> str:
    """SQL that waits for the transactions which have named the same part of the relation."""
    return f"select pg_advisory_xact_lock({_PART_CLASS}, {lock_key(f'{relation} {part}')})"


def lock_run_before_snapshot(
    session: Session, relation: Relation, lock_wait: timedelta, *, in_turn: bool = False
) -> None:
    """
    Take the relation's run lock, and make the transaction, which has done nothing yet, REPEATABLE READ.

    Its snapshot must show the run that was waited for, but would be taken by the statement that waits. So the session
    holds the lock in between. All is sent as one message, during which PgBouncer keeps the server connection.
    """
    keys = [f"{RUN_LOCK_CLASS}, {lock_key(str(relation))}", *[deadlocks.TURN_KEY] * in_turn]

    def each(function: str) -> str:
        return commas(f"pg_advisory_{function}({key})" for key in keys)

    # The wait is for the transaction's locks, so that a cancel leaves none on the session.
    session.later(f"""set local statement_timeout = 0; set local lock_timeout = 0;
        select {each("xact_lock")}, {each("lock")}; commit""")
    session.begin("repeatable read")
    session.later(f"select {each('xact_lock')}, {each('unlock')}; {_timeout(lock_wait)}")


def pass_for_run(session: Session, lock_wait: timedelta) -> None:
    """Let runs tell that this transaction writes to none of their sources. It keeps nobody waiting."""
    session.later(f"select pg_advisory_xact_lock_shared({RUN_LOCK_CLASS}, -1); {_timeout(lock_wait)}")


def hold_definition(session: Session, table: Table) -> None:
    """Keep others from altering the table, and send autovacuum away. Readers and writers carry on."""
    session.execute(f"lock table {table.relation} in share update exclusive mode")


def run_exclusively(session: Session, sql: str, table: Table, lock_wait: timedelta, others: Iterable[int] = ()) -> None:
    """Run statements that lock readers out of ``table`` and the ``others``, trying again until there is a gap."""
    exclusively(session, lambda: session.execute(sql), table, lock_wait, lambda: others)


def exclusively(
    session: Session, step: Callable[[], T], table: Table, lock_wait: timedelta, others: Callable[[], Iterable[int]]
) -> T:
    """``run_exclusively`` for a step that also reads. A try that fails gives back every lock that it took."""
    if table.is_table:
        # Autovacuum yields only to a lock that has waited a second, which the brief attempts never do.
        hold_definition(session, table)
    deadline, sightings = time.monotonic() + lock_wait.total_seconds(), 0
    while True:
        with session.attempt(lambda error: error.code == errorcodes.LOCK_NOT_AVAILABLE):
            session.later(f"set local lock_timeout = {_ASK_MILLISECONDS}")
            result = step()
            session.later(_timeout(lock_wait))
            return result
        wanted = [table.oid, *others()]
        if time.monotonic() >= deadline:
            raise blocked(session, f"l.relation in ({commas(wanted)})")
        with session.savepoint(keep=False):
            deadlocks.show_wanted(session, wanted)
            sightings = sightings + 1 if deadlocks.waits_for_itself(session) else 0
            if sightings and (sightings >= _PATIENCE or not deadlocks.has_turn(session)):
                raise deadlocks.Conflict("this run and another session each hold a lock that the other needs.")
            session.sleep(_PAUSE_SECONDS)


def give_way(session: Session) -> None:
    """After a conflict and the rollback, hold nothing for as long as it takes another run to ask again."""
    session.sleep(_PAUSE_SECONDS + _ASK_MILLISECONDS / 1000)


def drop_unless_needed(session: Session, sql: str, table: Table, lock_wait: timedelta) -> bool:
    """Run statements that drop something from the table. False if another table's foreign key relies on it."""
    try:
        run_exclusively(session, sql, table, lock_wait)
    except DatabaseError as error:
        if error.code != errorcodes.DEPENDENT_OBJECTS_STILL_EXIST:
            raise
        return False
    return True


def blocked(session: Session, condition: str = "l.mode <> 'AccessShareLock'") -> IncrementalError:
    """The error for a lock that did not come, naming the oldest sessions whose table locks meet the condition."""
    holders = session.rows(f"""
        select pg_stat_clear_snapshot();
        select l.pid, a.usename, a.application_name, a.state, string_agg(distinct l.relation::regclass::text, ', ')
        from pg_locks l
        join pg_class c on c.oid = l.relation and c.relkind in ('r', 'p', 'v', 'm')
        left join pg_stat_activity a on a.pid = l.pid
        where l.granted and l.pid is distinct from pg_backend_pid() and {condition}
            and l.database = (select oid from pg_database where datname = current_database())
        group by 1, 2, 3, 4, a.xact_start order by a.xact_start limit 5""")
    described = [
        f"pid {pid} ({', '.join(filter(None, about))}) on {tables}" if pid else f"a prepared transaction on {tables}"
        for pid, *about, tables in holders
    ]
    return IncrementalError(
        f"gave up waiting for a lock. Locks are held by {'; '.join(described) or 'a session that has just ended'}.",
        "Let that work finish, end it with pg_terminate_backend(pid), or raise lock_wait.",
        retryable=True,
    )


def lock_key(text: str) -> int:
    return zlib.crc32(text.encode()) >> 1


def _timeout(lock_wait: timedelta) -> str:
    # Zero would mean "for ever".
    return f"set local lock_timeout = {max(1, int(lock_wait / timedelta(milliseconds=1)))}"
