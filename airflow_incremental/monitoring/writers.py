"""Pairing tables with the tasks that load them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy.orm import Session

from airflow_incremental.monitoring import instances, places, tasks
from airflow_incremental.monitoring.instances import Instance
from airflow_incremental.monitoring.places import Load, Place
from airflow_incremental.monitoring.tasks import Dag


@dataclass(frozen=True)
class Scope:
    """Which tasks to look at. A run and a map index pick among the tables of a task that loads several."""

    dag_id: str | None = None
    task_id: str | None = None
    run_id: str | None = None
    map_index: int | None = None


@dataclass(frozen=True)
class Writer:
    """
    A task that loads a table. See ``Load`` for its instances.

    :param guards: its DAG's schema-diff tasks that have failed of late.
    """

    dag: Dag
    task_id: str
    instance: Instance | None
    named_by: Instance | None
    is_paused: bool
    guards: list[Instance]

    @property
    def only_backfills(self) -> bool:
        """Such a task refuses a full refresh."""
        return bool(self.instance and self.instance.rendered.get("backfill"))


def find(session: Session, visible: Collection[str] | None, scope: Scope) -> list[tuple[Place | None, Writer]]:
    """:param visible: the DAGs that may be looked at, None for all."""
    if scope.dag_id is not None:
        visible = {scope.dag_id} if visible is None or scope.dag_id in visible else set()
    dags = {dag.dag_id: dag for dag in tasks.dags_with_models(session, visible)}
    models = {(dag_id, task.task_id): task for dag_id, dag in dags.items() for task in dag.models}
    models = {key: task for key, task in models.items() if scope.task_id in (None, task.task_id)}

    runs = instances.recent_runs(session, dags)
    recent, guards = instances.of(session, runs, models), instances.failed_guards(session, runs)
    named = instances.of(session, instances.named_run(session, dags, scope.run_id) if scope.run_id else [], models)
    unsettled = [key for key, task in models.items() if not places.are_settled(task, recent[key] + named[key])]
    earlier = instances.last_successes(session, unsettled)
    paused = tasks.paused(session)

    found = []
    for key, task in models.items():
        dag_id, successes = key[0], earlier.get(key, [])
        loads = places.loads(task, recent[key], successes)
        picked = [each for each in named[key] or recent[key] if scope.map_index in (None, each.map_index)]
        if picked and (scope.run_id or scope.map_index is not None):
            loads = _narrowed(loads, places.loads(task, picked, successes))
        found += [
            (place, Writer(dags[dag_id], task.task_id, instance, named_by, dag_id in paused, guards.get(dag_id, [])))
            for place, instance, named_by in loads
        ]
    return found


def _narrowed(recent: list[Load], picked: list[Load]) -> list[Load]:
    """The instances that were asked for say which tables are meant. Recent ones say how those are doing."""
    return [
        load
        for wanted in picked
        for load in [each for each in recent if each.place and each.place == wanted.place] or [wanted]
    ]
