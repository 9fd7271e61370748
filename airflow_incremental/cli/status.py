"""``status`` and ``history``: what the page shows, for a terminal or a script."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from airflow_incremental.cli import console
from airflow_incremental.engine.history.reader import Audience, Record
from airflow_incremental.engine.history.verifications import Verified
from airflow_incremental.errors import IncrementalError
from airflow_incremental.monitoring import methods, overview
from airflow_incremental.monitoring.findings import headline
from airflow_incremental.monitoring.health import Table
from airflow_incremental.monitoring.writers import TaskFilter

# Whoever can run these commands can read Airflow's database, and so every DAG.
_EVERYONE = Audience()
_ERRORS = ("failing", "missing", "blocked", "unreadable")
# A terminal has room for these; JSON and YAML get every field.
_BRIEF_STATUS = ("table", "tasks", "health", "last_success", "checkpoint", "rows_read", "rows_changed", "note")
_BRIEF_HISTORY = ("table", "finished_at", "status", "mode", "rows_read", "rows_changed", "duration", "note")


def status(args: Namespace) -> None:
    with console.quietly_as_a_server():
        rows = [_describe_table(table) for table in _tables(TaskFilter(args.dag_id))]
    _show(rows, args.output, _BRIEF_STATUS)


def history(args: Namespace) -> None:
    runs = []
    with console.quietly_as_a_server():
        for table in _tables(TaskFilter(args.dag_id, args.task_id)):
            runs += [(table, run) for run in overview.history(table, _EVERYONE, args.limit).runs]
            if table.problem:
                raise IncrementalError(table.problem.cause, table.problem.remedy, model=table.label)
    runs.sort(key=lambda found: found[1].finished_at, reverse=True)
    _show([_describe_run(table, run) for table, run in runs[: args.limit]], args.output, _BRIEF_HISTORY)


def _tables(wanted: TaskFilter) -> list[Table]:
    tables = overview.tables(_EVERYONE, wanted)
    if wanted.dag_id and not tables:
        what = f"task {wanted.task_id!r} in the DAG" if wanted.task_id else "task in the DAG"
        raise IncrementalError(
            f"Airflow knows no incremental {what} {wanted.dag_id!r}.",
            "`airflow incremental status` lists those that it knows; `airflow dags reserialize` adds new ones.",
        )
    return tables


def _describe_table(table: Table) -> dict[str, Any]:
    last, verified = table.last_success, table.verified
    return {
        "table": table.label,
        "conn_id": table.target and table.target.conn_id,
        "tasks": [f"{dag_id}/{task_id}" for dag_id, task_id in table.tasks],
        "health": table.health,
        "last_success": last and _moment(last),
        "checkpoint": table.checkpoint,
        "lag_seconds": None if table.lag is None else round(table.lag.total_seconds()),
        "method": last and last.method,
        "reason": last and last.reason,
        "source_changes": (last and last.source_changes) or {},
        "rows_read": last and last.rows_read,
        "rows_changed": last and last.rows_changed,
        "duration": last and last.duration,
        "error": next((each.message for each in table.findings if each.health in _ERRORS), None),
        "findings": [{"health": each.health, "topic": each.topic, "message": each.message} for each in table.findings],
        "schema_drift": [change.difference for change in table.drift],
        "failed_checks": table.failed_checks,
        "freshness": table.freshness and table.freshness.to_json(),
        "verify": verified and {"finished_at": _moment(verified), **verified.found.to_json()},
        "note": _note(*(each.message for each in table.findings), last and _method(last)),
    }


def _describe_run(table: Table, run: Record) -> dict[str, Any]:
    return {
        "table": table.label,
        **{name: value for name, value in run._asdict().items() if name not in ("id", "target")},
        "schema_changes": run.schema_changes or [],
        "warnings": run.warnings or [],
        "source_changes": run.source_changes or {},
        "finished_at": _moment(run),
        "rows_changed": run.rows_changed if run.has_committed else None,
        "note": _note(
            run.error, *map(str, run.changes), _method(run), run.reason if run.mode != "incremental" else None
        ),
    }


def _method(run: Record) -> str | None:
    if run.method is None:
        return None
    return f"{run.method}, {methods.summary(run.method, run.reason, run.source_changes)}".removesuffix(", ")


def _moment(run: Record | Verified) -> str:
    return run.finished_at.isoformat(timespec="seconds")


def _note(*texts: str | None) -> str:
    return headline(next(filter(None, texts), ""))


def _show(rows: list[dict[str, Any]], output: str, brief: tuple[str, ...]) -> None:
    if output in ("table", "plain"):
        rows = [{name: "" if row[name] is None else row[name] for name in brief} for row in rows]
    console.show(rows, output)
