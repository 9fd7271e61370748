"""Addresses of the page and of Airflow's own views, under whatever base path Airflow has."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode, urlsplit

from airflow_incremental.internals import conf

if TYPE_CHECKING:
    from airflow_incremental.engine.history.reader import Record
    from airflow_incremental.engine.history.verifications import Verified
    from airflow_incremental.monitoring.instances import Instance
    from airflow_incremental.monitoring.writers import Writer

PREFIX = "/incremental"
TASK_TAB = "incremental-table"
ROOT = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
LOGIN = f"{ROOT}/api/v2/auth/login"


def page(path: str = "/", **query: object) -> str:
    return f"{ROOT}{PREFIX}{path}{_query(query)}"


def table(writer: Writer, **query: object) -> str:
    named_by = writer.named_by
    which = {"run_id": named_by.run_id, "map_index": named_by.map_index} if named_by else {}
    return page(_path("dags", writer.dag.dag_id, "tasks", writer.task_id), **which, part=writer.part, **query)


def task(dag_id: str, task_id: str) -> str:
    return ROOT + _path("dags", dag_id, "tasks", task_id)


def task_page(dag_id: str, task_id: str, *, in_airflow: bool, **query: object) -> str:
    """The address of a task's tables, in the task's tab or on their own. ``frame.js`` reads what follows the ``#``."""
    view = _path("dags", dag_id, "tasks", task_id) + _query(query)
    return f"{_task_tab(dag_id, task_id)}#{view}" if in_airflow else page(view)


def rebuild(dag_id: str, task_id: str) -> str:
    """The address of the task's tab, whose script opens Airflow's Trigger dialog. The dialog has no address."""
    return f"{_task_tab(dag_id, task_id)}#rebuild"


def log(source: Record | Instance | Verified) -> str:
    mapped = ("mapped", source.map_index) if source.map_index is not None and source.map_index >= 0 else ()
    path = _path("dags", source.dag_id, "runs", source.run_id, "tasks", source.task_id, *mapped)
    return ROOT + path + _query({"try_number": source.try_number or None})


def _task_tab(dag_id: str, task_id: str) -> str:
    return f"{task(dag_id, task_id)}/plugin/{TASK_TAB}"


def _path(*parts: object) -> str:
    return "".join(f"/{quote(str(part), safe='')}" for part in parts)


def _query(values: dict[str, object]) -> str:
    given = {name: value for name, value in values.items() if value not in (None, "")}
    return f"?{urlencode(given)}" if given else ""
