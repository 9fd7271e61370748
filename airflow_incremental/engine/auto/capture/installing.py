"""Putting captures on the sources and a guard on the target, a table at a time so that no lock is held for long."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from psycopg2 import errorcodes

from airflow_incremental.engine.auto.capture import building, columns, health, registry, schema, trees, triggers
from airflow_incremental.engine.auto.capture.registry import Capture
from airflow_incremental.engine.auto.capture.schema import Home
from airflow_incremental.engine.auto.capture.trees import Member, Needs, Tree
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.postgres.session import Session

T = TypeVar("T")

# Writers queue behind a request for the lock, so it is brief.
ASK_MILLISECONDS = 50
_LONGER_ASKS = (ASK_MILLISECONDS, 100, 200, 400, 600)
_PAUSES = (0.05, 0.1, 0.2, 0.4)


def install(session: Session, target: Relation, needs: Needs, warn: Callable[[str], None]) -> None:
    """
    Install what the model lacks, in transactions of its own.

    :param warn: is told what Postgres refused. Missing rights are left for ``look`` to report.
    """
    home = schema.find(session)
    if not home.is_ready and not home.obstacle:
        with _warning(session, warn, f"The schema {home.schema.label} could not be made"):
            briefly(session, partial(schema.create, session, home))
        home = schema.find(session)
    if not home.is_ready or not needs:
        return
    sources, of_target = trees.inspect(session, needs, target)
    due: list[tuple[Tree, Collection[Name] | None]] = [(sources[oid], needs[oid]) for oid in sources]
    for tree, needed in [*due, (of_target, None)] if of_target else due:
        failure = f"The triggers on {tree.label} could not be installed"
        with _warning(session, warn, failure):
            if busy := _install(session, home, target, tree.root.oid, needed):
                warn(f"{failure}: other transactions kept {busy.label} in use. The next run tries again.")


@contextmanager
def _warning(session: Session, warn: Callable[[str], None], failure: str) -> Iterator[None]:
    """Turn a refusal into a warning, since a run can do without triggers."""
    try:
        yield
    except DatabaseError as error:
        if not session.is_usable:
            raise
        warn(f"{failure}: {error.primary}")


def briefly(session: Session, work: Callable[[], T]) -> T | None:
    """Do something in a transaction, again after a pause if a lock does not come. None if it never came."""
    for pause in (*_PAUSES, 0):
        try:
            with session.transaction():
                # Generated columns' expressions are printed here and read by the writers' sessions.
                session.later("""set local lock_timeout = '2s'; set local search_path = pg_catalog, pg_temp;
                    set local datestyle = 'ISO'; set local intervalstyle = 'iso_8601'""")
                return work()
        except DatabaseError as error:
            if error.code not in (errorcodes.LOCK_NOT_AVAILABLE, errorcodes.DEADLOCK_DETECTED):
                raise
        session.sleep(pause)
    return None


def _install(
    session: Session, home: Home, target: Relation, oid: int, needed: Collection[Name] | None
) -> Relation | None:
    """Install a table's capture, or with ``needed`` None its guard. Returns a table whose lock did not come."""
    prepared = briefly(session, partial(_prepare, session, home, target, oid, needed))
    if not prepared:
        return None
    capture, tree = prepared
    for member in tree.members:
        is_due = triggers.missing(capture, member, capture.layout.version)
        if is_due and not briefly(session, partial(_attach, session, capture, member.oid, _asks(session, member))):
            return member.relation
    return None


def _prepare(
    session: Session, home: Home, target: Relation, oid: int, needed: Collection[Name] | None
) -> tuple[Capture, Tree] | None:
    """Make sure of a log and a function that serve the model. It takes no lock that a writer would notice."""
    _take_turn(session, oid)
    tree = trees.inspect(session, [oid])[0].get(oid)
    if tree is None:
        return None
    is_guard, types = needed is None, columns.type_facts(session, tree.root.columns.values())
    if needed is None:
        wanted, obstacle = None, health.guard_obstacle(session, home, tree)
    else:
        wanted = [column for column in tree.root.columns.values() if column.name in needed]
        obstacle = health.source_obstacle(session, home, tree, needed, types)
    if obstacle:
        return None
    old = next((found for found in registry.read(session, home, [oid]) if found.is_guard == is_guard), None)
    defect = health.defect(old, tree, types)
    if old and not defect:
        added = [column for column in wanted or [] if not old.logged(column.number)]
        capture = building.extend(session, home, old, tree, added, types) if added else old
    else:
        capture = building.create(session, home, tree, wanted, types, defect or "")
        if old:
            registry.stop(session, home.schema, old.id)
    registry.add_reader(session, home, target, [capture.id], None)
    return capture, tree


def _attach(session: Session, capture: Capture, oid: int, asks: Iterator[int]) -> bool:
    _take_turn(session, capture.source)
    # Another model may have just made them, and to make them again would give it a gap.
    for member in trees.members(session, trees.oid_array([oid])):
        if sql := triggers.creation(capture, member, capture.layout.version):
            if member.is_owned:
                _dismiss_autovacuum(session, member)
            session.execute(f"set local lock_timeout = {next(asks)}; {sql}")
    return True


def _asks(session: Session, member: Member) -> Iterator[int]:
    """
    How many milliseconds to ask for the table's lock, each time.

    Where short transactions overlap the table is never free, and those that have begun must be waited out. A long one
    cannot be, so while one is seen again the writers are held up no longer than at first.
    """
    seen: set[str] = set()
    for longer in _LONGER_ASKS:
        holders = f"from pg_locks where relation = {member.oid} and granted and mode = 'RowExclusiveLock'"
        writers = {row[0] for row in session.rows(f"select virtualtransaction {holders}")}
        yield ASK_MILLISECONDS if writers & seen else longer
        seen |= writers


def _dismiss_autovacuum(session: Session, member: Member) -> None:
    """Autovacuum yields only to a request that has waited a second. Writers do not queue behind this one."""
    if session.rows(f"""select 1 from pg_locks l join pg_stat_get_activity(null) a using (pid)
            where relation = {member.oid} and usesysid is null and mode = 'ShareUpdateExclusiveLock'"""):
        session.execute(f"lock table only {member.relation} in share update exclusive mode")


def _take_turn(session: Session, oid: int) -> None:
    session.execute(f"select pg_advisory_xact_lock({schema.LOCK_CLASS}, '{oid}'::oid::int)")
