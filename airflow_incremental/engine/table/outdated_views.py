"""A project's own views, when a model above them loses a column that they read, or gives it a type that breaks them."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.table import hook_columns
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, commas, literal
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.tables import views


def find(run: Run, decision: Decision, columns: Mapping[Name, Column]) -> list[views.View]:
    """
    List the views that the query's ``columns`` would break, in the order to create them.

    If anybody else's view is among them, the list is empty: the run then goes on to fail naming a view.
    """
    old = decision.existing
    if old is None or (decision.kept_table and run.options.schema_policy != "sync_all_columns"):
        return []
    stored = hook_columns.others(run, old, columns)
    lost = [column for column in stored.values() if column.name not in columns and not column.self_filling]
    # A bare literal takes the type of a column that stays.
    typed = {name: column for name, column in columns.items() if not (column.untyped and decision.kept_table)}
    retyped = [column for name, column in old.columns.items() if typed.get(name, column).type_sql != column.type_sql]
    own = run.model.views_below() if lost or retyped else set()
    if not own:
        return []

    def are_own(readers: list[views.View]) -> bool:
        return all(view.relation in own and view.movable for view in readers)

    outdated, affected = (views.dependents(run.session, old, changed) for changed in (lost, lost + retyped))
    doubtful = [view for view in affected if view not in outdated]
    if doubtful and are_own(affected) and not _would_work(run.session, old, {**old.columns, **typed}, doubtful):
        return affected
    return outdated if are_own(outdated) else []


def _would_work(session: Session, table: Table, columns: Mapping[Name, Column], readers: list[views.View]) -> bool:
    """Try the views on temporary namesakes, which come first in the search path, so that no reader is locked out."""
    schemas = commas(dict.fromkeys([table.relation.schema, *(view.relation.schema for view in readers)]))
    # The types are spelt for the present search path.
    path = session.value("select current_setting('search_path')") or "''"
    with session.attempt(lambda error: not error.retryable), session.savepoint(keep=False):
        session.execute(f"set local search_path = {schemas}, {path}")
        # By name and once they are locked, since the run of another table under them may be making them again.
        # LOCK TABLE refuses a materialized view.
        session.execute(";".join(f"explain select from {view.relation}" for view in readers))
        # Postgres leaves out the schemas that are in the search path.
        queries = [session.value(f"select pg_get_viewdef({literal(str(v.relation))}::regclass)") for v in readers]
        outputs = commas(f"null::{column.type_sql} as {name}" for name, column in columns.items())
        session.execute(f"create temporary view {table.relation.name} as select {outputs}")
        for view, query in zip(readers, queries, strict=True):
            session.execute(f"create temporary view {view.relation.name} as {query}")
        return True
    return False
