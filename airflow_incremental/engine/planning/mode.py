"""Choosing a run's mode."""

from __future__ import annotations

from dataclasses import replace

from airflow_incremental.engine import strategies
from airflow_incremental.engine.context import Decision, Run
from airflow_incremental.engine.history import store
from airflow_incremental.engine.planning import claims
from airflow_incremental.engine.table import hooks, seed_state
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Backfill
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.catalog import Table
from airflow_incremental.sql import tables


def decide_after_hooks(run: Run) -> Decision:
    """Run ``pre_hook``, and choose the mode for the target as that leaves it."""
    with run.log.step("plan"):
        decision = decide(run)
    if decision.already_applied or not any(hook.transaction for hook in run.options.pre_hook):
        return decision
    hooks.run_each(run, "pre_hook", incremental=decision.is_incremental, in_transaction=True)
    return decide(run)


def decide(run: Run, *, may_rebuild: bool = True) -> Decision:
    """Choose the mode. Between batches ``may_rebuild`` is false, since the time for a full refresh has passed."""
    decision, window = _by_target(run, may_rebuild), _backfill(run)
    if window is None or decision.mode == "full_refresh":
        return _once_per_task(run, decision)
    if decision.mode == "create" and not (run.options.checkpoint_column or run.options.strategy == "microbatch"):
        # Later runs would take the one window for all that there is.
        reason = f"{decision.reason}, so all rows are loaded and not only the window {window}"
        return _once_per_task(run, replace(decision, reason=reason))
    return replace(decision, mode="backfill", reason=window.reason)


def _by_target(run: Run, may_rebuild: bool) -> Decision:
    options, existing = run.options, catalog.inspect(run.session, run.target)
    can_rebuild = options.allow_full_refresh and not strategies.choose(options).keeps_history
    asked = options.full_refresh and can_rebuild
    rebuild_key = run.task.rebuild_key if run.task and asked else None
    if existing is None:
        return Decision("create", "the target does not exist yet", None, rebuild_key)
    _check_usable(run, existing)
    claim = run.model.definition.claim
    if claim and may_rebuild and claims.is_taken_over(run, claim, existing) and can_rebuild:
        return Decision("full_refresh", "the table is taken over", existing, rebuild_key)
    if (seed := run.model.seed) and existing.is_table:
        if reason := seed_state.why_load(run):
            return Decision("full_refresh", reason, existing)
        reason = f"the table has the rows of {seed.label}: nothing to do"
        return Decision("incremental", reason, existing, already_applied=True)
    if not options.keeps_rows:
        return Decision("full_refresh", f"the model is materialized as a {options.materialized}", existing)
    if not existing.is_table:
        return Decision(
            "full_refresh", f"the target is a {existing.keyword} and must become a table", existing, rebuild_key
        )
    if asked and may_rebuild and not (run.task and store.has_rebuilt(run.session, run.target, run.task)):
        return Decision("full_refresh", "a full refresh was asked for", existing, rebuild_key)
    if catalog.is_empty(run.session, run.target):
        return Decision("create", "the target is empty", existing, rebuild_key)
    return Decision("incremental", _why_not_rebuilt(run), existing, rebuild_key, is_incremental=True)


def _once_per_task(run: Run, decision: Decision) -> Decision:
    """Tie the run to its task instance, if nothing in the model would keep a second try from appending again."""
    options = run.options
    appends = options.materialized == "incremental" and options.strategy == "append" and not options.checkpoint_column
    # A first load cannot tell whether it reads the target: its incremental branch may not render yet.
    if not (run.task and appends) or (decision.is_incremental and _surely_reads_target(run)):
        return decision
    if decision.is_incremental and store.has_appended(run.session, run.target, run.task):
        reason = "this task instance has appended its rows before: nothing to do"
        return replace(decision, reason=reason, applied_once=True, already_applied=True)
    return replace(decision, applied_once=True)


def _surely_reads_target(run: Run) -> bool:
    """Whether the query is written to look at the table. A wrong yes would double rows; a wrong no only delays some."""
    model = run.model
    if "this" not in model.names or model.asks_about_this:
        return model.asks_about_this
    return run.target in (tables.named_in(model.render(incremental=True).sql) or ())


def _backfill(run: Run) -> Backfill | None:
    options, asked = run.options, run.model.definition.backfill
    if asked is None:
        return None
    has_windows = options.strategy != "auto" and (options.event_time or options.checkpoint_column)
    if options.materialized != "incremental" or not has_windows:
        if asked.is_optional:
            return None
        if options.strategy == "auto":
            raise IncrementalError(
                "an auto model has no windows to backfill.", "Run it as usual: that updates all rows."
            )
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
    if strategies.choose(run.options).keeps_history:
        return "a full refresh leaves a snapshot's history alone"
    if not run.options.allow_full_refresh:
        return "allow_full_refresh is false, which protects the table from the full refresh that was asked for"
    return "this DAG run or backfill has already rebuilt the table"


def _check_usable(run: Run, existing: Table) -> None:
    if not (existing.is_table or existing.is_view or existing.is_materialized_view):
        raise IncrementalError("the target exists, but is not a table or a view.", "Drop it, or choose another target.")
    if existing.hides_rows:
        raise IncrementalError(
            "row security would hide part of the target from this role.",
            "Run the model as the table's owner without FORCE ROW LEVEL SECURITY, or as a role with BYPASSRLS.",
        )
    if existing.is_table and run.options.is_view and not run.options.allow_full_refresh:
        raise IncrementalError(
            "a view cannot replace this table, which is protected.",
            "Set allow_full_refresh=True (remove full_refresh=false from config) for one run.",
        )
    if _needs_consent(run, existing) and not (run.options.full_refresh or store.last_success(run.session, run.target)):
        kind = run.options.materialized.replace("_", " ") if run.options.is_view or run.model.seed else "table"
        raise IncrementalError(
            f"the model is a {kind}, but the target is a {existing.keyword} that no recorded run built.",
            f"Run once with full_refresh to drop the {existing.keyword} and its rows, or choose another target.",
        )


def _needs_consent(run: Run, existing: Table) -> bool:
    """Whether the run would drop something of another kind that may not be the model's. In a dbt project, as dbt."""
    options = run.options
    if run.model.seed:
        return not existing.is_table
    if options.materialized == "snapshot" or not run.model.definition.namespace.adopts_tables:
        if existing.is_materialized_view:
            return options.materialized != "materialized_view"
        return existing.is_table and options.is_view
    return False
