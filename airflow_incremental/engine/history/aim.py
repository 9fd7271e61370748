"""
Keeping a run that is aimed at one schema off the tables of runs that are aimed at another.

A model may name a schema of its own, and is then the same table under ``--schema dev`` as in production. So the history
notes each run's aim, and a table outside that schema is written only by runs with the same aim as its last.
"""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Name, literal


def check(run: Run) -> None:
    """Raise if the target is not this run's to write."""
    aim = run.model.aim
    if aim is None or aim == run.target.schema or run.options.take_over:
        return
    earlier = store.last_aim(run.session, run.target)
    if earlier == aim or not catalog.exists(run.session, run.target):
        return
    if earlier:
        cause = f"runs for the schema {earlier.label} write that table"
    elif run.target.schema.text.startswith(f"{aim.text}_"):
        # As in dbt, the model's schema is named after the run's.
        return
    else:
        tasks = store.tasks_that_built(run.session, run.target)
        is_own = run.task is not None and (run.task.dag_id, run.task.task_id) in tasks
        if is_own or (not tasks and run.model.definition.namespace.adopts_tables):
            return
        cause = f"the task {'.'.join(tasks[0])} writes that table" if tasks else "no such run is known to have built it"
    raise IncrementalError(
        f"this run is for the schema {aim.label}, but the model goes to {run.target.label}, and {cause}.",
        f"To build a copy, let the model's schema follow the run's: {_example(run, earlier)}. If the table is this "
        "run's own, run once with take_over=True, or --take-over.",
    )


def _example(run: Run, earlier: Name | None) -> str:
    if run.model.definition.arguments.get("schema"):
        return "leave the schema out of target"
    own, production = literal(run.target.schema.text), literal(earlier.text if earlier else "...")
    return f"config(schema={own} if target.schema == {production} else none), or the like in generate_schema_name"
