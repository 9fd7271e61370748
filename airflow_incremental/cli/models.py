"""``compile``, ``plan``, ``run`` and ``verify``: what they do with models, wherever those were found."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace

from airflow_incremental.cli import console, formatting, loading
from airflow_incremental.cli.console import Row
from airflow_incremental.cli.terminal import Terminal, TerminalHook, with_own_log
from airflow_incremental.engine.replication.tables import Outcome
from airflow_incremental.engine.result import DryRun
from airflow_incremental.errors import IncrementalError, about
from airflow_incremental.hooks.incremental import IncrementalHook
from airflow_incremental.model.model import Definition
from airflow_incremental.model.windows import Backfill
from airflow_incremental.operators import reports
from airflow_incremental.operators.project import ProjectModelOperator, ProjectSqlOperator
from airflow_incremental.postgres.names import readings, split_table

_FOLDER_OPTIONS = (
    "conn_id",
    "schema",
    "select",
    "exclude",
    "selector",
    "vars",
    "target",
    "tests",
    "auto",
    "overrides",
    "defer_to",
    "defer_target",
)
_ONLY_FOR_RUNS = ("tests", "full_refresh", "take_over", "allow_empty", "backfill_start", "backfill_end")


@with_own_log
def compile(args: Namespace) -> None:
    def work(conn_id: str, definition: Definition) -> Row:
        compiled = IncrementalHook(conn_id).compile(definition)
        if compiled.failure:
            Terminal().warning("%s", compiled.failure)
        return compiled.to_json()

    console.show(_each(args, work, only_compile=True), args.output, as_text=formatting.compiled)


@with_own_log
def plan(args: Namespace) -> None:
    plans = _each(args, _dry_run)
    console.show(plans, args.output, as_text=formatting.plan)
    if any(each["failure"] for each in plans):
        raise SystemExit(1)


@with_own_log
def run(args: Namespace) -> None:
    results, failed = _run_folder(args) if args.project_dir else _run_task(args)
    console.show(results if args.output in ("json", "yaml") else formatting.figures(results), args.output)
    if failed:
        raise SystemExit("\n".join(["", *failed.values()]))


@with_own_log
def verify(args: Namespace) -> None:
    failures: list[IncrementalError] = []

    def work(conn_id: str, definition: Definition) -> Row:
        try:
            with about(definition.target):
                found = TerminalHook(conn_id).verify_model(definition, repair=args.repair)
        except IncrementalError as error:
            # One table does not stop the others.
            failures.append(error)
            return {}
        failures.extend(filter(None, [found.failure]))
        return found.to_json()

    rows = list(filter(None, _each(Namespace(**dict.fromkeys(_ONLY_FOR_RUNS), **vars(args)), work)))
    console.show(rows if args.output in ("json", "yaml") else formatting.verified(rows), args.output)
    if failures:
        raise SystemExit("\n".join(["", *map(str, failures)]))


def _dry_run(conn_id: str, definition: Definition) -> Row:
    try:
        return IncrementalHook(conn_id).dry_run(definition).to_json()
    except IncrementalError as error:
        if not definition.claim:
            raise
        # As in the run, one table of a schema does not stop the others. It has no mode, and so no reason.
        label = ".".join(readings(part or "")[0].label for part in split_table(definition.target))
        return DryRun(label, "incremental", "", failure=str(error)).to_json()


def _materialize(conn_id: str, definition: Definition) -> Row:
    return TerminalHook(conn_id).run(definition).to_json()


@console.quietly_as_a_server()
def _run_task(args: Namespace) -> tuple[list[Row], dict[str, str]]:
    _check(args)
    instances = loading.task_instances(args)
    if not any(task.loads_many_tables for task, _ in instances):
        return [_work_on(*model, args, _materialize) for model in loading.models_in(instances)], {}
    outcomes: list[Outcome] = []
    for task, context in instances:
        with about(task.task_id), TerminalHook(task.conn_id).schema_copy(task.replication(context)) as copy:
            tables = [replace(table, definition=_as_asked(table.definition, args)) for table in copy.tables()]
            copy.run(tables, None, outcomes.append)
    failed = {each.error.model: str(each.error) for each in outcomes if each.error}
    return [each.result.to_json() for each in outcomes if each.result], failed


@console.quietly_as_a_server()
def _run_folder(args: Namespace) -> tuple[list[Row], dict[str, str]]:
    """Run a folder's tasks, and return results and errors. As in a DAG run, a failure stops only what is downstream."""
    _check(args)
    tasks, dag_run = loading.folder_tasks(args)
    results, failed, kept = [], dict[str, str](), reports.InMemory(args.full_refresh)
    for task in tasks:
        if not isinstance(task, ProjectModelOperator | ProjectSqlOperator):
            continue
        if failed.keys() & task.upstream_task_ids and task.trigger_rule != "all_done":
            failed[task.task_id] = f"{task.task_id}: skipped"
            continue
        try:
            own, context = loading.rendered(task, dag_run)
            if isinstance(task, ProjectModelOperator):
                with reports.reporting(task, kept.put_into(context)) as (context, report):
                    report.returned = _work_on(own.conn_id, own.define(context), args, _materialize)
                results.append(report.returned)
            else:
                task.run_with(TerminalHook(task.conn_id), kept.put_into(context))
        except IncrementalError as error:
            failed[task.task_id] = str(error)
    return results, failed


@console.quietly_as_a_server()
def _each(args: Namespace, work: Callable[[str, Definition], Row], *, only_compile: bool = False) -> list[Row]:
    _check(args)
    if args.project_dir:
        tasks, dag_run = loading.folder_tasks(args)
        instances = [loading.rendered(task, dag_run) for task in tasks if isinstance(task, ProjectModelOperator)]
    else:
        instances = loading.task_instances(args)
    for task, _ in instances:
        if only_compile and isinstance(task, ProjectModelOperator):
            task.project.only_compile()
    found = loading.models_in(instances)
    return [_work_on(conn_id, definition, args, work) for conn_id, definition in found]


def _work_on(conn_id: str, found: Definition, args: Namespace, work: Callable[[str, Definition], Row]) -> Row:
    asked = _as_asked(found, args)
    with about(found.target):
        return work(conn_id, asked)


def _as_asked(found: Definition, args: Namespace) -> Definition:
    arguments = {**found.arguments, **{name: True for name in ("full_refresh", "allow_empty") if getattr(args, name)}}
    arguments = {**arguments, "take_over": True} if args.take_over else arguments
    bounds = (args.backfill_start, args.backfill_end) if args.backfill_start else None
    # As from the Trigger form, the models of a folder or a schema that have no window just run.
    backfill = Backfill.read(bounds, is_optional=bool(args.project_dir or found.claim))
    return replace(found, arguments=arguments, backfill=backfill or found.backfill)


def _check(args: Namespace) -> None:
    if bool(args.backfill_start) != bool(args.backfill_end):
        raise IncrementalError("a backfill needs both --backfill-start and --backfill-end.", "Give both.")
    if args.dag_id if args.project_dir else not args.task_id:
        raise IncrementalError("it is not clear what to work on.", "Give either a DAG and a task, or --project-dir.")
    given = [name for name in _FOLDER_OPTIONS if getattr(args, name)]
    if given and not args.project_dir:
        raise IncrementalError(
            f"--{given[0].replace('_', '-')} needs --project-dir.", "For a DAG's task, leave it out."
        )
