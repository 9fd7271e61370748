"""``check``: everything that would keep a folder from running, found without a database."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict

from airflow.sdk import Context

from airflow_incremental.cli import console, loading
from airflow_incremental.cli.console import Row
from airflow_incremental.errors import IncrementalError
from airflow_incremental.hooks import secrets
from airflow_incremental.internals import suppress_logs_and_warning
from airflow_incremental.project.reading import obstacles

_MAX_NAMED = 3


@suppress_logs_and_warning
def check(args: Namespace) -> None:
    if not args.project_dir:
        raise IncrementalError(
            "the check command needs --project-dir.", "Give the folder of your models or of dbt_project.yml."
        )
    tasks = 0
    with console.noise_to_stderr(), obstacles.collecting() as found:
        asked = Namespace(**{**vars(args), "schema": args.schema or "public", "tests": True})
        group = loading.folder_group(asked, source_freshness=True)
        group.project.check(Context.__annotations__)
        tasks = len(group.children)
    rows = [
        asdict(each)
        | {"cause": secrets.hidden(each.cause), "affects": [name for name in each.affects if name != loading.GROUP_ID]}
        for each in sorted(found.values(), key=lambda each: each.severity)
    ]
    if rows or args.output in ("json", "yaml"):
        console.show(rows, args.output, as_text=_worded)
    if errors := sum(row["severity"] == "error" for row in rows):
        raise SystemExit(f"\n{errors:,} {'obstacle' if errors == 1 else 'obstacles'}.")
    if args.output not in ("json", "yaml"):
        print("\n" * bool(rows) + f"No obstacles. The project makes {tasks:,} {'task' if tasks == 1 else 'tasks'}.")


def _worded(row: Row) -> str:
    names, more = row["affects"][:_MAX_NAMED], len(row["affects"]) - _MAX_NAMED
    lines = [f"{row['severity'].capitalize()}: {row['cause']}", row["remedy"]]
    lines += [f"Affects {', '.join(names)}{f' and {more:,} more' * (more > 0)}."] * bool(names)
    return "\n  ".join(filter(None, lines))
