"""The commands and their arguments. Every ``airflow`` command loads this file, so it imports nothing heavy."""

# Airflow does not annotate its helpers for arguments.
# mypy: allow-untyped-calls

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable

from airflow.cli.cli_config import (
    ARG_DAG_ID,
    ARG_OUTPUT,
    ARG_TASK_ID,
    ActionCommand,
    Arg,
    GroupCommand,
    lazy_load_command,
    positive_int,
)

from airflow_incremental.errors import IncrementalError

_ANY_DAG = Arg(("dag_id",), nargs="?", help="Only the tables of this DAG")
_LIMIT = Arg(("--limit",), type=positive_int(allow_zero=False), default=20, help="How many runs to list (default: 20)")


def get_commands() -> list[GroupCommand]:
    commands = [
        ActionCommand(
            name="status",
            help="List the tables, each with its latest run",
            func=_lazily("status.status"),
            args=(_ANY_DAG, ARG_OUTPUT),
        ),
        ActionCommand(
            name="history",
            help="List the runs of one task's table, newest first",
            func=_lazily("status.history"),
            args=(ARG_DAG_ID, ARG_TASK_ID, _LIMIT, ARG_OUTPUT),
        ),
    ]
    return [GroupCommand(name="incremental", help="Inspect and run incremental models", subcommands=commands)]


def _lazily(function: str) -> Callable[[Namespace], None]:
    def command(args: Namespace) -> None:
        try:
            lazy_load_command(f"{__package__}.{function}")(args)
        except IncrementalError as error:
            raise SystemExit(str(error)) from None

    return command
