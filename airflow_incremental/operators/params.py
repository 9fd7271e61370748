"""The DAG params that ask for a rebuild or a backfill."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from airflow.sdk import DAG, Param

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.model.windows import Backfill
from airflow_incremental.operators.choosing import Choice

_TEXT = {"type": ["string", "integer", "null"]}
_TASK_IDS = {
    "type": ["array", "null"],
    "items": {"type": "string"},
    "description": "Task ids or model names, one per line. Write orders+ to include everything downstream of orders.",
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
}


def declare(dag: DAG) -> None:
    """Put the params on the DAG's Trigger form, unless its author has."""
    for name, form in _PARAMS.items():
        if name not in dag.params:
            dag.params[name] = Param(**{"default": None, **form}, section="Incremental models")


def asks_to_rebuild(context: Mapping[str, Any], task_id: str, models: Mapping[str, Any]) -> bool:
    """:param models: the DAG's incremental tasks by id."""
    given = _given(context)
    everything = read_flag("the param full_refresh", given.get("full_refresh") or False)
    selected = _selected("full_refresh_models", given, models)
    return everything if selected is None else task_id in selected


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
        choice = Choice(param, entry.removesuffix("+"), models)
        downstream = choice.downstream() if entry.endswith("+") else ()
        selected = {**dict.fromkeys(downstream, False), **selected, **dict.fromkeys(choice.named(), True)}
    return selected if any(entries) else None


def _refuse_misspelt(conf: Mapping[str, Any], dag: DAG) -> None:
    """Airflow takes any key, and a rebuild that silently does not happen is worse than a failed run."""
    for key in conf:
        near = get_close_matches(re.sub(r"[\s-]+", "_", key.strip("- ").lower()), _PARAMS, n=1, cutoff=0.87)
        if near and key not in _PARAMS and key not in dag.params:
            raise IncrementalError(
                f"this DAG run's conf has the key {key!r}, which does nothing.",
                f"Did you mean {near[0]!r}? If the key is your own, declare it in the DAG's params.",
            )
