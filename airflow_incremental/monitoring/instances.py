"""What Airflow knows of the latest task instances: their state, rendered fields and result."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, and_, func, select, true
from sqlalchemy.orm import Session

from airflow_incremental.internals import DagRun, RenderedTaskInstanceFields, TaskInstance, XComModel

# A DAG's id and a task's.
TaskKey = tuple[str, str]

FAILED_STATES = ("failed", "up_for_retry", "upstream_failed")
_SHOWN_STATES = ("success", "running", *FAILED_STATES)
_RUNS_TO_SEARCH_FIRST = 20
_DIFF_FIELDS = {"target", "changes", "added", "removed", "changed"}
_SAME_RUN = and_(DagRun.dag_id == TaskInstance.dag_id, DagRun.run_id == TaskInstance.run_id)


@dataclass(frozen=True)
class Instance:
    """A task instance. ``result`` is its XCom, empty if there is none or a custom backend holds it."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    try_number: int
    state: str
    changed_at: datetime
    rendered: Mapping[str, Any]
    result: Mapping[str, Any]


def recent_runs(session: Session, dag_ids: Collection[str]) -> list[int]:
    """Each DAG's last finished run, and those in progress."""
    running = select(DagRun.id).where(DagRun.dag_id.in_(dag_ids), DagRun.state == "running")
    return [*_last_runs(session, dag_ids, ["success", "failed"]), *session.scalars(running)]


def named_run(session: Session, dag_ids: Collection[str], run_id: str) -> list[int]:
    return list(session.scalars(select(DagRun.id).where(DagRun.dag_id.in_(dag_ids), DagRun.run_id == run_id)))


def last_successes(session: Session, tasks: Collection[TaskKey]) -> dict[TaskKey, list[Instance]]:
    """Each task's latest successes, with one for every index of a mapped task, newest first."""

    def within(runs: Iterable[int], wanted: Collection[TaskKey]) -> dict[TaskKey, list[Instance]]:
        found = of(session, set(runs), wanted)
        return {task: [each for each in found[task] if each.state == "success"] for task in wanted}

    found = within(_last_runs(session, {dag_id for dag_id, _ in tasks}, ["success"]), tasks)
    # Each search reads more instances than the one before, so it is left for the tasks that are still missed.
    for depth in (_RUNS_TO_SEARCH_FIRST, None):
        if missed := [task for task in tasks if not found[task]]:
            found |= within(_runs_with_success(session, missed, depth), missed)
    return found


def failed_guards(session: Session, runs: Collection[int]) -> dict[str, list[Instance]]:
    """Each DAG's failed schema-diff tasks, known by their result: Airflow does not record a task's base classes."""
    failed = (
        select(TaskInstance.dag_id, TaskInstance.task_id)
        .join(DagRun, _SAME_RUN)
        .where(DagRun.id.in_(runs), TaskInstance.state.in_(("failed", "up_for_retry")))
    )
    found = of(session, runs, {(dag_id, task_id) for dag_id, task_id in session.execute(failed)})
    guards: dict[str, list[Instance]] = {}
    for instance in chain.from_iterable(found.values()):
        if instance.state in FAILED_STATES and instance.result.keys() >= _DIFF_FIELDS:
            guards.setdefault(instance.dag_id, []).append(instance)
    return guards


def of(session: Session, runs: Collection[int], tasks: Collection[TaskKey]) -> dict[TaskKey, list[Instance]]:
    """Each task's instances in those runs that have started or were kept from it, newest first."""
    found: dict[TaskKey, list[Instance]] = {task: [] for task in tasks}
    if not runs or not tasks:
        return found
    task_ids = {task_id for _, task_id in tasks}
    xcoms = select(XComModel.dag_id, XComModel.task_id, XComModel.run_id, XComModel.map_index, XComModel.value).where(
        XComModel.dag_run_id.in_(runs), XComModel.task_id.in_(task_ids), XComModel.key == "return_value"
    )
    results = {tuple(key): value for *key, value in session.execute(xcoms)}
    changed_at = func.coalesce(TaskInstance.end_date, TaskInstance.updated_at)
    rows = session.execute(
        select(TaskInstance.dag_id, TaskInstance.task_id, TaskInstance.run_id, TaskInstance.map_index)
        .add_columns(TaskInstance.try_number, TaskInstance.state, changed_at)
        .add_columns(RenderedTaskInstanceFields.rendered_fields)
        .join(DagRun, _SAME_RUN)
        .outerjoin(TaskInstance.rendered_task_instance_fields)
        .where(DagRun.id.in_(runs), TaskInstance.task_id.in_(task_ids), TaskInstance.state.in_(_SHOWN_STATES))
        .order_by(changed_at.desc())
    )
    for dag_id, task_id, run_id, map_index, try_number, state, moment, rendered in rows:
        if (dag_id, task_id) in found:
            key = dag_id, task_id, run_id, map_index
            instance = Instance(*key, try_number, state, moment, rendered or {}, _as_mapping(results.get(key)))
            found[dag_id, task_id].append(instance)
    return found


def _last_runs(session: Session, dag_ids: Collection[str], states: list[str]) -> Iterable[int]:
    return session.scalars(
        select(func.max(DagRun.id)).where(DagRun.dag_id.in_(dag_ids), DagRun.state.in_(states)).group_by(DagRun.dag_id)
    )


def _runs_with_success(session: Session, tasks: Collection[TaskKey], depth: int | None) -> Iterable[int]:
    """The last run in which each task succeeded, among each DAG's latest ``depth`` runs, or among all if None."""
    dag_ids, task_ids = map(set, zip(*tasks, strict=True))
    is_searched: ColumnElement[bool] = true()
    if depth:
        age = func.row_number().over(partition_by=DagRun.dag_id, order_by=DagRun.id.desc()).label("age")
        aged = select(DagRun.id, age).where(DagRun.dag_id.in_(dag_ids)).subquery()
        is_searched = DagRun.id.in_(session.scalars(select(aged.c.id).where(aged.c.age <= depth)).all())
    # A list of pairs would be compared with each instance one by one.
    is_wanted = and_(TaskInstance.dag_id.in_(dag_ids), TaskInstance.task_id.in_(task_ids))
    return session.scalars(
        select(func.max(DagRun.id))
        .join(TaskInstance, _SAME_RUN)
        .where(is_searched, is_wanted, TaskInstance.state == "success")
        .group_by(TaskInstance.dag_id, TaskInstance.task_id, TaskInstance.map_index)
    )


def _as_mapping(value: Any) -> Mapping[str, Any]:
    # Depending on who wrote it, Airflow stores a value as JSON or as a JSON string of that.
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    return value if isinstance(value, dict) else {}
