"""Whether a table can be captured, and whether its capture works. Each answer is a clause that follows "because"."""

from __future__ import annotations

from collections.abc import Collection

from airflow_incremental.engine.auto.capture import columns, triggers
from airflow_incremental.engine.auto.capture.columns import TypeFacts
from airflow_incremental.engine.auto.capture.registry import Capture, State
from airflow_incremental.engine.auto.capture.schema import Home
from airflow_incremental.engine.auto.capture.trees import Attribute, Member, Tree, oid_array
from airflow_incremental.postgres.names import Name, commas, literal
from airflow_incremental.postgres.session import Session

_STOPPED = {
    State.CLEARED: "the log of {} was emptied by a crash or a failover",
    State.FAILED: "a write to {} could not be logged",
    State.FULL: "the log of {} reached its cap",
    State.RETIRED: "the capture of {} was removed",
    State.DAMAGED: "the log of {} was dropped, altered or restored from a dump",
}


def source_obstacle(
    session: Session,
    home: Home,
    tree: Tree,
    needed: Collection[Name],
    types: dict[int, TypeFacts],
    peers: Collection[Tree] = (),
) -> str | None:
    """
    Why no capture of those columns can be complete, until somebody does something about it.

    :param peers: all of the model's sources. Those that lack rights get the same answer, so that it is given once.
    """
    root = tree.root
    if absent := [name.label for name in needed if name not in root.columns]:
        return f"the column {absent[0]} of {tree.label} cannot be logged"
    wanted = [root.columns[name] for name in needed]
    is_shut = bool(root.columns) and not any(column.is_readable for column in root.columns.values())
    if is_shut or not all(column.is_readable for column in wanted):
        return f"{home.role.label} may not read {tree.label} (GRANT SELECT ON {tree.label} TO {home.role.label})"
    if root.hides_rows:
        return f"{tree.label} has row security"
    for column in wanted:
        if (facts := types.get(column.type_oid)) and facts.unchecked:
            return f"{tree.label}.{column.name.label} may hold values that its type refuses ({facts.unchecked})"
    return _obstacle(home, tree, peers or [tree]) or _replica_obstacle(session, home, tree)


def guard_obstacle(session: Session, home: Home, tree: Tree) -> str | None:
    """Why edits of a target cannot be noticed."""
    if tree.has_outer_parent:
        return f"{tree.label} can be edited unnoticed through its parent table"
    return _obstacle(home, tree, [tree]) or _replica_obstacle(session, home, tree)


def unfit_member(tree: Tree) -> Member | None:
    """A table of the tree that cannot have our triggers."""
    return next((member for member in tree.members if member.kind not in "rp" or member.is_temporary), None)


def defect(capture: Capture | None, tree: Tree, types: dict[int, TypeFacts]) -> str | None:
    """Why the table needs a new capture."""
    if capture is None:
        return f"{tree.label} had no working capture"
    if capture.state != State.LOGGING:
        return _STOPPED[capture.state].format(tree.label)
    if capture.is_guard:
        return None
    if (capture.layout.members, capture.layout.by_row) != (tree.oids, tree.has_outer_parent):
        return relinked(tree)
    present = {column.number: column for column in tree.root.columns.values()}
    for logged in capture.layout.columns:
        column = present.get(logged.number)
        if not column or not column.is_readable or columns.shape(tree.root, column, types) != logged.shape:
            return f"a logged column of {tree.label} was dropped or changed"
    return None


def shortfall(capture: Capture, tree: Tree, needed: Collection[Attribute]) -> str | None:
    """What a sound capture lacks in columns or triggers."""
    version = 0
    for column in needed:
        if not (logged := capture.logged(column.number)):
            return f"the column {column.name.label} of {tree.label} was not logged"
        version = max(version, logged.since)
    for member in tree.members:
        if triggers.missing(capture, member, version):
            return f"a trigger on {member.relation.label} was missing or disabled"
    return None


def difference(tree: Tree, before: dict[str, str], now: dict[str, str]) -> str | None:
    """Put in words how two signatures of a table differ."""
    reasons = {
        "links": relinked(tree),
        "storage": f"{tree.label} was truncated or rewritten",
        "triggers": f"a trigger on {tree.label} was disabled or replaced",
    }
    return next((reason for key, reason in reasons.items() if before[key] != now[key]), None)


def relinked(tree: Tree) -> str:
    return f"a partition, child or parent of {tree.label} was added or removed"


def _obstacle(home: Home, tree: Tree, peers: Collection[Tree]) -> str | None:
    if unfit := unfit_member(tree):
        what = "a temporary table" if unfit.is_temporary else "a foreign table" if unfit.kind == "f" else "not a table"
        return f"{unfit.relation.label}{'' if unfit is tree.root else f', a part of {tree.label},'} is {what}"
    if not home.obstacle and not _closed(tree):
        return None
    lacking = [peer for peer in peers if not unfit_member(peer) and (home.obstacle or _closed(peer))]
    reasons = [home.obstacle] if home.obstacle else []
    if closed := dict.fromkeys(label for peer in lacking for label in _closed(peer)):
        grant = f"GRANT TRIGGER ON {commas(closed)} TO {home.role.label}"
        reasons.append(f"{home.role.label} may not create triggers there ({grant})")
    return f"writes to {commas(peer.label for peer in lacking)} are not logged: {', and '.join(reasons)}"


def _closed(tree: Tree) -> list[str]:
    return [member.relation.label for member in tree.members if not member.may_trigger]


def _replica_obstacle(session: Session, home: Home, tree: Tree) -> str | None:
    """Look for signs of writers that run as a replica, whom only an owner's triggers can see."""
    others = {member.oid: member for member in tree.members if not member.is_owned}
    if not others:
        return None
    # Without track_counts, nothing would give away a superuser's writes.
    subscribed, is_allowed = session.row(f"""
        select (select min(srrelid) from pg_subscription_rel where srrelid = any({oid_array(others)})),
            current_setting('session_replication_role') = 'replica'
            or not current_setting('track_counts')::bool
            or exists (select from pg_parameter_acl where parname = 'session_replication_role')
            or exists (
                select from pg_db_role_setting where lower(setconfig::text) like '%session_replication_role=replica%'
                    and setdatabase in (0, (select oid from pg_database where datname = current_database())))""")
    if not subscribed and not is_allowed:
        return None
    member = others[subscribed or min(others)]
    writer = "a subscription writes" if subscribed else "a role that sets session_replication_role may write"
    advice = f"GRANT {member.owner.label} TO {home.role.label}"
    # A member of that owner could become a superuser.
    if session.rows(
        f"select 1 from pg_roles where rolsuper and pg_has_role({literal(member.owner.text)}, oid, 'member')"
    ):
        advice = f"give the table an ordinary owner, and make {home.role.label} a member of that role"
    return f"{writer} to {member.relation.label}, which only its owner's triggers can see ({advice})"
