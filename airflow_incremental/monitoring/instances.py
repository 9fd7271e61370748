"""What Airflow knows of the latest task instances: their state, rendered fields and result."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.renderedtifields import RenderedTaskInstanceFields
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from sqlalchemy import and_, func, select, tuple_
from sqlalchemy.orm import Session

# A DAG's id and a task's.
TaskKey = tuple[str, str]

FAILED_STATES = ("failed", "up_for_retry", "upstream_failed")
_TELLING_STATES = ("success", "running", *FAILED_STATES)
_SAME_RUN = and_(DagRun.dag_id == TaskInstance.dag_id, DagRun.run_id == TaskInstance.run_id)


@dataclass(frozen=True)
class Instance:
    """:param result: its XCom, empty if there is none or a custom backend holds it."""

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
    # This reads every instance that a task ever had, so it is left for those that the first way missed.
    if missed := [task for task in tasks if not found[task]]:
        runs = (
            select(func.max(DagRun.id))
            .join(TaskInstance, _SAME_RUN)
            .where(tuple_(TaskInstance.dag_id, TaskInstance.task_id).in_(missed), TaskInstance.state == "success")
            .group_by(TaskInstance.dag_id, TaskInstance.task_id, TaskInstance.map_index)
        )
        found |= within(session.scalars(runs), missed)
    return found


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
        .where(DagRun.id.in_(runs), TaskInstance.task_id.in_(task_ids), TaskInstance.state.in_(_TELLING_STATES))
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


def _as_mapping(value: Any) -> Mapping[str, Any]:
    # Depending on who wrote it, Airflow stores a value as JSON or as a JSON string of that.
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    return value if isinstance(value, dict) else {}
