"""Choosing the way in which a scope's rows reach the target."""

from __future__ import annotations

from dataclasses import replace

from airflow_incremental.engine.scopes.base import Scope
from airflow_incremental.engine.table import outdated_views
from airflow_incremental.engine.write import in_place, incremental, materialized_view, swap, view
from airflow_incremental.engine.write.operations import DropViews, Plan
from airflow_incremental.postgres import catalog, locks
from airflow_incremental.postgres.tables import views
from airflow_incremental.postgres.tables.views import View


def plan_for(scope: Scope) -> Plan:
    """List the operations. Raises for what can be seen to fail without reading a row."""
    old = scope.decision.existing
    with scope.run.log.step("plan"):
        leaving = outdated_views.find(scope.run, scope.decision, scope.query.columns)
        plan = _choose(scope, leaving)
    return replace(plan, operations=[DropViews(old, leaving), *plan.operations]) if old and leaving else plan


def _choose(scope: Scope, leaving: list[View]) -> Plan:
    run, old = scope.run, scope.decision.existing
    if old and not old.is_table and old.owned and scope.lock.is_held:
        # The run of a table under it may have made it again since it was looked at, and must not from here on.
        views.hold(run.session, [run.target])
        old = catalog.inspect(run.session, run.target)
    if run.options.materialized == "view":
        return view.plan(scope, old)
    if run.options.materialized == "materialized_view":
        return materialized_view.plan(scope, old)
    if table := scope.decision.kept_table:
        return incremental.plan(scope, table, leaving)
    if old is None or not old.is_table:
        return swap.plan(scope, old)
    if old.owned and scope.lock.is_held:
        # What is carried over must not change while the new table is built.
        locks.hold_definition(run.session, old)
        old = catalog.existing(run.session, run.target)
    obstacle = swap.obstacle(scope, old, leaving)
    return in_place.plan(scope, old, leaving, obstacle) if obstacle else swap.plan(scope, old)
