"""
Keeping a run for one schema off the tables of runs for another.

A model may name a schema of its own, and is then the same table under ``--schema dev`` as in production. So the history
notes the schema that each run was given, and a table outside it is written only by runs for the same one as its last.
"""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history.store import RUN_SCHEMA, TABLE_NAME, exists, latest_of, table_for
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.names import Name, Relation, literal
from airflow_incremental.postgres.session import Session


def check(run: Run) -> None:
    """Raise if the target is not this run's to write."""
    run_schema = run.model.run_schema
    if run_schema is None or run_schema == run.target.schema or run.options.take_over:
        return
    earlier = _last_run_schema(run.session, run.target)
    if earlier == run_schema or not catalog.exists(run.session, run.target):
        return
    cause = f"runs for the schema {earlier.label} write that table" if earlier else _doubt(run, run_schema)
    if cause:
        own, production = literal(run.target.schema.text), literal(earlier.text if earlier else "...")
        raise IncrementalError(
            f"this run is for the schema {run_schema.label}, but the model goes to {run.target.label}, and {cause}.",
            f"To build a copy, let the model's schema follow the run's: config(schema={own} if target.schema == "
            f"{production} else none), or do the same in generate_schema_name. If this run should write that table, "
            "run once with take_over=True, or --take-over.",
        )


def _doubt(run: Run, run_schema: Name) -> str | None:
    """Why a table with no run's schema on record may be another schema's."""
    # As in dbt, the model's schema is named after the run's.
    if run.target.schema.text.startswith(f"{run_schema.text}_") or _was_built_with(run.session, run.target, run_schema):
        return None
    definition, dags = run.model.definition, _dags_that_built(run.session, run.target)
    if not dags:
        return (
            None
            if definition.namespace.adopts_tables
            else "the history does not show that a run for this schema built it"
        )
    # The command line runs a DAG's task with no task instance.
    dag = definition.context.get("dag")
    return None if dag and dag.dag_id in dags else f"the DAG {dags[0]} writes that table"


def _last_run_schema(session: Session, target: Relation) -> Name | None:
    """The schema that was given to the latest run or batch that has one on record."""
    if not exists(session, table_for(target)):
        return None
    rows = session.rows(f"""select resume->'{RUN_SCHEMA}'->>'schema'
        from ({latest_of(target, ["success", "progress"], f"resume ? '{RUN_SCHEMA}'")}) latest""")
    return Name(rows[0][0]) if rows else None


def _dags_that_built(session: Session, target: Relation) -> list[str]:
    """The ids of those that have written the table, the latest first."""
    table = table_for(target)
    if not exists(session, table):
        return []
    rows = session.rows(f"""select dag_id from {table}
        where target = {literal(target.name.text)} and status in ('success', 'progress') and dag_id is not null
        group by 1 order by max(id) desc""")
    return [dag_id for (dag_id,) in rows]


def _was_built_with(session: Session, target: Relation, schema: Name) -> bool:
    """Whether the DAG run or command that last wrote the table also wrote one in the schema, and recorded none."""
    other = Relation(schema, Name(TABLE_NAME))
    if not (exists(session, table_for(target)) and exists(session, other)):
        return False
    # A command has no id, but runs its models one right after the other.
    span = "tstzrange({0}.finished_at - ({0}.duration + 60) * interval '1 second', {0}.finished_at)".format
    return bool(
        session.value(f"""select exists (
        select from ({latest_of(target, ["success"])}) latest, {other} other
        where other.status = 'success' and other.resume->'{RUN_SCHEMA}' is null
            and (other.dag_id, other.run_id) is not distinct from (latest.dag_id, latest.run_id)
            and (other.run_id is not null or {span("other")} && {span("latest")}))""")
    )
