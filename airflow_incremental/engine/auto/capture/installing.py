"""Putting captures on the sources and a guard on the target, a table at a time so that no lock is held for long."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import TypeVar

from psycopg2 import errorcodes

from airflow_incremental.engine.auto.capture import columns, function, health, registry, schema, trees, triggers
from airflow_incremental.engine.auto.capture.columns import Logged, TypeFacts
from airflow_incremental.engine.auto.capture.registry import MARKERS, Capture, Layout, State
from airflow_incremental.engine.auto.capture.schema import Home
from airflow_incremental.engine.auto.capture.trees import Attribute, Needs, Tree
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Name, Relation, commas, literal
from airflow_incremental.postgres.session import Session

T = TypeVar("T")

# A log stops at this many bytes, or at its source's size if that is more. By then a full run is the cheaper way.
SMALLEST_CAP = 256 * 2**20
# Writers queue behind a request for the lock, so it is brief.
ASK_MILLISECONDS = 50
_PAUSES = (0.05, 0.1, 0.2, 0.4)
# Adding a column to a log would lock its writers out, so it starts with room for columns that nobody needs yet.
_TYPED_SLOTS = 48
_TEXT_SLOTS = 16
# Far above the oids that Postgres hands out in most clusters' lives.
_FIRST_MARKER = 3 * 2**30


def install(session: Session, target: Relation, needs: Needs) -> None:
    """Install what the model lacks, in transactions of its own. What cannot be had is left for ``look`` to report."""
    home = schema.find(session)
    if not home.is_ready and not home.obstacle:
        briefly(session, partial(schema.create, session, home))
        home = schema.find(session)
    if not home.is_ready or not needs:
        return
    for oid, needed in needs.items():
        _install(session, home, target, oid, needed)
    if tree := trees.inspect(session, [], target)[1]:
        _install(session, home, target, tree.root.oid, None)


def briefly(session: Session, work: Callable[[], T]) -> T | None:
    """Do something in a transaction, again after a pause if a lock does not come. None if Postgres refused it."""
    for pause in (*_PAUSES, 0):
        try:
            with session.transaction():
                # Generated columns' expressions are printed here and read by the writers' sessions.
                session.later("""set local lock_timeout = '2s'; set local search_path = pg_catalog, pg_temp;
                    set local datestyle = 'ISO'; set local intervalstyle = 'iso_8601'""")
                return work()
        except DatabaseError as error:
            if not session.is_usable:
                raise
            if error.code not in (errorcodes.LOCK_NOT_AVAILABLE, errorcodes.DEADLOCK_DETECTED):
                break
        session.sleep(pause)
    return None


def create_guard(session: Session, home: Home, tree: Tree) -> Capture:
    return _create(session, home, tree, None, {}, f"{tree.label} was made anew")


def _install(session: Session, home: Home, target: Relation, oid: int, needed: Collection[Name] | None) -> None:
    """Install a table's capture, or with ``needed`` None its guard."""
    prepared = briefly(session, partial(_prepare, session, home, target, oid, needed))
    if not prepared:
        return
    capture, tree = prepared
    for member in tree.members:
        is_due = triggers.missing(home, capture, member, capture.layout.version)
        if is_due and not briefly(session, partial(_attach, session, home, capture, member.oid)):
            return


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
    capture = _extend(session, home, old, tree, wanted, types) if old and not defect else None
    if not capture:
        capture = _create(session, home, tree, wanted, types, defect or "its log had no room for more columns")
        if old:
            registry.stop(session, home.schema, old.id)
    registry.add_reader(session, home, target, [capture.id], None)
    return capture, tree


def _attach(session: Session, home: Home, capture: Capture, oid: int) -> bool:
    _take_turn(session, capture.source)
    # Another model may have just made them, and to make them again would give it a gap.
    for member in trees.members(session, trees.oid_array([oid])):
        if sql := triggers.creation(home, capture, member, capture.layout.version):
            session.execute(f"set local lock_timeout = {ASK_MILLISECONDS}; {sql}")
    return True


def _take_turn(session: Session, oid: int) -> None:
    session.execute(f"select pg_advisory_xact_lock({schema.LOCK_CLASS}, '{oid}'::oid::int)")


def _create(
    session: Session, home: Home, tree: Tree, wanted: list[Attribute] | None, types: dict[int, TypeFacts], cause: str
) -> Capture:
    number, size = session.row(f"""
        select greatest((select max(id) + 1 from {home.captures}), (extract(epoch from clock_timestamp()) * 1e6)::int8),
            (select sum(pg_table_size(oid))::int8 from unnest({trees.oid_array(tree.oids)}) oid)""")
    marker = _FIRST_MARKER + secrets.randbelow(2**29 // MARKERS) * MARKERS
    layout = Layout(tree.oids, tree.has_outer_parent, [], max(SMALLEST_CAP, size or 0), marker, cause, [])
    if wanted is not None:
        every = list(tree.root.columns.values())
        storage = columns.storage_types(session, every)
        slots = [storage[column.number] or columns.TEXT for column in dict.fromkeys(wanted + every[:_TYPED_SLOTS])]
        layout = replace(layout, slots=slots + [columns.TEXT] * _TEXT_SLOTS)
        layout = _with_columns(layout, tree, wanted, storage, types) or layout
    capture = Capture(home.schema, number, tree.root.oid, wanted is None, layout)
    arrays = [f"c{slot} {element}[]" for slot, element in enumerate(layout.slots)]
    head = ["xid xid8 not null", 'kind "char" not null', "size integer not null", "is_early boolean"]
    # To give space back, vacuum would lock the writers out. Compressing would take them longer than writing does.
    session.execute(f"""
        create unlogged table {capture.log} ({commas(head + arrays)})
            with (vacuum_truncate = off, toast.vacuum_truncate = off);
        create index on {capture.log} (xid);
        create unlogged sequence {capture.sequence};
        select setval({literal(str(capture.sequence))}, {State.LOGGING:d});
        {function.definition(capture, tree)}""")
    if arrays:
        uncompressed = commas(f"alter c{slot} set storage external" for slot in range(len(arrays)))
        session.execute(f"alter table {capture.log} {uncompressed}")
    function_oid = session.value(f"select {literal(str(capture.function))}::regproc::oid")
    acl = f"select coalesce(proacl, acldefault('f', proowner)) from pg_proc where oid = {function_oid}"
    schema.revoke_from_others(session, f"function {capture.function}", acl)
    schema.make_private(session, capture.log)
    schema.make_private(session, capture.sequence)
    registry.add(session, home, capture)
    return replace(capture, function_oid=function_oid)


def _extend(
    session: Session, home: Home, old: Capture, tree: Tree, wanted: list[Attribute] | None, types: dict[int, TypeFacts]
) -> Capture | None:
    """Have a capture log those columns too. None if its log has no room for them."""
    added = [column for column in wanted or [] if not old.logged(column.number)]
    if not added:
        return old
    layout = _with_columns(old.layout, tree, added, columns.storage_types(session, added), types)
    if not layout:
        return None
    capture = replace(old, layout=layout)
    session.execute(f"""{function.definition(capture, tree)};
        update {home.captures} set layout = {layout.to_sql()} where id = {capture.id}""")
    return capture


def _with_columns(
    layout: Layout, tree: Tree, added: list[Attribute], storage: dict[int, str | None], types: dict[int, TypeFacts]
) -> Layout | None:
    """Give each column a free slot of its own type, or else one of text."""
    logged, version = list(layout.columns), layout.version + 1
    for column in added:
        own, taken = storage[column.number], {other.slot for other in logged}
        free = [
            n for kind in (own, columns.TEXT) for n, slot in enumerate(layout.slots) if slot == kind and n not in taken
        ]
        if not free:
            return None
        shape = columns.shape(tree.root, column, types)
        logged.append(Logged(column.number, shape, free[0], layout.slots[free[0]] != own, version))
    return replace(layout, columns=logged, version=version)
