"""A run's figures as Airflow metrics, which go nowhere unless StatsD or OpenTelemetry is set up."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from typing import get_args

from airflow.sdk import conf

from airflow_incremental.engine.result import COUNTS, Method, Result
from airflow_incremental.internals import Stats, normalize_name_for_stats


def succeeded(dag_id: str, task_id: str, result: Result) -> None:
    committed(dag_id, task_id, result)
    for prefix, tags in _series(dag_id, task_id, target=result.target):
        Stats.incr(f"{prefix}.successes", 1, tags=tags)


def committed(dag_id: str, task_id: str, result: Result) -> None:
    counts = {name: getattr(result, name) for name in COUNTS}
    counts |= {"schema_changes": len(result.schema_changes), "warnings": len(result.warnings)}
    if result.method:
        counts |= {f"{method}_runs": int(method == result.method) for method in get_args(Method)}
        counts["source_changes"] = sum(filter(None, result.source_changes.values()))
    for prefix, tags in _series(dag_id, task_id, target=result.target):
        for name, count in counts.items():
            Stats.incr(f"{prefix}.{name}", count, tags=tags)
        Stats.timing(f"{prefix}.duration", timedelta(seconds=result.duration), tags=tags)
        if isinstance(checkpoint := result.checkpoint_after, datetime):
            lag = datetime.now(timezone.utc) - checkpoint.replace(tzinfo=checkpoint.tzinfo or timezone.utc)
            # StatsD takes a negative value as a step down from the last one.
            Stats.gauge(f"{prefix}.checkpoint_lag", max(0.0, lag.total_seconds()), tags=tags)


def failed(dag_id: str, task_id: str) -> None:
    for prefix, tags in _series(dag_id, task_id):
        Stats.incr(f"{prefix}.failures", tags=tags)


def _series(dag_id: str, task_id: str, **more: str) -> list[tuple[str, dict[str, str]]]:
    """Prefixes and tags. As in Airflow's own metrics, one has the task in its name, since plain StatsD has no tags."""
    given = {"dag_id": dag_id, "task_id": task_id, **more}
    tags = {name: normalize_name_for_stats(value, log_warning=False) for name, value in given.items()}
    if not conf.getboolean("metrics", "legacy_names_on"):
        return [("incremental", tags)]
    in_name = ".".join(tags[name].replace(".", "__") for name in ("dag_id", "task_id"))
    return [("incremental", tags), (f"incremental.{in_name}", {})]
