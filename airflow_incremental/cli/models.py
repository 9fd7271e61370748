"""``compile``, ``plan`` and ``run``: what they do with models, wherever those were found."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from airflow.utils.cli import suppress_logs_and_warning

from airflow_incremental.cli import console, dag_models, wording
from airflow_incremental.cli.console import Row
from airflow_incremental.cli.setting import quietly_as_a_server
from airflow_incremental.errors import IncrementalError, about
from airflow_incremental.hooks.incremental import IncrementalHook
from airflow_incremental.model.model import Definition
from airflow_incremental.model.windows import Backfill


class _Terminal:
    def info(self, message: str, /, *args: object) -> None:
        if message != "::endgroup::":
            print(message.removeprefix("::group::") % args, file=sys.stderr)

    def warning(self, message: str, /, *args: object) -> None:
        self.info(f"Warning: {message}", *args)


class _TalkingHook(IncrementalHook):
    """Writes what a task would log to the standard error, without Airflow's prefixes."""

    @property
    def log(self) -> Any:
        return _Terminal()


@suppress_logs_and_warning
def compile_sql(args: Namespace) -> None:
    def work(conn_id: str, definition: Definition) -> Row:
        compiled = IncrementalHook(conn_id).compile(definition)
        if compiled.failure:
            _Terminal().warning("%s", compiled.failure)
        return compiled.to_json()

    console.show(_each(args, work), args.output, as_text=wording.compiled)


@suppress_logs_and_warning
def plan(args: Namespace) -> None:
    plans = _each(args, lambda conn_id, definition: IncrementalHook(conn_id).dry_run(definition).to_json())
    console.show(plans, args.output, as_text=wording.plan)
    if any(each["failure"] for each in plans):
        raise SystemExit(1)


@suppress_logs_and_warning
def run(args: Namespace) -> None:
    results = _each(args, lambda conn_id, definition: _TalkingHook(conn_id).run(definition).to_json())
    console.show(results if args.output in ("json", "yaml") else list(map(wording.figures, results)), args.output)


def _each(args: Namespace, work: Callable[[str, Definition], Row]) -> list[Row]:
    bounds = args.backfill_start, args.backfill_end
    if any(bounds) and not all(bounds):
        raise IncrementalError("a backfill needs both --backfill-start and --backfill-end.", "Give both.")
    backfill, rows = Backfill.read(bounds if any(bounds) else None), []
    with quietly_as_a_server():
        for conn_id, found in dag_models.find(args):
            arguments = {**found.arguments, "full_refresh": True} if args.full_refresh else found.arguments
            with about(found.target):
                rows.append(work(conn_id, replace(found, arguments=arguments, backfill=backfill or found.backfill)))
    return rows
