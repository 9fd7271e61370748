"""The DAG params that ask for a rebuild or a backfill."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from airflow.sdk import DAG, Param

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.model.windows import Backfill

_TEXT = {"type": ["string", "integer", "null"]}
_TASK_IDS = {
    "type": ["array", "null"],
    "items": {"type": "string"},
    "description": "Task ids or model names, one per line. Write orders+ to include everything downstream of orders, "
    "and app/orders for one table of a task that copies a schema.",
}
_PARAMS: dict[str, dict[str, Any]] = {
    "full_refresh": {
        "default": False,
        "type": "boolean",
        "title": "Full refresh",
        "description": "Rebuild the tables from scratch: all of them, or only those listed below.",
    },
    "full_refresh_models": {"title": "Rebuild only these", **_TASK_IDS},
    "backfill_start": {
        "title": "Backfill from",
        "description": "Read a window again and replace it. A date or a time, such as 2024-03-01.",
        **_TEXT,
    },
    "backfill_end": {"title": "Backfill up to", "description": "The window ends just before this.", **_TEXT},
    "backfill_models": {"title": "Backfill only these", **_TASK_IDS},
    "allow_empty": {
        "default": False,
        "type": "boolean",
        "title": "Allow empty",
        "description": "Let the rebuild or the backfill leave a table or a window without rows.",
    },
}


def declare(dag: DAG) -> None:
    """Put the params on the DAG's Trigger form, unless its author has."""
    for name, form in _PARAMS.items():
        if name not in dag.params:
            dag.params[name] = Param(**{"default": None, **form}, section="Incremental models")


def asks_to_rebuild(context: Mapping[str, Any], task_id: str, models: Mapping[str, Any]) -> bool:
    """Whether the DAG run asks to rebuild this one of ``models``, the DAG's incremental tasks by id."""
    given = _given(context)
    everything = read_flag("the param full_refresh", given.get("full_refresh") or False)
    selected = _selected("full_refresh_models", given, models)
    return everything if selected is None else task_id in selected


def tables_to_rebuild(context: Mapping[str, Any], task_id: str, models: Mapping[str, Any]) -> list[str]:
    """The names or patterns that the DAG run asks to rebuild, among the tables of a task that copies a schema."""
    if asks_to_rebuild(context, task_id, models):
        return ["*"]
    return _tables_of(task_id, _selected("full_refresh_models", _given(context), models))


def tables_to_backfill(context: Mapping[str, Any], task_id: str, models: Mapping[str, Any]) -> dict[str, Backfill]:
    """Likewise the windows. A table that is not named itself, and has no windows, just runs."""
    whole = window_to_backfill(context, task_id, models)
    found = {"*": replace(whole, is_optional=True)} if whole else {}
    for table in _tables_of(task_id, _selected("backfill_models", _given(context), models)):
        if window := window_to_backfill(context, f"{task_id}/{table}", models):
            found[table] = window
    return found


def window_to_backfill(context: Mapping[str, Any], task_id: str, models: Mapping[str, Any]) -> Backfill | None:
    given = _given(context)
    bounds = [None if given.get(name) == "" else given.get(name) for name in ("backfill_start", "backfill_end")]
    selected = _selected("backfill_models", given, models)
    if bounds == [None, None] and selected is None:
        return None
    if None in bounds:
        raise IncrementalError("a backfill needs both backfill_start and backfill_end.", "Give both.")
    if selected is not None and task_id not in selected:
        return None
    return Backfill.read(bounds, is_optional=not (selected and selected[task_id]))


def allows_empty(context: Mapping[str, Any]) -> bool:
    return read_flag("the param allow_empty", _given(context).get("allow_empty") or False)


def _tables_of(task_id: str, selected: Mapping[str, bool] | None) -> list[str]:
    return [entry.partition("/")[2] for entry in selected or () if entry.startswith(f"{task_id}/")]


def _given(context: Mapping[str, Any]) -> dict[str, Any]:
    conf = context["dag_run"].conf or {}
    _refuse_misspelt(conf, context["dag"])
    return {**context["params"], **conf}


def _selected(param: str, given: Mapping[str, Any], models: Mapping[str, Any]) -> dict[str, bool] | None:
    """
    The task ids that a param picks, each with whether it was named itself and not merely reached by a ``+``.

    None if it is empty. A list of models that have no task picks nothing, which must not be taken for everything.
    """
    listed = given.get(param) or []
    entries = [entry.strip() for line in ([listed] if isinstance(listed, str) else listed) for entry in line.split(",")]
    selected: dict[str, bool] = {}
    for entry in filter(None, entries):
        task = models.get(entry.partition("/")[0])
        if "/" in entry and task and task.operator_class.loads_many_tables:
            selected[entry] = True
            continue
        selector = _Selector(param, entry.removesuffix("+"), models)
        downstream = selector.downstream() if entry.endswith("+") else ()
        selected = {**dict.fromkeys(downstream, False), **selected, **dict.fromkeys(selector.named(), True)}
    return selected if any(entries) else None


def _refuse_misspelt(conf: Mapping[str, Any], dag: DAG) -> None:
    """Refuse a misspelt param. Airflow takes any key, and a rebuild silently skipped is worse than a failure."""
    for key in conf:
        near = get_close_matches(re.sub(r"[\s-]+", "_", key.strip("- ").lower()), _PARAMS, n=1, cutoff=0.87)
        if near and key not in _PARAMS and key not in dag.params:
            raise IncrementalError(
                f"this DAG run's conf has the key {key!r}, which does nothing.",
                f"Did you mean {near[0]!r}? If the key is your own, declare it in the DAG's params.",
            )


class _Selector:
    """The tasks that a name in a param stands for: a task's id, or a model of a project, which may have no task."""

    def __init__(self, param: str, name: str, models: Mapping[str, Any]) -> None:
        self._name = name
        self._models = models
        self._in_projects = {task_id: task for task_id, task in models.items() if hasattr(task, "project")}
        projects = {task.project for task in self._in_projects.values()}
        if own := self._in_projects.get(name):
            # Two groups may build one project for two tenants, and a task id means only its own.
            self._model = own.node.name
            self._projects = {project for project in projects if project.identity == own.project.identity}
        else:
            self._model = name
            self._projects = {project for project in projects if name not in models and project.named(name)}
        if name not in models and not self._projects:
            known = {*models, *(task.node.name for task in self._in_projects.values())}
            raise IncrementalError(
                f"{param} names {name!r}, which is not an incremental task of this DAG.",
                did_you_mean(name, sorted(known)),
            )

    def named(self) -> set[str]:
        return {self._name} if self._name in self._models else self._by_ref(with_descendants=False)

    def downstream(self) -> set[str]:
        found = self.named() | self._by_ref(with_descendants=True)
        tasks = next(iter(self._models.values())).dag.task_dict
        reached, level = set(found), found
        while level:
            level = {following for task_id in level for following in tasks[task_id].downstream_task_ids} - reached
            reached |= level
        # Within a project only ref() counts, since its tasks also wait for tests of models that they do not read.
        return found | reached - {name for name, task in self._in_projects.items() if task.project in self._projects}

    def _by_ref(self, *, with_descendants: bool) -> set[str]:
        nodes = {node for each in self._projects for node in each.named(self._model, with_descendants=with_descendants)}
        return {task_id for task_id, task in self._in_projects.items() if task.node in nodes}
