"""The tasks that load tables, as Airflow's serialized DAGs describe them. No DAG file is run."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from airflow_incremental.internals import DagModel, SerializedDagModel, serialized_tasks

_TARGET_FIELDS = ("conn_id", "target", "schema")
# A serialized task does not name its base classes, but a subclass inherits these template fields.
_MODEL_FIELDS = {*_TARGET_FIELDS, "compiled_sql"}
_COPY_FIELDS = {"conn_id", "source_schema", "compiled_sql"}


@dataclass(frozen=True)
class ModelTask:
    """
    A task that loads a table, with its connection, target and schema as the DAG gives them, templates and all.

    :param copies_schema: it has no target, and finds its tables when it runs.
    """

    task_id: str
    arguments: Mapping[str, Any]
    copies_schema: bool = False


@dataclass(frozen=True)
class Dag:
    """A DAG's incremental tasks, and its timetable serialized as JSON."""

    dag_id: str
    timetable: str
    models: list[ModelTask]


# Reading every serialized DAG for every request would take seconds in a large installation.
_cache: dict[str, tuple[datetime, Dag]] = {}


def dags_with_models(session: Session, dag_ids: Collection[str] | None) -> list[Dag]:
    """The active DAGs that have incremental tasks, among those ids. None stands for all DAGs."""
    stamps = session.execute(
        select(SerializedDagModel.dag_id, func.max(SerializedDagModel.last_updated))
        .join(DagModel, DagModel.dag_id == SerializedDagModel.dag_id)
        .where(~DagModel.is_stale)
        .group_by(SerializedDagModel.dag_id)
    )
    wanted = {dag_id: stamp for dag_id, stamp in stamps if dag_ids is None or dag_id in dag_ids}
    if changed := [dag_id for dag_id, stamp in wanted.items() if dag_id not in _cache or _cache[dag_id][0] != stamp]:
        for stored in SerializedDagModel.get_latest_serialized_dags(dag_ids=changed, session=session):
            assert stored.data
            _cache[stored.dag_id] = wanted[stored.dag_id], _describe(stored.data["dag"])
    return [_cache[dag_id][1] for dag_id in sorted(wanted) if dag_id in _cache and _cache[dag_id][1].models]


def paused_dags(session: Session) -> set[str]:
    return set(session.scalars(select(DagModel.dag_id).where(DagModel.is_paused)))


def _describe(dag: Mapping[str, Any]) -> Dag:
    models = []
    for task, is_mapped in serialized_tasks(dag):
        fields = set(task.get("template_fields", ()))
        if fields >= _MODEL_FIELDS or fields >= _COPY_FIELDS:
            # A mapped task has its arguments only once it runs: what it expands over can replace those of partial().
            arguments = {} if is_mapped else {name: task.get(name) for name in _TARGET_FIELDS}
            models.append(ModelTask(task["task_id"], arguments, copies_schema="target" not in fields))
    return Dag(dag["dag_id"], json.dumps(dag["timetable"], sort_keys=True), models)
