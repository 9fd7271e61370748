"""How a project's tasks pass on what they did: by XCom in a DAG run, and in memory on the command line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

from airflow_incremental.errors import IncrementalError, shortened
from airflow_incremental.hooks import secrets
from airflow_incremental.operators import params
from airflow_incremental.operators.incremental import models_of
from airflow_incremental.project.invocation import notes
from airflow_incremental.project.invocation.report import FORMAT, REPORT, Report
from airflow_incremental.project.invocation.results import TaskEnd

XCOM_KEY = "run_report"
START, END = "on_run_start", "on_run_end"

# The context's entry for the command line's reports.
_IN_MEMORY = "reports in memory"


class Reports(Protocol):
    def write(self, task_id: str, report: Mapping[str, Any]) -> None: ...

    def read(self, task_id: str) -> Mapping[str, Any]: ...

    def states(self) -> Mapping[str, str]: ...


class _XComs:
    def __init__(self, ti: Any) -> None:
        self._ti = ti

    def write(self, task_id: str, report: Mapping[str, Any]) -> None:
        self._ti.xcom_push(key=XCOM_KEY, value=report)

    def read(self, task_id: str) -> Mapping[str, Any]:
        found = self._ti.xcom_pull(task_ids=task_id, key=XCOM_KEY, map_indexes=self._map_index) or {}
        return found if found.get("format") == FORMAT else {}

    def states(self) -> Mapping[str, str]:
        found = self._ti.get_task_states(dag_id=self._ti.dag_id, run_ids=[self._ti.run_id]).get(self._ti.run_id, {})
        return {key.removesuffix(f"_{self._map_index}"): state for key, state in found.items()}

    @property
    def _map_index(self) -> int:
        """It has one within a mapped task group."""
        return -1 if self._ti.map_index is None else int(self._ti.map_index)


@dataclass
class InMemory:
    """The reports of a command's tasks. ``full_refresh`` is the command's option, which is no param of a DAG run."""

    full_refresh: bool = False
    _reports: dict[str, Mapping[str, Any]] = field(default_factory=dict)

    def put_into(self, context: Any) -> Any:
        return {**context, _IN_MEMORY: self}

    def write(self, task_id: str, report: Mapping[str, Any]) -> None:
        self._reports[task_id] = report

    def read(self, task_id: str) -> Mapping[str, Any]:
        return self._reports.get(task_id, {})

    def states(self) -> Mapping[str, str]:
        return dict.fromkeys(self._reports, "success")


@contextmanager
def reporting(task: Any, context: Any) -> Iterator[tuple[Any, Report]]:
    """Give the task a report, and a context that holds it. It is passed on only if a project's hook may read it."""
    reports, start = _reports(context), task.task_group.child_id(START)

    @cache
    def first_notes() -> str:
        is_there = start != task.task_id and start in task.task_group.children
        return str(reports.read(start).get("notes", "")) if is_there else ""

    @cache
    def ends() -> list[TaskEnd]:
        # A task that was cleared and then held back still has the XCom of its earlier try.
        states, found = reports.states(), []
        for each in task.task_group.children.values():
            if nodes := getattr(each, "reported_nodes", ()):
                state = states.get(each.task_id, "")
                has_run = state in ("success", "failed")
                found.append(TaskEnd(each.task_id, nodes, state, reports.read(each.task_id) if has_run else {}))
        return found

    def earlier_notes() -> dict[str, Any]:
        return notes.merge(first_notes(), [end.report.get("notes", "") for end in ends()] if is_last else [])

    is_last = task.task_id == task.task_group.child_id(END)
    report = Report(task.reported_nodes, earlier_notes, ends)
    try:
        yield {**context, REPORT: report}, report
    except Exception as error:
        message = (
            error.message(with_sample=False)
            if isinstance(error, IncrementalError)
            else f"{type(error).__name__}: {error}"
        )
        report.error = shortened(secrets.hidden(message))
        raise
    finally:
        if not is_last and (report.has_notes or task.project.reads_results):
            reports.write(task.task_id, report.to_json(secrets.hidden))


def is_full_refresh(task: Any, context: Any) -> bool:
    """Whether the whole run is asked to rebuild."""
    is_asked = _IN_MEMORY in context and context[_IN_MEMORY].full_refresh
    return is_asked or params.asks_to_rebuild(context, task.task_id, models_of(task.dag))


def _reports(context: Any) -> Reports:
    return context.get(_IN_MEMORY) or _XComs(context["ti"])
