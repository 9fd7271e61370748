"""The tasks of a project folder, in a DAG that exists only for one command."""

from __future__ import annotations

from argparse import Namespace
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from airflow.sdk import DAG

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.operators.group import IncrementalTaskGroup


def tasks(args: Namespace) -> list[Any]:
    """Each comes after those that it waits for."""
    if args.schema is None:
        raise IncrementalError("--project-dir needs --schema.", "Name the schema for the models.")
    with DAG("project", auto_register=False) as dag:
        IncrementalTaskGroup(
            "--project-dir",
            prefix_group_id=False,
            project_dir=Path(args.project_dir).absolute(),
            conn_id=args.conn_id,
            schema=args.schema,
            select=args.select,
            exclude=args.exclude,
            vars=documents.load(args.vars or "", "--vars"),
            tests=args.tests,
            target={"name": args.target} if args.target else None,
        )
    if not dag.tasks:
        raise IncrementalError("the selection leaves nothing to run.", "Check --select and --exclude.")
    order = TopologicalSorter({task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}).static_order()
    return [dag.task_dict[task_id] for task_id in order]
