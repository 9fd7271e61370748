"""The triggers that a capture needs on each table of its tree."""

from __future__ import annotations

from typing import NamedTuple

from airflow_incremental.engine.auto.capture.columns import digest
from airflow_incremental.engine.auto.capture.registry import Capture
from airflow_incremental.engine.auto.capture.trees import Member, Tree

_MODES = {"A": "always", "R": "replica"}


class Wanted(NamedTuple):
    """A trigger as it should be. ``enabled`` is as in ``pg_trigger``."""

    name: str
    events: str
    clauses: str
    enabled: str = "O"

    @property
    def is_barrier(self) -> bool:
        """
        Whether this is the trigger that is made again when the capture gains columns.

        Making it waits out the writers that have logged without them, and needs only the TRIGGER privilege.
        """
        return self.events == "truncate"


def missing(capture: Capture, member: Member, version: int) -> list[Wanted]:
    """The triggers that are absent, disabled, or older than that version of the layout."""
    return [
        wanted
        for wanted in _wanted(capture, member)
        if not (found := member.triggers.get(wanted.name))
        or (found.function, found.enabled) != (capture.function_oid, wanted.enabled)
        or (wanted.is_barrier and found.version < version)
    ]


def creation(capture: Capture, member: Member, version: int) -> str:
    """SQL that makes the missing triggers. Empty if there are none."""
    statements = []
    for name, events, clauses, enabled in missing(capture, member, version):
        statements.append(f"""create or replace trigger {name} after {events} on {member.relation} {clauses}
            execute function {capture.function}({capture.layout.version})""")
        if enabled in _MODES:
            statements.append(f"alter table {member.relation} enable {_MODES[enabled]} trigger {name}")
    return ";".join(statements)


def settled_version(capture: Capture, tree: Tree) -> int:
    """The newest version of the layout that every writer is known to use."""
    barriers = (member.triggers[f"{capture.trigger_stem}_truncate"] for member in tree.members)
    return 0 if capture.is_guard else min(barrier.version for barrier in barriers)


def signature(capture: Capture, tree: Tree) -> dict[str, str]:
    """Texts that change when rows may have come or gone without a trigger firing, by what has happened."""
    members = sorted(tree.members, key=lambda member: member.oid)
    links = [(m.oid, sorted(m.parents.items())) for m in members]
    fired = [
        member.triggers[wanted.name].xmin
        for member in members
        for wanted in _wanted(capture, member)
        if not wanted.is_barrier
    ]
    return {"links": digest(links), "storage": digest([m.storage for m in members]), "triggers": digest(fired)}


def _wanted(capture: Capture, member: Member) -> list[Wanted]:
    stem = capture.trigger_stem
    # Only the owner can have a trigger fire under session_replication_role = replica.
    always = "A" if member.is_owned else "O"
    if capture.is_guard:
        return [Wanted(f"{stem}_guard", "insert or update or delete or truncate", "", always)]
    wanted = [Wanted(f"{stem}_truncate", "truncate", "")]
    if not capture.layout.by_row:
        wanted += [
            Wanted(f"{stem}_insert", "insert", "referencing new table new_rows"),
            Wanted(f"{stem}_update", "update", "referencing old table old_rows new table new_rows"),
            Wanted(f"{stem}_delete", "delete", "referencing old table old_rows"),
        ]
    if not capture.layout.by_row and member.kind == "r" and member.is_partition:
        # It never fires. Its condition leaves the flag, at a small part of the cost.
        condition = f"pg_catalog.set_config('{capture.deletion_flag}', 'on', true) is null"
        wanted.append(Wanted(f"{stem}_move", "delete", f"for each row when ({condition})"))
    # A subscription's worker runs as a replica and fires only row triggers.
    if member.kind == "r" and (capture.layout.by_row or member.is_owned):
        enabled = always if capture.layout.by_row else "R"
        wanted.append(Wanted(f"{stem}_row", "insert or update or delete", "for each row", enabled))
    return wanted
