"""Choosing a run's mode."""

from __future__ import annotations

from dataclasses import dataclass, replace

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.result import Mode
from airflow_incremental.engine.sources.user_sql import run_hooks
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Backfill
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Table

PROTECTED_REMEDY = "Set allow_full_refresh=True (remove full_refresh=false from config) for one run."


@dataclass(frozen=True)
class Plan:
    """
    :param existing: what stands under the target's name.
    :param rebuild_key: the request to rebuild that this run serves, or that an earlier one served.
    :param already_applied: there is nothing to do, since this task instance has appended its rows before.
    """

    mode: Mode
    reason: str
    existing: Table | None
    rebuild_key: str | None = None
    already_applied: bool = False

    @property
    def is_incremental(self) -> bool:
        return self.mode == "incremental"

    @property
    def kept_table(self) -> Table | None:
        """The table that the rows go into as it stands, unless one is built or rebuilt."""
        return None if self.mode == "full_refresh" else self.existing


def plan_after_hooks(run: Run, *, may_rebuild: bool = True) -> Plan:
    with run.report.step("plan"):
        plan = decide(run, may_rebuild=may_rebuild)
    if not plan.already_applied and run_hooks(run, "pre_hook", incremental=plan.is_incremental, in_transaction=True):
        # A hook may have emptied or altered the target.
        return decide(run, may_rebuild=may_rebuild)
    return plan


def decide(run: Run, *, may_rebuild: bool = True) -> Plan:
    """:param may_rebuild: False between batches, when the time to heed a request for a full refresh has passed."""
    plan, window = _ordinary_plan(run, may_rebuild), _backfill(run)
    if window is None or plan.mode == "full_refresh" or run.options.strategy == "microbatch":
        return plan
    if plan.mode == "create" and not run.options.checkpoint_column:
        # Later runs would take the one window for all that there is.
        return replace(plan, reason=f"{plan.reason}, so all rows are loaded and not only the window {window}")
    return Plan("backfill", window.reason, plan.existing)


def _ordinary_plan(run: Run, may_rebuild: bool) -> Plan:
    options, existing = run.options, catalog.inspect(run.session, run.target)
    asked = options.full_refresh and options.allow_full_refresh and options.materialized != "snapshot"
    rebuild_key = run.task.rebuild_key if run.task and asked else None
    if existing is None:
        return Plan("create", "the target does not exist yet", None, rebuild_key)
    _check_usable(run, existing)
    if not options.keeps_rows:
        return Plan("full_refresh", f"the model is materialized as a {options.materialized}", existing)
    if existing.is_view:
        return Plan("full_refresh", "the target is a view and must become a table", existing, rebuild_key)
    if asked and may_rebuild and not (run.task and store.has_rebuilt(run.session, run.target, run.task)):
        return Plan("full_refresh", "a full refresh was asked for", existing, rebuild_key)
    if catalog.is_empty(run.session, run.target):
        return Plan("create", "the target is empty", existing, rebuild_key)
    plan = Plan("incremental", _why_not_rebuilt(run), existing, rebuild_key)
    if run.task and appends_blindly(run, plan) and store.has_appended(run.session, run.target, run.task):
        return replace(
            plan, reason="this task instance has appended its rows before: nothing to do", already_applied=True
        )
    return plan


def appends_blindly(run: Run, plan: Plan) -> bool:
    """Whether nothing in the model would keep a second try from appending the same rows."""
    options = run.options
    is_plain_append = options.materialized == "incremental" and options.strategy == "append" and plan.mode != "backfill"
    # A first load cannot tell: its incremental branch may not render yet.
    return is_plain_append and not options.checkpoint_column and not (plan.is_incremental and run.model.reads_this)


def _backfill(run: Run) -> Backfill | None:
    options, asked = run.options, run.model.definition.backfill
    if asked is None:
        return None
    if options.materialized != "incremental" or not (options.event_time or options.checkpoint_column):
        if asked.is_optional:
            return None
        raise IncrementalError(
            "only an incremental model with an event_time or a checkpoint_column has windows to backfill.",
            "Set event_time to the column that the window applies to, or use full_refresh.",
        )
    if options.full_refresh and options.allow_full_refresh:
        raise IncrementalError(
            "both a backfill and a full refresh were asked for, and the full refresh would replace all rows.",
            "Ask for one of them.",
        )
    return asked


def _why_not_rebuilt(run: Run) -> str:
    if run.model.definition.backfill and not _backfill(run):
        return "the target has rows, and the model has no windows to backfill"
    if not run.options.full_refresh:
        return "the target has rows"
    if run.options.materialized == "snapshot":
        return "a full refresh leaves a snapshot's history alone"
    if not run.options.allow_full_refresh:
        return "allow_full_refresh is false, which protects the table from the full refresh that was asked for"
    return "this DAG run or backfill has already rebuilt the table"


def _check_usable(run: Run, existing: Table) -> None:
    if not (existing.is_table or existing.is_view):
        raise IncrementalError(
            "the target exists, but is not a table or a plain view.", "Drop it, or choose another target."
        )
    if existing.hides_rows:
        raise IncrementalError(
            "row security would hide part of the target from this role.",
            "Run the model as the table's owner without FORCE ROW LEVEL SECURITY, or as a role with BYPASSRLS.",
        )
    if existing.is_table and run.options.materialized == "view":
        if not run.options.allow_full_refresh:
            raise IncrementalError("a view cannot replace this table, which is protected.", PROTECTED_REMEDY)
        if not run.options.full_refresh and store.last_success(run.session, run.target) is None:
            raise IncrementalError(
                "the model is a view, but the target is a table that no recorded run built.",
                "Run once with full_refresh to drop the table and its rows, or choose another target.",
            )
