"""``freshness``: how old the sources of a project are."""

from __future__ import annotations

from argparse import Namespace

from airflow_incremental.cli import console, loading
from airflow_incremental.cli.console import Row
from airflow_incremental.cli.terminal import TerminalHook, with_own_log
from airflow_incremental.errors import IncrementalError
from airflow_incremental.operators.project import ProjectFreshnessOperator
from airflow_incremental.operators.reports import InMemory

_FOR_PEOPLE = ("source", "status", "detail")


@with_own_log
def freshness(args: Namespace) -> None:
    rows, failures = _check(args)
    shown = rows if args.output in ("json", "yaml") else [{key: row[key] for key in _FOR_PEOPLE} for row in rows]
    console.show(shown, args.output)
    if failures:
        raise SystemExit("\n".join(["", *failures]))


@console.quietly_as_a_server()
def _check(args: Namespace) -> tuple[list[Row], list[str]]:
    if not args.project_dir:
        raise IncrementalError(
            "the freshness command needs --project-dir.", "For a DAG's tables, use `airflow incremental status`."
        )
    fixed = {"tests": False, "logical_date": None, "conf": None}
    tasks, dag_run = loading.folder_tasks(Namespace(**vars(args) | fixed), source_freshness=True)
    checks = [task for task in tasks if isinstance(task, ProjectFreshnessOperator)]
    if not checks:
        raise IncrementalError("no selected source has a freshness config.", "Set warn_after or error_after on one.")
    rows, failures = list[Row](), []
    for task in checks:
        try:
            task.run_with(TerminalHook(task.conn_id), InMemory().put_into(loading.rendered(task, dag_run)[1]))
        except IncrementalError as error:
            failures.append(str(error))
        rows += [
            {
                "source": each["test"],
                "status": each["status"],
                "detail": each["detail"],
                "freshness": each.get("freshness"),
            }
            for each in task.outcomes
        ]
    return rows, failures
