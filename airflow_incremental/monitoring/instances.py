"""What Airflow knows of the latest task instances: their state, rendered fields and result."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, and_, func, select, true
from sqlalchemy.orm import Session

from airflow_incremental.internals import DagRun, RenderedTaskInstanceFields, TaskInstance, XComModel
from airflow_incremental.operators.load import ERROR_KEY

# A DAG's id and a task's.
TaskKey = tuple[str, str]

FAILED_STATES = ("failed", "up_for_retry", "upstream_failed")
_SHOWN_STATES = ("success", "running", *FAILED_STATES)
_RUNS_TO_SEARCH_FIRST = 20
_DIFF_FIELDS = {"target", "changes", "added", "removed", "changed"}
_SAME_RUN = and_(DagRun.dag_id == TaskInstance.dag_id, DagRun.run_id == TaskInstance.run_id)


@dataclass(frozen=True)
class Instance:
    """
    A task instance. What comes from its XCom is empty if there is none or a custom backend holds it.

    :param result: what it returned.
    :param outcomes: what it returned if it runs tests.
    :param error: the message with which it failed.
    """

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    try_number: int
    state: str
    changed_at: datetime
    rendered: Mapping[str, Any]
    result: Mapping[str, Any]
    outcomes: Sequence[Mapping[str, Any]] = ()
    error: str | None = None

    @property
    def is_backfill(self) -> bool:
        return bool(self.rendered.get("backfill")) or self.result.get("mode") == "backfill"

    @property
    def failed_tests(self) -> list[str]:
        return [each["test"] for each in self.outcomes if each["status"] in ("fail", "error")]


@dataclass(frozen=True)
class Failures:
    """
    The tasks of whatever kind that failed in some DAG runs.

    :param held: the DAG, task and run of each instance that a failure kept from running.
    """

    failed: list[Instance]
    held: set[tuple[str, str, str]]

    def guards(self, dag_id: str) -> list[Instance]:
        """The DAG's schema-diff tasks, known by their result: Airflow does not record a task's base classes."""
        return self._guards.get(dag_id, [])

    def blockers(
        self, downstream: Mapping[str, Mapping[str, Sequence[str]]]
    ) -> dict[tuple[str, str, str], list[Instance]]:
        """For each of ``held``, the failed tasks from which it is reached through others that are held."""
        found = defaultdict(list)
        for (dag_id, task_id, run_id), failed in sorted(
            {(e.dag_id, e.task_id, e.run_id): e for e in self.failed}.items()
        ):
            pending, seen = [task_id], set[str]()
            while pending:
                for after in downstream[dag_id].get(pending.pop(), ()):
                    if after not in seen and (dag_id, after, run_id) in self.held:
                        found[dag_id, after, run_id].append(failed)
                        seen.add(after)
                        pending.append(after)
        return found

    @cached_property
    def _guards(self) -> dict[str, list[Instance]]:
        found = defaultdict(list)
        for instance in self.failed:
            if instance.result.keys() >= _DIFF_FIELDS:
                found[instance.dag_id].append(instance)
        return found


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
            found |= within(_last_runs_in_state(session, missed, "success", depth), missed)
    return found


def last_ended(session: Session, tasks: Collection[TaskKey]) -> dict[TaskKey, list[Instance]]:
    """Each task's last success and last failure in its DAG's latest runs, newest first."""
    if not tasks:
        return {}
    states = ("success", "failed")
    runs = {run for state in states for run in _last_runs_in_state(session, tasks, state, _RUNS_TO_SEARCH_FIRST)}
    found = {}
    for task, own in of(session, runs, tasks).items():
        newest = {each.state: each for each in reversed(own) if each.state in states}
        found[task] = sorted(newest.values(), key=lambda each: each.changed_at, reverse=True)
    return found


def last_held_runs(session: Session, tasks: Collection[TaskKey]) -> list[int]:
    """The last run in which a failure kept each task from running, unless that run asked for a backfill."""
    if not tasks:
        return []
    runs = list(_last_runs_in_state(session, tasks, "upstream_failed", _RUNS_TO_SEARCH_FIRST))
    confs = session.execute(select(DagRun.id, DagRun.conf).where(DagRun.id.in_(runs)))
    return [run for run, conf in confs if _as_mapping(conf).get("backfill_start") in (None, "")]


def failures(session: Session, runs: Collection[int]) -> Failures:
    rows = session.execute(
        select(TaskInstance.dag_id, TaskInstance.task_id, TaskInstance.run_id, TaskInstance.state)
        .join(DagRun, _SAME_RUN)
        .where(DagRun.id.in_(runs), TaskInstance.state.in_(FAILED_STATES))
    ).all()
    held = {(dag_id, task_id, run_id) for dag_id, task_id, run_id, state in rows if state == "upstream_failed"}
    found = of(session, runs, {(dag_id, task_id) for dag_id, task_id, _, state in rows if state != "upstream_failed"})
    return Failures([e for e in chain.from_iterable(found.values()) if e.state in ("failed", "up_for_retry")], held)


def of(session: Session, runs: Collection[int], tasks: Collection[TaskKey]) -> dict[TaskKey, list[Instance]]:
    """Each task's instances in those runs that have started or were kept from it, newest first."""
    found: dict[TaskKey, list[Instance]] = {task: [] for task in tasks}
    if not runs or not tasks:
        return found
    task_ids = {task_id for _, task_id in tasks}
    xcoms = (
        select(XComModel.dag_id, XComModel.task_id, XComModel.run_id, XComModel.map_index, XComModel.key)
        .add_columns(XComModel.value)
        .where(XComModel.dag_run_id.in_(runs), XComModel.task_id.in_(task_ids))
        .where(XComModel.key.in_(("return_value", ERROR_KEY)))
    )
    values = {tuple(key): value for *key, value in session.execute(xcoms)}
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
            result, error = (_decoded(values.get((*key, name))) for name in ("return_value", ERROR_KEY))
            own = _as_mapping(result), _as_outcomes(result), _as_message(error)
            found[dag_id, task_id].append(Instance(*key, try_number, state, moment, rendered or {}, *own))
    return found


def _last_runs(session: Session, dag_ids: Collection[str], states: list[str]) -> Iterable[int]:
    return session.scalars(
        select(func.max(DagRun.id)).where(DagRun.dag_id.in_(dag_ids), DagRun.state.in_(states)).group_by(DagRun.dag_id)
    )


def _last_runs_in_state(session: Session, tasks: Collection[TaskKey], state: str, depth: int | None) -> Iterable[int]:
    """The last run in which each task has the state, among each DAG's latest ``depth`` runs, or among all if None."""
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
        .where(is_searched, is_wanted, TaskInstance.state == state)
        .group_by(TaskInstance.dag_id, TaskInstance.task_id, TaskInstance.map_index)
    )


def _decoded(value: Any) -> Any:
    # Depending on who wrote it, Airflow stores a value as JSON or as a JSON string of that.
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    return value


def _as_mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_outcomes(value: Any) -> list[Mapping[str, Any]]:
    entries = map(_as_mapping, value if isinstance(value, list) else ())
    return [each for each in entries if isinstance(each.get("test"), str) and "status" in each]


def _as_message(value: Any) -> str | None:
    return str(value.get("message")) if _as_mapping(value).get("version") == 1 else None
