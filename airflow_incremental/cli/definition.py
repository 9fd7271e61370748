"""The commands and their arguments. Every ``airflow`` command loads this file, so it imports nothing heavy."""

# Airflow does not annotate its helpers for arguments.
# mypy: allow-untyped-calls

from __future__ import annotations

import signal
from argparse import Namespace
from collections.abc import Callable
from pkgutil import resolve_name

from airflow.cli.cli_config import (
    ARG_BUNDLE_NAME,
    ARG_DAG_ID,
    ARG_LOGICAL_DATE,
    ARG_OUTPUT,
    ARG_TASK_ID,
    ARG_VERBOSE,
    ActionCommand,
    Arg,
    GroupCommand,
    positive_int,
)

from airflow_incremental.errors import IncrementalError

_ANY_DAG = Arg(("dag_id",), nargs="?", help="Only the tables of this DAG")
_LIMIT = Arg(("--limit",), type=positive_int(allow_zero=False), default=20, help="How many runs to list (default: 20)")
_FOLDER_ARGUMENTS = (
    Arg(("--project-dir",), metavar="FOLDER", help="A folder of models or a dbt project, in place of a DAG's task"),
    Arg(("--conn-id",), help="With --project-dir: the Airflow connection (default: postgres_default)"),
    Arg(("--schema",), help="With --project-dir: the schema for the models"),
    Arg(("-s", "--select"), nargs="+", metavar="SELECTOR", help="With --project-dir: only these models, as in dbt"),
    Arg(("--exclude",), nargs="+", metavar="SELECTOR", help="With --project-dir: not these models"),
    Arg(("--selector",), metavar="NAME", help="With --project-dir: the models of this entry in selectors.yml"),
    Arg(("--vars",), help="With --project-dir: values for var(), as a YAML or JSON mapping"),
    Arg(("--target",), metavar="NAME", help="With --project-dir: target.name (default: the connection's id)"),
    Arg(("--overrides",), help="With --project-dir: the group's overrides, as a YAML or JSON mapping"),
    Arg(("--defer-to",), metavar="SCHEMA", help="With --project-dir: production's schema, for unselected models"),
    Arg(("--defer-target",), metavar="NAME", help="With --defer-to: production's target.name (default: as --target)"),
    Arg(("--auto",), action="store_true", help="With --project-dir: run table models with incremental_strategy auto"),
)
_SELECTING_ARGUMENTS = (
    Arg(("dag_id",), nargs="?", help="The id of the DAG"),
    Arg(("task_id",), nargs="?", help="The id of the task"),
    *_FOLDER_ARGUMENTS,
    Arg(("-c", "--conf"), help="A JSON object, as the conf of a DAG run. It sets the DAG's params"),
    Arg(("--map-index",), type=int, help="Only this model of a mapped task (default: each in turn)"),
    ARG_LOGICAL_DATE,
    ARG_BUNDLE_NAME,
    ARG_OUTPUT,
    ARG_VERBOSE,
)
_MODEL_ARGUMENTS = (
    *_SELECTING_ARGUMENTS,
    Arg(("--tests",), action="store_true", help="With --project-dir: run each model's tests after it"),
    Arg(("--full-refresh",), action="store_true", help="Rebuild the table from scratch"),
    Arg(("--take-over",), action="store_true", help="Also write tables that were built for another schema"),
    Arg(("--backfill-start",), metavar="START", help="Reload a window that starts at this value"),
    Arg(("--backfill-end",), metavar="END", help="The end of that window, exclusive"),
    Arg(("--allow-empty",), action="store_true", help="Let a rebuild or backfill leave a table or window empty"),
)
_VERIFY_ARGUMENTS = (
    *_SELECTING_ARGUMENTS,
    Arg(("--repair",), action="store_true", help="Rewrite the rows that are wrong"),
)
_HISTORY_ARGUMENTS = (ARG_DAG_ID, ARG_TASK_ID, _LIMIT, ARG_OUTPUT)
_CAPTURE_ARGUMENTS = (
    Arg(("--conn-id",), default="postgres_default", help="The Airflow connection (default: postgres_default)"),
    Arg(("--remove",), metavar="TABLE", help="Remove this table's triggers and change log, then list"),
    Arg(("--remove-all",), action="store_true", help="Do so for every capture of the connection's role"),
    ARG_OUTPUT,
)
# Each is the function of that name in that module.
_COMMANDS = (
    ("status", "status", (_ANY_DAG, ARG_OUTPUT), "List the tables, each with its latest run"),
    ("history", "status", _HISTORY_ARGUMENTS, "List the runs of one task's table, newest first"),
    ("compile", "models", _MODEL_ARGUMENTS, "Print the SQL that the next run of a task or a folder would use"),
    ("plan", "models", _MODEL_ARGUMENTS, "Say what the next run of a task or a folder would do, and change nothing"),
    ("run", "models", _MODEL_ARGUMENTS, "Run a task's model or a folder's models, without a DAG run"),
    ("verify", "models", _VERIFY_ARGUMENTS, "Compare a task's table or a folder's tables with their full queries"),
    ("check", "check", (*_FOLDER_ARGUMENTS, ARG_OUTPUT, ARG_VERBOSE), "List what would stop a folder from running"),
    ("freshness", "freshness", (*_FOLDER_ARGUMENTS, ARG_OUTPUT, ARG_VERBOSE), "Check how old a project's sources are"),
    ("captures", "captures", _CAPTURE_ARGUMENTS, "List or remove the triggers and logs on the sources of auto models"),
)


def get_commands() -> list[GroupCommand]:
    commands = [
        ActionCommand(name=name, help=text, func=_lazily(f"{module}:{name}"), args=args)
        for name, module, args, text in _COMMANDS
    ]
    return [GroupCommand(name="incremental", help="Inspect and run incremental models", subcommands=commands)]


def _lazily(function: str) -> Callable[[Namespace], None]:
    def command(args: Namespace) -> None:
        from airflow_incremental.cli.console import noise_to_stderr

        try:
            # Some of Airflow's modules log while they are imported.
            with noise_to_stderr():
                loaded = resolve_name(f"{__package__}.{function}")
            loaded(args)
        except IncrementalError as error:
            raise SystemExit(str(error)) from None
        except KeyboardInterrupt:
            raise SystemExit(128 + signal.SIGINT) from None

    return command
