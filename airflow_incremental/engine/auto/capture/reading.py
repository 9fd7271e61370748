"""A run's two dealings with the captures: finding what has changed, and recording the position that it reached."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from psycopg2 import errorcodes

from airflow_incremental.engine.auto.capture import (
    building,
    health,
    logs,
    registry,
    replica_writes,
    survey,
    trees,
    triggers,
)
from airflow_incremental.engine.auto.capture.columns import digest
from airflow_incremental.engine.auto.capture.logs import Instant, Pending, SourceLog
from airflow_incremental.engine.auto.capture.registry import Capture
from airflow_incremental.engine.auto.capture.replica_writes import Balance
from airflow_incremental.engine.auto.capture.schema import FORMAT_VERSION, Home
from airflow_incremental.engine.auto.capture.survey import Survey, Watched
from airflow_incremental.engine.auto.capture.trees import Member, Needs, Tree
from airflow_incremental.postgres.names import Relation
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.write_counts import WriteCounts

Position = dict[str, Any]

_NOTES = {
    "t": "{} was truncated",
    "m": "a MERGE may have moved rows between partitions of {}, which Postgres does not show to statement triggers",
}


@dataclass(frozen=True)
class Reading:
    """
    What has happened since a model's last run.

    :param edited: why the target may differ from what that run left, as a clause that follows "because".
    :param needs_install: something is missing or broken that ``install`` has the rights to mend.
    :param balances: those of the sources that the role does not own.
    """

    sources: dict[int, SourceLog]
    edited: str | None
    needs_install: bool
    found: Survey = field(repr=False)
    stored: Position | None = field(repr=False)
    balances: dict[int, Balance] = field(repr=False)


def look(
    session: Session, target: Relation, needs: Needs, stored: Position | None, counts: WriteCounts | None = None
) -> Reading:
    """Compare the logs with the position that the last run stored, and with Postgres's counts. It writes nothing."""
    if stored is not None and stored.get("format") != FORMAT_VERSION:
        stored = {"reader": None, "sources": {}, "target": None}
    earlier = Instant(*stored["instant"]) if stored and stored["sources"] else None
    versions = {source["capture"]: source["version"] for source in stored["sources"].values()} if stored else {}
    found = survey.take(session, target, needs, earlier, versions)
    sources = {oid: _source_log(found, source, stored) for oid, source in found.sources.items()}
    balances = _balances(found, sources, stored, counts or {})
    for oid, balance in balances.items():
        if balance.gap:
            sources[oid] = replace(sources[oid], changes=None, gap=balance.gap, pending=None)
    lacks_schema = not found.home.is_ready and not found.home.obstacle
    needs_install = lacks_schema or any(watched.fault and not watched.obstacle for watched in found.watched)
    return Reading(sources, _edited(found, target, stored) if stored else None, needs_install, found, stored, balances)


def finish(session: Session, target: Relation, reading: Reading) -> Position:
    """Guard the target as it now is, note how far the logs may be pruned, and return the position to store."""
    found, stored = reading.found, reading.stored
    sources = {}
    for oid, source in found.sources.items():
        if source.working and source.tally:
            sources[str(oid)] = _source_position(source.working, source)
            if balance := reading.balances.get(oid):
                sources[str(oid)]["balance"] = balance.to_json()
            if source.tally.last_command is not None:
                early = logs.written_before(found.now.own, source.tally)
                session.later(f"update {source.log} set is_early = true where {early}")
        elif source.capture and health.unfit_member(source.tree):
            # Postgres refuses writes to a foreign partition of a table that has transition tables, so ours must go.
            registry.stop(session, found.home.schema, source.capture.id)
    guard = _guard(session, target, found) if found.sources and found.home.is_ready else None
    is_idle = all(log.changes == 0 for log in reading.sources.values())
    if (
        stored
        and is_idle
        and (stored["sources"], stored["target"], [stored["reader"]]) == (sources, guard, found.readers)
    ):
        return stored
    reader = None
    if found.home.is_ready:
        # A capture that is only partly installed is kept too, for the next run to go on with.
        held = {watched.capture.id for watched in found.sources.values() if watched.capture and not watched.obstacle}
        reader = _register(session, found, target, held | ({guard["capture"]} if guard else set()))
    return {"format": FORMAT_VERSION, "instant": list(found.now), "reader": reader, "sources": sources, "target": guard}


def _source_log(found: Survey, source: Watched, stored: Position | None) -> SourceLog:
    log = SourceLog(source.tree.root.relation, sum(member.rows for member in source.tree.members))
    if source.obstacle or not stored:
        return replace(log, gap=source.obstacle)
    capture, tally = source.working, source.tally
    if not capture or not tally or not source.log:
        return replace(log, gap=_uninstalled(source))
    if gap := _gap(found, source, capture, stored):
        return replace(log, gap=gap)
    if tally.note:
        return replace(log, gap=_NOTES[tally.note].format(source.tree.label))
    # What this transaction logs from here on is for the next run, even if it has yet to get its id.
    condition = found.now.since(Instant(*stored["instant"]))
    before = logs.written_before(found.now.own, tally)
    condition += (
        f" and (pg_visible_in_snapshot(xid, '{found.now.snapshot}') and xid <> '{found.now.own or 0}' or {before})"
    )
    pending = Pending(capture, source.log, {column.name: column for column in source.needed}, condition, tally.size)
    return replace(log, changes=tally.changes, pending=pending)


def _balances(
    found: Survey, logged: dict[int, SourceLog], stored: Position | None, counts: WriteCounts
) -> dict[int, Balance]:
    balances = {}
    for oid, source in found.sources.items():
        if source.working and (count := counts.get(source.working.function_oid)):
            before = stored["sources"].get(str(oid), {}).get("balance") if stored else None
            balances[oid] = replica_writes.balance(source.tree.label, count, logged[oid].changes, before)
    return balances


def _uninstalled(watched: Watched) -> str:
    return f"{watched.fault} (each run tries to install the triggers, and warns if it cannot)"


def _gap(found: Survey, source: Watched, capture: Capture, stored: Position) -> str | None:
    """Why a capture that works now may not hold all that has happened since the stored position."""
    label, before = source.tree.label, stored["sources"].get(str(source.tree.root.oid))
    if not before:
        has_lost_one = any(int(oid) not in found.sources for oid in stored["sources"])
        return f"{label} was replaced" if has_lost_one else f"{label} was not captured at the last run"
    now = _source_position(capture, source)
    if before["links"] != now["links"]:
        return health.relinked(source.tree)
    for column in source.needed:
        if str(column.number) not in before["columns"]:
            return f"the column {column.name.label} of {label} is new to the model"
    if not now["columns"].items() <= before["columns"].items():
        return f"a column of {label} was altered"
    if before["capture"] != capture.id:
        return capture.layout.cause
    if stored["reader"] not in found.readers:
        return f"the log of {label} was not kept for the last run that the history shows"
    return health.difference(source.tree, before, now)


def _source_position(capture: Capture, source: Watched) -> Position:
    # Attaching a table to a parent alters all of its columns, so one is watched even if none is needed.
    watched = source.needed or list(source.tree.root.columns.values())[:1]
    columns = {str(column.number): column.xmin for column in watched}
    version = triggers.settled_version(capture, source.tree)
    return {"capture": capture.id, "version": version, "columns": columns, **triggers.signature(capture, source.tree)}


def _edited(found: Survey, target: Relation, stored: Position) -> str | None:
    watched, before = found.target, stored["target"]
    if not found.sources:
        return f"{target.label} is not guarded against edits"
    if not watched:
        return f"{target.label} is not a table any more"
    if watched.obstacle:
        return watched.obstacle
    if not before:
        return f"{target.label} was not guarded against edits since the last run"
    if before["table"] != watched.tree.root.oid:
        return f"{target.label} was replaced by another table"
    if not watched.working or not watched.tally:
        return watched.fault
    if watched.tally.note == "x":
        return f"{target.label} was written to by a trigger"
    if watched.tally.note:
        return f"{target.label} was written to by something other than its model"
    now = _target_position(watched.working, watched.tree)
    if before["columns"] != now["columns"]:
        return f"the columns of {target.label} were altered"
    if before.get("reactions") != now["reactions"]:
        return f"a trigger or rule on {target.label} was added, changed or dropped"
    if before["capture"] != now["capture"]:
        return watched.working.layout.cause
    if stored["reader"] not in found.readers:
        return f"{target.label} was written by a run that the history does not show"
    return health.difference(watched.tree, before, now)


def _guard(session: Session, target: Relation, found: Survey) -> Position | None:
    """Guard the tables that the run has made. On any other, an edit could have slipped in since the snapshot."""
    home, before, tree = found.home, found.target, trees.inspect(session, [], target)[1]
    if not tree or health.guard_obstacle(session, home, tree):
        return None
    if not before or before.tree.root.oid != tree.root.oid:
        guard, known = None, set()
    elif before.working:
        guard, known = before.working, set(before.tree.oids)
        # What a trigger wrote during this refresh is an edit, which the next run must find.
        is_ours = "xid is not distinct from pg_current_xact_id_if_assigned()"
        session.later(f"delete from {guard.log()} where not (kind = 'x' and {is_ours})")
    else:
        return None
    if new := [member for member in tree.members if member.oid not in known]:
        guard = _extend_guard(session, home, tree, guard, new)
        tree = trees.inspect(session, [], target)[1] or tree
    return None if not guard or health.shortfall(guard, tree, []) else _target_position(guard, tree)


def _extend_guard(session: Session, home: Home, tree: Tree, guard: Capture | None, new: list[Member]) -> Capture | None:
    """Put a guard on new tables. None if Postgres refuses, which the next run's ``install`` meets and reports."""
    with session.attempt(lambda error: not error.retryable):
        guard = guard or building.create(session, home, tree, None, {}, f"{tree.label} was made anew")
        session.execute(";".join(triggers.creation(guard, member, 0) for member in new))
        return guard
    return None


def _target_position(guard: Capture, tree: Tree) -> Position:
    columns = digest([(column.number, column.name.text, column.type_oid) for column in tree.root.columns.values()])
    reactions = digest(sorted((member.oid, member.reactions) for member in tree.members if member.reactions))
    position = {"table": tree.root.oid, "capture": guard.id, "columns": columns, "reactions": reactions}
    return position | triggers.signature(guard, tree)


def _register(session: Session, found: Survey, target: Relation, captures: set[int]) -> str:
    """Replace the model's rows among the readers."""
    if found.readers:
        # A row that another session has removed since the snapshot cannot be deleted. The next run takes the rest.
        with session.attempt(lambda error: error.code == errorcodes.SERIALIZATION_FAILURE):
            session.execute(f"delete from {found.home.readers} where {registry.is_reader(target)}")
    return registry.add_reader(session, found.home, target, captures, found.now.xmin)
