"""The tasks that load and test tables, as Airflow's serialized DAGs describe them. No DAG file is run."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import exists, func, or_, select
from sqlalchemy.orm import Session

from airflow_incremental.internals import DagModel, ParseImportError, SerializedDagModel, conf, serialized_tasks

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
class TestTask:
    """A task that runs a project's tests, and the tables that they are about."""

    task_id: str
    arguments: Mapping[str, Any]
    tables: Sequence[str]


@dataclass(frozen=True)
class Dag:
    """
    A DAG's incremental tasks, and its timetable serialized as JSON.

    :param downstream: the tasks that come right after each task, of whatever kind.
    :param awaited_assets: the names of those that it is scheduled on.
    :param is_broken: its file cannot be imported, so this is the DAG as it was before.
    """

    dag_id: str
    timetable: str
    models: list[ModelTask]
    tests: Sequence[TestTask] = ()
    downstream: Mapping[str, Sequence[str]] = field(default_factory=dict)
    awaited_assets: Sequence[str] = ()
    team: str | None = None
    is_broken: bool = False

    def model(self, task_id: str) -> ModelTask | None:
        return self._models.get(task_id)

    def test(self, task_id: str) -> TestTask | None:
        return next((task for task in self.tests if task.task_id == task_id), None)

    @cached_property
    def _models(self) -> dict[str, ModelTask]:
        return {task.task_id: task for task in self.models}


# Reading every serialized DAG for every request would take seconds in a large installation.
_cache: dict[str, tuple[datetime, Dag]] = {}


def known_dags(session: Session, dag_ids: Collection[str] | None) -> list[Dag]:
    """The DAGs that load or test tables, among those ids, unless they were removed. None stands for all DAGs."""
    # Airflow calls a DAG stale both when its file is gone and when that cannot be imported.
    has_import_error = exists().where(
        ParseImportError.bundle_name == DagModel.bundle_name, ParseImportError.filename == DagModel.relative_fileloc
    )
    stamps = session.execute(
        select(DagModel.dag_id, DagModel.is_stale, func.max(SerializedDagModel.last_updated))
        .join(SerializedDagModel, DagModel.dag_id == SerializedDagModel.dag_id)
        .where(or_(~DagModel.is_stale, has_import_error))
        .group_by(DagModel.dag_id, DagModel.is_stale)
    ).all()
    wanted = {dag_id: stamp for dag_id, _, stamp in stamps if dag_ids is None or dag_id in dag_ids}
    broken = {dag_id for dag_id, is_stale, _ in stamps if is_stale}
    if changed := [dag_id for dag_id, stamp in wanted.items() if dag_id not in _cache or _cache[dag_id][0] != stamp]:
        for stored in SerializedDagModel.get_latest_serialized_dags(dag_ids=changed, session=session):
            assert stored.data
            _cache[stored.dag_id] = wanted[stored.dag_id], _describe(stored.data["dag"])
    described = [_cache[dag_id][1] for dag_id in sorted(wanted) if dag_id in _cache]
    ours = [dag for dag in described if dag.models or dag.tests]
    teams = {}
    if conf.getboolean("core", "multi_team"):
        teams = DagModel.get_dag_id_to_team_name_mapping([dag.dag_id for dag in ours], session=session)
    return [replace(dag, team=teams.get(dag.dag_id), is_broken=dag.dag_id in broken) for dag in ours]


def paused_dags(session: Session) -> set[str]:
    return set(session.scalars(select(DagModel.dag_id).where(DagModel.is_paused)))


def _describe(dag: Mapping[str, Any]) -> Dag:
    models, tests, downstream = [], [], {}
    for task, is_mapped in serialized_tasks(dag):
        task_id, fields = task["task_id"], set(task.get("template_fields", ()))
        downstream[task_id] = task.get("downstream_task_ids", ())
        # A mapped task has its arguments only once it runs: what it expands over can replace those of partial().
        arguments = {} if is_mapped else {name: task.get(name) for name in (*_TARGET_FIELDS, "source_conn_id")}
        if fields >= _MODEL_FIELDS or fields >= _COPY_FIELDS:
            models.append(ModelTask(task_id, arguments, copies_schema="target" not in fields))
        elif "tested_tables" in fields:
            # Airflow turns a very long field into text.
            tables = task.get("tested_tables")
            tests.append(TestTask(task_id, arguments, tables if isinstance(tables, list) else ()))
    timetable = json.dumps(dag["timetable"], sort_keys=True)
    return Dag(dag["dag_id"], timetable, models, tests, downstream, list(_asset_names(dag["timetable"])))


def _asset_names(part: object) -> Iterator[str]:
    """The assets in a serialized timetable, however they are combined."""
    if isinstance(part, dict):
        if part.get("__type") in ("asset", "asset_ref") and "name" in part:
            yield part["name"]
        part = list(part.values())
    if isinstance(part, list):
        for each in part:
            yield from _asset_names(each)
