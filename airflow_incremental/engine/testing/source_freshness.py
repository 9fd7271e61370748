"""A source's freshness, judged as a model's is."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

from airflow_incremental.engine.project_sql import ProjectSql
from airflow_incremental.engine.sources import user_sql
from airflow_incremental.engine.table import freshness
from airflow_incremental.engine.testing.outcome import Outcome, Status
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.freshness import Freshness
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import temporary
from airflow_incremental.project.node import Node
from airflow_incremental.project.source_freshness import SourceFreshness

_TIMES = temporary("loaded_at")
# dbt reads a time without a zone as UTC. One that is really local may be this far ahead, and is no future row.
_EASTMOST_ZONE = timedelta(hours=14)
_STATUSES: dict[str, Status] = {"pass": "pass", "warn": "warn", "error": "fail"}


@dataclass(frozen=True)
class FreshnessOutcome(Outcome):
    freshness: dict[str, Any] | None = None


def judge(sql: ProjectSql, source: Node) -> Outcome:
    session, limits, now = sql.session, SourceFreshness.read(source), datetime.now(timezone.utc)
    with session.transaction(commit=False):
        times = sql.project.load_times(source, limits, sql.render_context)
        with user_sql.ending_with(times, f"create temporary view {_TIMES} as") as statement:
            session.execute(statement)
        columns = list(catalog.columns_of(session, _TIMES).values())
        if len(columns) != 1 or not columns[0].type.is_time:
            key = "loaded_at_field" if limits.field else "loaded_at_query"
            raise IncrementalError(
                f"{key} in {source.file.label} gives {', '.join(str(each.type) for each in columns) or 'nothing'}.",
                "Make it return one timestamp or date, with a cast if needed.",
            )
        ahead = timedelta(0) if columns[0].type.family == "timestamp with time zone" else _EASTMOST_ZONE
        newest = freshness.newest(session, _TIMES, columns[0].name, "UTC", now + ahead)
    found = Freshness(limits.field or "loaded_at_query", newest, now, limits.warn_after, limits.error_after)
    status = _STATUSES[found.status]
    return FreshnessOutcome(source.name, status, int(status != "pass"), str(found), freshness=found.to_json())
