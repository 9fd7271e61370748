"""The run lock, and taking table locks without holding up readers."""

from __future__ import annotations

import time
import zlib
from collections.abc import Iterable
from datetime import timedelta

from psycopg2 import errorcodes

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import settings
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Relation, commas
from airflow_incremental.postgres.session import Session

# Readers that arrive while we ask queue behind us, so we ask only briefly. It is also well under Postgres's
# deadlock_timeout, so when a reader and this run wait for each other it is the run that backs off.
_ASK_MILLISECONDS = 200
_PAUSE_SECONDS = 0.4
# The first half of our advisory lock keys: "incr" in ASCII.
RUN_LOCK_CLASS = 0x696E6372
_PART_CLASS = RUN_LOCK_CLASS + 1


def lock_run(session: Session, relation: Relation, lock_wait: timedelta, part: str | None = None) -> None:
    """
    Take the relation's run lock. The next statement waits for it however long; later locks wait ``lock_wait``.

    :param part: share the lock with those who name another part.
    """
    locks = f"select pg_advisory_xact_lock{'_shared' if part else ''}({RUN_LOCK_CLASS}, {lock_key(str(relation))})"
    if part:
        locks += f"; select pg_advisory_xact_lock({_PART_CLASS}, {lock_key(f'{relation} {part}')})"
    with settings.overridden(session, statement_timeout="'0'"):
        session.later(f"set local lock_timeout = 0; {locks}; {_timeout(lock_wait)}")


def lock_run_before_snapshot(session: Session, relation: Relation, lock_wait: timedelta) -> None:
    """
    Take the relation's run lock, and make the transaction, which has done nothing yet, REPEATABLE READ.

    Its snapshot must show the run that was waited for, but would be taken by the statement that waits. So the session
    holds the lock in between. All is sent as one message, during which PgBouncer keeps the server connection.
    """
    key = f"{RUN_LOCK_CLASS}, {lock_key(str(relation))}"
    session.later(
        f"set local statement_timeout = 0; set local lock_timeout = 0; select pg_advisory_lock({key}); commit"
    )
    session.begin("repeatable read")
    session.later(f"select pg_advisory_xact_lock({key}), pg_advisory_unlock({key}); {_timeout(lock_wait)}")


def hold_definition(session: Session, table: Table) -> None:
    """Keep others from altering the table, and send autovacuum away. Readers and writers carry on."""
    session.execute(f"lock table {table.relation} in share update exclusive mode")


def run_exclusively(session: Session, sql: str, table: Table, lock_wait: timedelta, others: Iterable[int] = ()) -> None:
    """Run statements that lock readers out of ``table`` and the ``others``, trying again until there is a gap."""
    if table.is_table:
        # Autovacuum yields only to a lock that has waited a second, which the brief attempts never do.
        hold_definition(session, table)
    deadline = time.monotonic() + lock_wait.total_seconds()
    while True:
        with session.attempt(lambda error: error.code == errorcodes.LOCK_NOT_AVAILABLE):
            session.execute(f"set local lock_timeout = {_ASK_MILLISECONDS}; {sql};\n{_timeout(lock_wait)}")
            return
        if time.monotonic() >= deadline:
            raise blocked(session, f"l.relation in ({commas([table.oid, *others])})")
        session.sleep(_PAUSE_SECONDS)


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
