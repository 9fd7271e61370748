"""Load the models of a task or a folder, as a DAG run that is triggered by hand would see them. No DAG run is made."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NoReturn

from airflow.sdk import DAG

from airflow_incremental import internals
from airflow_incremental.errors import IncrementalError, about, did_you_mean
from airflow_incremental.model import documents
from airflow_incremental.model.model import Definition
from airflow_incremental.operators.group import IncrementalTaskGroup
from airflow_incremental.operators.incremental import models_of

# It starts the message of an error about the whole folder.
GROUP_ID = "--project-dir"


def models_in(instances: list[tuple[Any, Any]]) -> list[tuple[str, Definition]]:
    """Each model with its ``conn_id``. A mapped task has several, and so has a schema's copy."""
    found = []
    for task, context in instances:
        with _rendering(task):
            own = task.definitions(context) if task.loads_many_tables else [task.define(context)]
        found += [(task.conn_id, definition) for definition in own]
    return found


def task_instances(args: Namespace) -> list[tuple[Any, Any]]:
    """The task as it would run, with its context. A mapped task has several, unless ``--map-index`` picks one."""
    dag = _load(args.dag_id, args.bundle_name)
    models = models_of(dag)
    if args.task_id not in models:
        remedy = did_you_mean(args.task_id, models) if models else "That DAG has no incremental tasks."
        raise IncrementalError(f"{args.task_id!r} is not an incremental task of the DAG {dag.dag_id}.", remedy)
    task = models[args.task_id]
    with _rendering(task):
        dag_run = internals.manual_run(dag, args.logical_date, _read_conf(args.conf))
        return [rendered(task, dag_run, index) for index in _map_indexes(task, args.map_index)]


def folder_tasks(args: Namespace, *, source_freshness: bool = False) -> tuple[list[Any], Any]:
    """A project folder's tasks, each after its upstream ones, and a run of their DAG, which exists only for this."""
    dag = folder_group(args, source_freshness=source_freshness).dag
    if not dag.tasks and not source_freshness:
        raise IncrementalError("the selection leaves nothing to run.", "Check --select and --exclude.")
    order = TopologicalSorter({task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}).static_order()
    dag_run = internals.manual_run(dag, args.logical_date, _read_conf(args.conf))
    return [dag.task_dict[task_id] for task_id in order], dag_run


def folder_group(args: Namespace, *, source_freshness: bool) -> IncrementalTaskGroup:
    if args.schema is None:
        raise IncrementalError("--project-dir needs --schema.", "Name the schema for the models.")
    if args.defer_target and not args.defer_to:
        raise IncrementalError("--defer-target needs --defer-to.", "Name production's schema.")
    production = {
        key: value for key, value in (("schema", args.defer_to), ("name", args.defer_target)) if value is not None
    }
    # Under the id of a real DAG, it would pass for the owner of that one's tables.
    with DAG("airflow-incremental.project-dir", auto_register=False):
        return IncrementalTaskGroup(
            GROUP_ID,
            prefix_group_id=False,
            project_dir=Path(args.project_dir).absolute(),
            conn_id=args.conn_id,
            schema=args.schema,
            select=args.select,
            exclude=args.exclude,
            selector=args.selector,
            vars=documents.load(args.vars or "", "--vars"),
            tests=args.tests,
            source_freshness=source_freshness,
            auto=args.auto,
            target={"name": args.target} if args.target else None,
            overrides=documents.load(args.overrides or "", "--overrides"),
            defer_to=production or None,
        )


@contextmanager
def _rendering(task: Any) -> Iterator[None]:
    with about(task.task_id):
        try:
            yield
        except IncrementalError:
            raise
        except Exception as error:
            # Params are checked and templates rendered here, and a macro can raise anything.
            raise IncrementalError(
                f"cannot render the task: {type(error).__name__}: {error}", "Fix the task's arguments, or --conf."
            ) from None


def _read_conf(text: str | None) -> dict[str, Any]:
    try:
        conf = json.loads(text or "{}")
    except (ValueError, RecursionError):
        conf = None
    if not isinstance(conf, dict):
        raise IncrementalError("--conf is not a JSON object.", """Write it as --conf '{"region": "south"}'.""")
    return conf


def _load(dag_id: str, bundle_names: list[str] | None) -> DAG:
    """Parse a DAG from its bundle. Airflow's own function for this writes what it parses to the metadata database."""
    bundles = {bundle.name: bundle for bundle in internals.DagBundlesManager().get_all_dag_bundles()}  # type: ignore[no-untyped-call]
    known: list[str] = []
    broken: dict[str, str] = {}
    for name in bundle_names or bundles:
        if name not in bundles:
            raise IncrementalError(f"there is no DAG bundle {name!r}.", did_you_mean(name, bundles))
        bundles[name].initialize()
        bag = internals.BundleDagBag(dag_folder=bundles[name].path, bundle_path=bundles[name].path, bundle_name=name)
        if isinstance(dag := bag.dags.get(dag_id), DAG):
            return dag
        known += bag.dags
        broken |= bag.import_errors
    hints = [did_you_mean(dag_id, known) if known else "Check Airflow's dags_folder."]
    hints += [f"{file} failed to load: {_without_stack(error)}" for file, error in broken.items()]
    raise IncrementalError(f"there is no DAG {dag_id!r}.", "\n".join(hints))


def _without_stack(error: str) -> str:
    return " ".join(line for line in error.splitlines() if not line.startswith((" ", "Traceback ")))


def _map_indexes(task: Any, chosen: int | None) -> list[int]:
    length = internals.map_length(task, _refuse_xcom)
    if length is None:
        if chosen is not None:
            raise IncrementalError("the task is not mapped.", "Remove --map-index.")
        return [-1]
    if chosen is not None and chosen not in range(length):
        raise IncrementalError(f"the task has no map index {chosen}.", f"Give one from 0 to {length - 1}.")
    return list(range(length)) if chosen is None else [chosen]


def define(task: Any, dag_run: Any, map_index: int = -1) -> tuple[str, Definition]:
    model, context = rendered(task, dag_run, map_index)
    return model.conn_id, model.define(context)


def rendered(task: Any, dag_run: Any, map_index: int = -1) -> tuple[Any, Any]:
    """The task as it would run, and its context."""
    # The context is Airflow's own: a model that saw other names in it would count as changed, and read everything.
    with _rendering(task):
        return internals.render_task(task, dag_run, map_index, _refuse_xcom)


def _refuse_xcom() -> NoReturn:
    raise IncrementalError(
        "the task takes a value from another task (an XCom), which exists only in a DAG run.",
        "Run the DAG, or use `airflow dags test`.",
    )
