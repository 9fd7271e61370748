"""The state of a model's sources, target and captures, read in as few statements as can be."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from psycopg2 import errorcodes

from airflow_incremental.engine.auto.capture import columns, health, logs, registry, schema, trees, triggers
from airflow_incremental.engine.auto.capture.logs import Instant, Tally
from airflow_incremental.engine.auto.capture.registry import Capture
from airflow_incremental.engine.auto.capture.schema import Home
from airflow_incremental.engine.auto.capture.trees import Attribute, Needs, Tree
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.names import Relation, commas
from airflow_incremental.postgres.session import Session

# What Postgres says when an object that the snapshot shows has been dropped since.
_GONE = (errorcodes.UNDEFINED_TABLE, errorcodes.INVALID_SCHEMA_NAME, errorcodes.INTERNAL_ERROR)


@dataclass
class Watched:
    """
    A source or the target, with its capture or guard.

    :param obstacle: why it cannot have one that works.
    :param fault: why it has none that works, where installing would help.
    :param log: the table in which to find what the model has yet to consume.
    :param tally: set if the capture works.
    """

    tree: Tree
    needed: list[Attribute] = field(default_factory=list)
    capture: Capture | None = None
    obstacle: str | None = None
    fault: str | None = None
    log: Relation | None = None
    tally: Tally | None = None

    @property
    def working(self) -> Capture | None:
        return None if self.obstacle or self.fault else self.capture


@dataclass
class Survey:
    """
    All that a run learns about its captures.

    :param readers: the ids of the model's rows in the table of readers.
    """

    home: Home
    now: Instant
    sources: dict[int, Watched]
    target: Watched | None
    readers: list[str] = field(default_factory=list)

    @property
    def watched(self) -> list[Watched]:
        return [*self.sources.values(), *([self.target] if self.target else [])]


def take(session: Session, target: Relation, needs: Needs, earlier: Instant | None, versions: dict[int, int]) -> Survey:
    """Look at everything. ``versions`` has, by capture, the version that its writers used at the ``earlier`` run."""
    home = schema.find(session)
    snapshot, own = session.row("select pg_current_snapshot()::text, pg_current_xact_id_if_assigned()::text")
    found, of_target = trees.inspect(session, needs, target) if needs else ({}, None)
    if len(found) < len(needs):
        raise IncrementalError("a table that the query reads was dropped.", "Run it again.", retryable=True)
    sources = {
        oid: Watched(tree, [column for column in tree.root.columns.values() if column.name in needs[oid]])
        for oid, tree in found.items()
    }
    survey = Survey(home, Instant(snapshot, own and int(own)), sources, Watched(of_target) if of_target else None)
    try:
        session.later("savepoint survey")
        _examine(session, survey, needs, registry.read(session, home, _oids(survey)) if home.is_ready and needs else [])
        if home.is_ready:
            _count(session, survey, target, earlier, versions)
    except DatabaseError as error:
        if error.code not in _GONE:
            raise
        session.execute("rollback to survey")
        survey.home = replace(home, is_ready=False)
        _examine(session, survey, needs, [])
    session.later("release survey")
    return survey


def _oids(survey: Survey) -> list[int]:
    return [watched.tree.root.oid for watched in survey.watched]


def _examine(session: Session, survey: Survey, needs: Needs, found: list[Capture]) -> None:
    home, captures = survey.home, {(capture.source, capture.is_guard): capture for capture in found}
    for watched in survey.watched:
        watched.capture = captures.get((watched.tree.root.oid, watched is survey.target))
    in_use = [
        column
        for source in survey.sources.values()
        for column in source.tree.root.columns.values()
        if column in source.needed or (source.capture and source.capture.logged(column.number))
    ]
    types = columns.type_facts(session, in_use)
    peers = [source.tree for source in survey.sources.values()]
    for watched in survey.watched:
        tree, capture = watched.tree, watched.capture
        if watched is survey.target:
            watched.obstacle = health.guard_obstacle(session, home, tree)
        else:
            watched.obstacle = health.source_obstacle(session, home, tree, needs[tree.root.oid], types, peers)
        watched.fault = health.defect(capture, tree, types)
        if capture and not watched.fault:
            watched.fault = health.shortfall(capture, tree, watched.needed)


def _count(
    session: Session, survey: Survey, target: Relation, earlier: Instant | None, versions: dict[int, int]
) -> None:
    """Take each working log's tally. The lock that this takes keeps the log from being dropped during the run."""
    unseen = survey.now.since(earlier) if earlier else "false"
    working, tallies = [], []
    for watched in survey.watched:
        if capture := watched.working:
            working.append(watched)
            settled = triggers.settled_version(capture, watched.tree)
            watched.log = capture.log(min(settled, versions.get(capture.id, settled)))
            # A guard's log has one reader, which deletes what it has seen.
            condition, own = ("true", None) if capture.is_guard else (unseen, survey.now.own)
            tallies.append(logs.tally_sql(watched.log, condition, own))
    readers = f"array(select id::text from {survey.home.readers} where {registry.is_reader(target)})"
    survey.readers, *counted = session.row(f"select {commas([readers, *tallies])}")
    for watched, tally in zip(working, counted, strict=True):
        watched.tally = Tally(*tally)
