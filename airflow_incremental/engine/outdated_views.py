"""A project's own views, when a model above them loses a column that they read."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.plan import Plan
from airflow_incremental.postgres import locks, views
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name


def drop(run: Run, plan: Plan, columns: Mapping[Name, Column]) -> None:
    """
    Their old definitions cannot come back, and their new ones need this model first. Their own runs make them again.

    If anybody else's view reads such a column too, nothing is dropped, and the run goes on to fail naming a view.

    :param columns: the query's.
    """
    old = plan.existing
    if old is None or (plan.kept_table and run.options.schema_policy != "sync_all_columns"):
        return
    lost = [column for column in old.columns.values() if column.name not in columns and not column.self_filling]
    own = run.model.views_below() if lost else set()
    readers = views.dependents(run.session, old, lost) if own else []
    if not readers or not all(view.relation in own and view.movable and view.keyword == "view" for view in readers):
        return
    drops = ";".join(f"drop view {view.relation}" for view in reversed(readers))
    locks.run_exclusively(run.session, drops, old, run.options.lock_wait, [view.oid for view in readers])
    names = ", ".join(view.relation.label for view in readers)
    run.report.warn(f"These views read a column that is gone, and are dropped until their own models run: {names}")
