"""Making a capture's log, sequence and functions, and giving it more columns. Nothing here locks the source."""

from __future__ import annotations

import secrets
from dataclasses import replace

from airflow_incremental.engine.auto.capture import columns, function, registry, schema
from airflow_incremental.engine.auto.capture.columns import Logged, TypeFacts
from airflow_incremental.engine.auto.capture.registry import MARKERS, Capture, Layout, State
from airflow_incremental.engine.auto.capture.schema import Home
from airflow_incremental.engine.auto.capture.trees import Attribute, Tree, oid_array
from airflow_incremental.postgres.names import commas, literal
from airflow_incremental.postgres.session import Session

# A log stops at this many bytes, or at its source's size if that is more. By then a full run is the cheaper way.
SMALLEST_CAP = 256 * 2**20
# Far above the oids that Postgres hands out in most clusters' lives.
_FIRST_MARKER = 3 * 2**30
_HEAD = ("xid xid8 not null", 'kind "char" not null', "size integer not null", "is_early boolean")


def create(
    session: Session, home: Home, tree: Tree, wanted: list[Attribute] | None, types: dict[int, TypeFacts], cause: str
) -> Capture:
    """Make a capture of the ``wanted`` columns, or with None a guard. It has no triggers yet."""
    number, size = session.row(f"""
        select greatest((select max(id) + 1 from {home.captures}), (extract(epoch from clock_timestamp()) * 1e6)::int8),
            (select sum(pg_table_size(oid))::int8 from unnest({oid_array(tree.oids)}) oid)""")
    layout = Layout(
        members=tree.oids,
        by_row=tree.has_outer_parent,
        cap=max(SMALLEST_CAP, size or 0),
        marker=_FIRST_MARKER + secrets.randbelow(2**29 // MARKERS) * MARKERS,
        cause=cause,
        columns=_logged(session, tree, wanted, types, 0) if wanted else [],
        version=0,
        role=home.role_oid,
    )
    capture = Capture(home.schema, number, tree.root.oid, wanted is None, layout)
    session.later(f"create unlogged sequence {capture.sequence}")
    session.later(f"select setval({literal(str(capture.sequence))}, {State.LOGGING:d})")
    _define(session, home, capture, tree)
    schema.make_private(session, capture.sequence)
    for name in [capture.function] if capture.is_guard else [capture.function, capture.check]:
        acl = (
            f"select coalesce(proacl, acldefault('f', proowner)) from pg_proc where oid = {literal(str(name))}::regproc"
        )
        schema.revoke_from_others(session, f"function {name}", acl)
    return replace(capture, function_oid=session.value(f"select {literal(str(capture.function))}::regproc::oid"))


def extend(
    session: Session, home: Home, old: Capture, tree: Tree, added: list[Attribute], types: dict[int, TypeFacts]
) -> Capture:
    """Have a capture log those columns too. Writers that are under way may go on without them."""
    version = old.layout.version + 1
    logged = old.layout.columns + _logged(session, tree, added, types, version)
    capture = replace(old, layout=replace(old.layout, columns=logged, version=version))
    _define(session, home, capture, tree)
    return capture


def _logged(
    session: Session, tree: Tree, added: list[Attribute], types: dict[int, TypeFacts], version: int
) -> list[Logged]:
    storage = columns.storage_types(session, added)
    return [Logged(c.number, columns.shape(tree.root, c, types), storage[c.number], version) for c in added]


def _define(session: Session, home: Home, capture: Capture, tree: Tree) -> None:
    """Make the log table and the function for the newest version of the layout."""
    log, version = capture.newest_log, capture.layout.version
    added = [column for column in capture.layout.columns if column.since == version]
    arrays = [f"c{column.number} {column.storage or 'pg_catalog.text'}[]" for column in added]
    body = f"({commas(arrays)}) inherits ({capture.log(version - 1)})" if version else f"({commas([*_HEAD, *arrays])})"
    # To give space back, vacuum would lock the writers out.
    session.later(f"create unlogged table {log} {body} with (vacuum_truncate = off, toast.vacuum_truncate = off)")
    if added:
        # Compressing would take a writer longer than writing does.
        session.later(f"alter table {log} {commas(f'alter c{column.number} set storage external' for column in added)}")
    session.execute(f"create index on {log} (xid); {function.definition(capture, tree)}")
    schema.make_private(session, log)
    registry.save(session, home, capture)
