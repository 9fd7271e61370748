"""The tasks that load each table, with all that Airflow's metadata says about them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from airflow_incremental.monitoring import instances, targets, verdicts
from airflow_incremental.monitoring.dags import Dag, ModelTask, known_dags, paused_dags
from airflow_incremental.monitoring.instances import Instance, TaskKey
from airflow_incremental.monitoring.targets import Load, Target


@dataclass(frozen=True)
class TaskFilter:
    """Which tasks to look at. A run, a map index and a part pick among the tables of a task that loads several."""

    dag_id: str | None = None
    task_id: str | None = None
    run_id: str | None = None
    map_index: int | None = None
    part: str | None = None


@dataclass(frozen=True)
class Writer:
    """
    A task that loads a table. See ``Load`` for its instances and its part.

    :param guards: its DAG's schema-diff tasks that have failed of late.
    :param blockers: the failed tasks that kept its instance, or else an earlier one, from running.
    :param earlier: its last instance in each final state, if its DAG's recent runs skipped it or were backfills.
    :param tests: the last instance that has ended of each task that tests the table, in any DAG.
    :param is_wanted: it was asked for, and is not only here because it loads the same table as one that was.
    """

    dag: Dag
    task_id: str
    instance: Instance | None
    named_by: Instance | None
    is_paused: bool
    guards: list[Instance]
    part: str | None = None
    blockers: Sequence[Instance] = ()
    earlier: Sequence[Instance] = ()
    tests: Sequence[Instance] = ()
    is_wanted: bool = True

    @property
    def only_backfills(self) -> bool:
        """Whether the task has a ``backfill`` argument, and so refuses a full refresh."""
        return bool(self.instance and self.instance.rendered.get("backfill"))

    @property
    def ended(self) -> list[Instance]:
        return [each for each in (self.instance, *self.earlier) if each and each.state != "running"]


Found = list[tuple[Target | None, Writer]]


def find(session: Session, visible: Collection[str] | None, wanted: TaskFilter) -> Found:
    """
    Pair the wanted tasks' tables with all the tasks that load them, so that a table has one state wherever it is shown.

    :param visible: the DAGs to look at, or None for all.
    """
    dags = {dag.dag_id: dag for dag in known_dags(session, visible)}
    models = {(dag_id, task.task_id): task for dag_id, dag in dags.items() for task in dag.models}
    own = {
        key: task
        for key, task in models.items()
        if wanted.dag_id in (None, key[0]) and wanted.task_id in (None, key[1])
    }
    found = _writers(session, dags, own, wanted)
    names = {target.short_key for target, _ in found if target}
    others = {key: task for key, task in models.items() if key not in own and targets.may_load(task, names)}
    found += [
        (target, replace(writer, is_wanted=False))
        for target, writer in _writers(session, dags, others, TaskFilter())
        if target and target.short_key in names
    ]
    tests = verdicts.latest(session, dags.values(), {table for _, table in names})
    return [
        (target, replace(writer, tests=tests[target.key]) if target and target.key in tests else writer)
        for target, writer in found
    ]


def _writers(
    session: Session, dags: Mapping[str, Dag], models: Mapping[TaskKey, ModelTask], wanted: TaskFilter
) -> Found:
    if not models:
        return []
    dag_ids = {dag_id for dag_id, _ in models}
    runs = instances.recent_runs(session, dag_ids)
    recent, failures = instances.of(session, runs, models), instances.failures(session, runs)
    named = instances.of(session, instances.named_run(session, dag_ids, wanted.run_id) if wanted.run_id else [], models)
    unknown = [key for key, task in models.items() if not targets.are_known(task, recent[key] + named[key])]
    succeeded = instances.last_successes(session, unknown)
    # What a mapped task expands over changes from run to run, so its earlier instances say little.
    idle = [key for key, task in models.items() if task.arguments and all(each.is_backfill for each in recent[key])]
    ended, paused = instances.last_ended(session, idle), paused_dags(session)
    # A backfill does not make up for a load that was held back, whereas a skip says that none is needed.
    backfilled = [key for key in idle if recent[key]]
    held_runs = instances.last_held_runs(session, backfilled)
    for key, own in instances.of(session, held_runs, backfilled).items():
        ended[key] += [each for each in own if each.state == "upstream_failed"][:1]
    downstream = {dag_id: dags[dag_id].downstream for dag_id in dag_ids}
    blockers = (instances.failures(session, [*runs, *held_runs]) if held_runs else failures).blockers(downstream)

    found = []
    for key, task in models.items():
        dag, successes = dags[key[0]], succeeded.get(key, [])
        loads = targets.loads(task, recent[key], successes)
        picked = [each for each in named[key] or recent[key] if wanted.map_index in (None, each.map_index)]
        if picked and (wanted.run_id or wanted.map_index is not None):
            loads = _narrowed(loads, targets.loads(task, picked, successes))
        before = targets.loads(task, ended[key], successes) if ended.get(key) else []
        is_paused, guards = dag.dag_id in paused, failures.guards(dag.dag_id)
        for target, instance, named_by, part in loads:
            if wanted.part in (None, part):
                earlier = [each.instance for each in before if each.instance and each.target == target]
                held = next((each for each in (instance, *earlier) if each and each.state == "upstream_failed"), None)
                held_by = blockers.get((*key, held.run_id), ()) if held else ()
                writer = Writer(dag, task.task_id, instance, named_by, is_paused, guards, part, held_by, earlier)
                found.append((target and replace(target, team=dag.team), writer))
    return found


def _narrowed(recent: list[Load], picked: list[Load]) -> list[Load]:
    """The instances that were asked for say which tables are meant. Recent ones say how those are doing."""
    return [
        load
        for asked in picked
        for load in [each for each in recent if each.target and each.target == asked.target] or [asked]
    ]
