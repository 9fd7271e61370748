"""The DAG params that ask for a rebuild or a backfill."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from airflow.sdk import DAG, Param

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.model.windows import Backfill
from airflow_incremental.operators import selectors

_SECTION = "Incremental models"
# With several types under "type", the form would show a box of six lines in place of one line.
_BOUND = {"anyOf": [{"type": "string"}, {"type": "integer"}, {"type": "null"}]}
_SELECTORS = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}, {"type": "null"}]}
_PARAMS: dict[str, dict[str, Any]] = {
    "full_refresh": {
        "default": False,
        "type": "boolean",
        "title": "Full refresh",
        "description": "Rebuild the tables from scratch: all of them, or only those named below.",
    },
    "full_refresh_models": {
        "title": "Rebuild only these",
        "description": "Task ids or selectors, separated by spaces. orders+ means orders and everything downstream.",
        **_SELECTORS,
    },
    "backfill_start": {
        "title": "Backfill from",
        "description": "Such as 2024-03-01 or 2024-03-01 12:00. In UTC, unless the model has a batch_timezone.",
        **_BOUND,
    },
    "backfill_end": {"title": "Backfill up to", "description": "The end of the window, exclusive.", **_BOUND},
    "backfill_models": {
        "title": "Backfill only these",
        "description": "Task ids or selectors, separated by spaces.",
        **_SELECTORS,
    },
    "allow_empty": {
        "default": False,
        "type": "boolean",
        "title": "Allow empty",
        "description": "Let a rebuild or backfill leave a table or window empty.",
    },
}


def declare(dag: DAG) -> None:
    """Put the params on the DAG's Trigger form, unless its author has."""
    for name, form in _PARAMS.items():
        if name not in dag.params:
            dag.params[name] = Param(**{"default": None, **form}, section=_SECTION)


def asks_to_rebuild(context: Mapping[str, Any], task_id: str, models: Mapping[str, Any]) -> bool:
    """Whether the DAG run asks to rebuild this one of ``models``, the DAG's incremental tasks by id."""
    given = _given(context)
    everything = read_flag(_label("full_refresh"), given.get("full_refresh") or False)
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
        raise IncrementalError(
            f"a backfill needs both {_label('backfill_start')} and {_label('backfill_end')}.", "Give both."
        )
    if selected is not None and task_id not in selected:
        return None
    return Backfill.read(bounds, is_optional=not (selected and selected[task_id]))


def window_of(context: Mapping[str, Any], task_id: str, models: Mapping[str, Any], own: Any) -> Backfill | None:
    """The window of a task whose ``backfill`` argument is ``own``."""
    asked = window_to_backfill(context, task_id, models)
    # A DAG that declares the dates itself does so to cut them into its tasks' windows.
    is_cut_by_dag = context["dag"].params.get_param("backfill_start").schema.get("section") != _SECTION
    return (Backfill.read(own) or asked) if is_cut_by_dag else (asked or Backfill.read(own))


def allows_empty(context: Mapping[str, Any]) -> bool:
    return read_flag(_label("allow_empty"), _given(context).get("allow_empty") or False)


def _tables_of(task_id: str, selected: Mapping[str, bool] | None) -> list[str]:
    return [entry.partition("/")[2] for entry in selected or () if entry.startswith(f"{task_id}/")]


def _given(context: Mapping[str, Any]) -> dict[str, Any]:
    conf = context["dag_run"].conf or {}
    _refuse_misspelt(conf, context["dag"])
    return {**context["params"], **conf}


def _selected(param: str, given: Mapping[str, Any], models: Mapping[str, Any]) -> dict[str, bool] | None:
    return selectors.pick(given.get(param) or "", models, _label(param))


def _label(param: str) -> str:
    """A param as errors name it: as on the form, and as in a conf."""
    return f'"{_PARAMS[param]["title"]}" ({param})'


def _refuse_misspelt(conf: Mapping[str, Any], dag: DAG) -> None:
    """Refuse a misspelt param. Airflow takes any key, and a rebuild silently skipped is worse than a failure."""
    for key in conf:
        near = get_close_matches(re.sub(r"[\s-]+", "_", key.strip("- ").lower()), _PARAMS, n=1, cutoff=0.87)
        if near and key not in _PARAMS and key not in dag.params:
            raise IncrementalError(
                f"this DAG run's conf has the key {key!r}, which does nothing.",
                f"Did you mean {near[0]!r}? If the key is your own, declare it in the DAG's params.",
            )
