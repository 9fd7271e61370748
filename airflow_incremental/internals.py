"""
What the provider needs of Airflow that is outside its public interface. tests/test_internals.py pins it.

Each name is imported when it is first asked for: most are the server's, and workers and the plugin load this module.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timezone
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from airflow.api_fastapi.app import get_auth_manager
    from airflow.api_fastapi.auth.managers.models.resource_details import (
        AccessView,
        ConnectionDetails,
        DagAccessEntity,
        DagDetails,
    )
    from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
    from airflow.cli.simple_table import AirflowConsole
    from airflow.configuration import conf
    from airflow.dag_processing.bundles.manager import DagBundlesManager
    from airflow.dag_processing.dagbag import BundleDagBag
    from airflow.models import Connection, DagModel, DagRun, RenderedTaskInstanceFields, TaskInstance
    from airflow.models.errors import ParseImportError
    from airflow.models.serialized_dag import SerializedDagModel
    from airflow.models.xcom import XComModel
    from airflow.sdk import DAG
    from airflow.sdk.execution_time.context import InletEventsAccessor
    from airflow.sdk.log import redact  # type: ignore[attr-defined]
    from airflow.sdk.observability.stats import Stats, normalize_name_for_stats
    from airflow.serialization.decoders import decode_timetable
    from airflow.utils.cli import suppress_logs_and_warning
    from airflow.utils.session import create_session

_NAMES = {
    "api_fastapi.app": ["get_auth_manager"],
    "api_fastapi.auth.managers.models.resource_details": [
        "AccessView",
        "ConnectionDetails",
        "DagAccessEntity",
        "DagDetails",
    ],
    "api_fastapi.core_api.security": ["GetUserDep", "requires_access_dag"],
    "cli.simple_table": ["AirflowConsole"],
    "configuration": ["conf"],
    "dag_processing.bundles.manager": ["DagBundlesManager"],
    "dag_processing.dagbag": ["BundleDagBag"],
    "models": ["Connection", "DagModel", "DagRun", "RenderedTaskInstanceFields", "TaskInstance"],
    "models.errors": ["ParseImportError"],
    "models.serialized_dag": ["SerializedDagModel"],
    "models.xcom": ["XComModel"],
    "sdk.execution_time.context": ["InletEventsAccessor"],
    "sdk.log": ["redact"],
    "sdk.observability.stats": ["Stats", "normalize_name_for_stats"],
    "serialization.decoders": ["decode_timetable"],
    "utils.cli": ["suppress_logs_and_warning"],
    "utils.session": ["create_session"],
}

# Outside a task, only a server's process looks for connections and variables in Airflow's own database.
SERVER_ENVIRONMENT = {"_AIRFLOW_PROCESS_CONTEXT": "server"}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return resolve_name(f"airflow.{module}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def is_unresolved(value: Any) -> bool:
    """Whether it is another task's output or an argument of a mapped task group. They share no public class."""
    return hasattr(value, "iter_references")


def map_length(task: Any, on_xcom: Callable[[], NoReturn]) -> int | None:
    """How many instances a task has if it or its group is mapped, else None."""
    group = task.get_closest_mapped_task_group()
    if not (expanded := task.expand_input if task.is_mapped else group and group._expand_input):
        return None
    if any(expanded.iter_references()):
        on_xcom()
    return math.prod(map(len, expanded.value.values())) if isinstance(expanded.value, Mapping) else len(expanded.value)


def serialized_tasks(dag: Mapping[str, Any]) -> Iterator[tuple[Mapping[str, Any], bool]]:
    """The fields of each task of a serialized DAG, and whether it is mapped."""
    return ((task["__var"], task["__var"].get("_is_mapped", False)) for task in dag["tasks"])


def on_new_dependency(task: Any, side: str, callback: Callable[[], None]) -> None:
    """Call back whenever a task gains an ``upstream`` or a ``downstream`` task. Airflow has no event for that."""
    ids = getattr(task, f"{side}_task_ids")
    watched = _WatchedSet(ids)
    watched.callbacks = (*getattr(ids, "callbacks", ()), callback)
    setattr(task, f"{side}_task_ids", watched)


class _WatchedSet(set[str]):
    callbacks: tuple[Callable[[], None], ...] = ()

    def add(self, task_id: str) -> None:
        super().add(task_id)
        for callback in self.callbacks:
            callback()

    def __reduce__(self) -> tuple[type[set[str]], tuple[list[str]]]:
        # Copies are made once the DAG is complete, and need no watching.
        return set, (list(self),)


def manual_run(dag: DAG, logical_date: datetime | None, run_conf: dict[str, Any]) -> Any:
    """A DAG run as the server would describe it to a task if it were triggered by hand. It is not stored."""
    import pendulum
    from airflow.sdk.api.datamodels import _generated as api
    from airflow.serialization.encoders import coerce_to_core_timetable

    now = datetime.now(timezone.utc)
    timetable: Any = coerce_to_core_timetable(dag.timetable)
    interval = timetable.infer_manual_data_interval(run_after=pendulum.instance(logical_date or now))
    return api.DagRun(
        dag_id=dag.dag_id,
        run_id=f"manual__{now.isoformat()}",
        logical_date=logical_date or now,
        data_interval_start=interval.start,
        data_interval_end=interval.end,
        run_after=now,
        start_date=now,
        end_date=None,
        run_type=api.DagRunType.MANUAL,
        state=api.DagRunState.RUNNING,
        conf=run_conf,
        consumed_asset_events=[],
        partition_key=None,
    )


def render_task(task: Any, dag_run: Any, map_index: int, on_xcom: Callable[[], NoReturn]) -> tuple[Any, Any]:
    """Render a copy of a task with no server to talk to, and return it with its context."""
    from airflow.sdk.api.datamodels._generated import TIRunContext
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    class OfflineInstance(RuntimeTaskInstance):
        def xcom_pull(self, *args: Any, **kwargs: Any) -> NoReturn:
            on_xcom()

    instance = OfflineInstance.model_construct(
        id=None,
        dag_id=dag_run.dag_id,
        run_id=dag_run.run_id,
        task_id=task.task_id,
        map_index=map_index,
        try_number=1,
        start_date=dag_run.start_date,
        task=task.prepare_for_execution(),
        _ti_context_from_server=TIRunContext(dag_run=dag_run, max_tries=0),
    )
    context = instance.get_template_context()
    instance.render_templates(context)
    return instance.task, context
