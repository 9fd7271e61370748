"""List the tables that Airflow's tasks load, each with those tasks and its run history."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from sqlalchemy import orm

from airflow_incremental.engine.history import reader, verifications
from airflow_incremental.engine.history.reader import STATUSES, Audience, Record, SchemaEvent
from airflow_incremental.engine.history.verifications import Verified
from airflow_incremental.internals import create_session
from airflow_incremental.monitoring import databases, instances, targets
from airflow_incremental.monitoring.dags import dags_with_models, paused_dags
from airflow_incremental.monitoring.health import WORST_FIRST, Table, Writer
from airflow_incremental.monitoring.targets import Load, Target
from airflow_incremental.postgres.names import Relation
from airflow_incremental.postgres.session import Session

RECENT_RUNS = 20


@dataclass(frozen=True)
class TaskFilter:
    """Which tasks to look at. A run, a map index and a part pick among the tables of a task that loads several."""

    dag_id: str | None = None
    task_id: str | None = None
    run_id: str | None = None
    map_index: int | None = None
    part: str | None = None


@dataclass(frozen=True)
class History:
    """One page of a table's runs, and its schema changes. ``has_older`` says that another page follows."""

    runs: list[Record]
    has_older: bool
    schema_events: list[SchemaEvent]


def tables(audience: Audience, wanted: TaskFilter) -> list[Table]:
    """The tables that those tasks load, each once, the worst off first."""
    with create_session() as session:
        found = _writers(session, audience.dag_ids, wanted)

    def question(session: Session, relations: list[Relation]) -> dict[Relation, tuple[list[Record], Verified | None]]:
        runs = reader.latest(session, relations, audience, RECENT_RUNS)
        verified = verifications.latest(session, relations, audience)
        return {relation: (runs[relation], verified[relation]) for relation in relations}

    answers = databases.ask({target for target, _ in found if target}, question)
    now, by_identity = datetime.now(timezone.utc), dict[object, Table]()
    for target, writer in found:
        if target:
            label = answers.relations.get(target, target).label
            identity: object = target.conn_id, label
            runs, verified = answers.values.get(target, ([], None))
            table = Table(label, target, now, runs, answers.problems.get(target), verified=verified)
        else:
            index = writer.instance.map_index if writer.instance else -1
            identity = writer.dag.dag_id, writer.task_id, index
            table = Table(writer.task_id + (f" [{index}]" if index >= 0 else ""), None, now, [], None)
        by_identity.setdefault(identity, table).writers.append(writer)
    return sorted(by_identity.values(), key=lambda table: (WORST_FIRST.index(table.health), table.label))


def history(
    table: Table, audience: Audience, limit: int, statuses: Sequence[str] = STATUSES, before: int | None = None
) -> History:
    """A table's runs in full, newest first. If they cannot be read there are none, and the table has the problem."""

    def question(session: Session, relations: list[Relation]) -> dict[Relation, History]:
        found = reader.latest(session, relations, audience, limit + 1, statuses=statuses, before=before, in_full=True)
        [(relation, runs)] = found.items()
        return {relation: History(runs[:limit], len(runs) > limit, reader.schema_events(session, relation, audience))}

    if table.target and not table.problem:
        answers = databases.ask([table.target], question)
        table.problem = answers.problems.get(table.target)
        if not table.problem:
            return answers.values[table.target]
    return History([], False, [])


def _writers(
    session: orm.Session, visible: Collection[str] | None, wanted: TaskFilter
) -> list[tuple[Target | None, Writer]]:
    """Pair each table with the tasks that load it, among the ``visible`` DAGs. None stands for all DAGs."""
    if wanted.dag_id is not None:
        visible = {wanted.dag_id} if visible is None or wanted.dag_id in visible else set()
    dags = {dag.dag_id: dag for dag in dags_with_models(session, visible)}
    models = {(dag_id, task.task_id): task for dag_id, dag in dags.items() for task in dag.models}
    models = {key: task for key, task in models.items() if wanted.task_id in (None, task.task_id)}

    runs = instances.recent_runs(session, dags)
    recent, guards = instances.of(session, runs, models), instances.failed_guards(session, runs)
    named = instances.of(session, instances.named_run(session, dags, wanted.run_id) if wanted.run_id else [], models)
    unknown = [key for key, task in models.items() if not targets.are_known(task, recent[key] + named[key])]
    earlier = instances.last_successes(session, unknown)
    paused = paused_dags(session)

    found = []
    for key, task in models.items():
        dag_id, successes = key[0], earlier.get(key, [])
        loads = targets.loads(task, recent[key], successes)
        picked = [each for each in named[key] or recent[key] if wanted.map_index in (None, each.map_index)]
        if picked and (wanted.run_id or wanted.map_index is not None):
            loads = _narrowed(loads, targets.loads(task, picked, successes))
        dag, is_paused, failed = dags[dag_id], dag_id in paused, guards.get(dag_id, [])
        found += [
            (target, Writer(dag, task.task_id, instance, named_by, is_paused, failed, part))
            for target, instance, named_by, part in loads
            if wanted.part in (None, part)
        ]
    return found


def _narrowed(recent: list[Load], picked: list[Load]) -> list[Load]:
    """The instances that were asked for say which tables are meant. Recent ones say how those are doing."""
    return [
        load
        for asked in picked
        for load in [each for each in recent if each.target and each.target == asked.target] or [asked]
    ]
