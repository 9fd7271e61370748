"""The DAG params that ask for a rebuild."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from airflow.sdk import DAG, Param

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.options import read_flag

_SECTION = "Incremental models"
_NAMES = ("full_refresh", "full_refresh_models")


def declare(dag: DAG) -> None:
    """Put the params on the DAG's Trigger form, unless its author has."""
    if "full_refresh" not in dag.params:
        dag.params["full_refresh"] = Param(
            False,
            type="boolean",
            title="Full refresh",
            description="Rebuild the tables from scratch: all of them, or only those listed below.",
            section=_SECTION,
        )
    if "full_refresh_models" not in dag.params:
        dag.params["full_refresh_models"] = Param(
            None,
            type=["array", "null"],
            items={"type": "string"},
            title="Rebuild only these",
            description="Task ids, one per line. Write orders+ to include everything downstream of orders.",
            section=_SECTION,
        )


def asks_to_rebuild(context: Mapping[str, Any], task_id: str, models: Mapping[str, Any]) -> bool:
    """:param models: the DAG's incremental tasks by id."""
    conf = context["dag_run"].conf or {}
    _refuse_misspelt(conf, context["dag"])
    given = {**context["params"], **conf}
    everything = read_flag("the param full_refresh", given.get("full_refresh") or False)
    listed = given.get("full_refresh_models") or []
    entries = [entry.strip() for line in ([listed] if isinstance(listed, str) else listed) for entry in line.split(",")]
    selected = {found for entry in entries if entry for found in _select(entry, models)}
    return task_id in selected if selected else everything


def _select(entry: str, models: Mapping[str, Any]) -> set[str]:
    task_id = entry.removesuffix("+")
    if task_id not in models:
        raise IncrementalError(
            f"full_refresh_models names {task_id!r}, which is not an incremental task of this DAG.",
            did_you_mean(task_id, models),
        )
    return {task_id, *(models[task_id].get_flat_relative_ids(upstream=False) if entry.endswith("+") else ())}


def _refuse_misspelt(conf: Mapping[str, Any], dag: DAG) -> None:
    """Airflow takes any key, and a rebuild that silently does not happen is worse than a failed run."""
    for key in conf:
        near = get_close_matches(re.sub(r"[\s-]+", "_", key.strip("- ").lower()), _NAMES, n=1, cutoff=0.87)
        if near and key not in _NAMES and key not in dag.params:
            raise IncrementalError(
                f"this DAG run's conf has the key {key!r}, which does nothing.",
                f"Did you mean {near[0]!r}? If the key is your own, declare it in the DAG's params.",
            )
