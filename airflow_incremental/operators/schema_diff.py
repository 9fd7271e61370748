"""The operator that guards a model against schema drift."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

from airflow.sdk import Context

from airflow_incremental.engine.result import ChangeKind, SchemaDiff
from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.internals import on_new_dependency
from airflow_incremental.operators.incremental import TEMPLATED_OPTIONS, IncrementalOperator
from airflow_incremental.operators.task import CancellableOperator, as_seen_by, failing_clearly, identify


class SchemaDiffOperator(CancellableOperator):
    """
    Compare a model's columns with its table's, change nothing, and return the differences.

    It runs after the tasks that its model waits for, by the model's trigger rule. With no table yet, or when this
    DAG run rebuilds the table, it reports and passes.

    :param model: the ``IncrementalOperator`` to guard.
    :param fail_on: any of ``added``, ``removed`` and ``changed``. By default, whatever would fail the model's run.
    """

    ui_color = "#f5ecd0"

    def __init__(
        self, *, model: IncrementalOperator, fail_on: ChangeKind | Sequence[ChangeKind] | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(model, IncrementalOperator):
            raise IncrementalError(
                f"model= must be one IncrementalOperator, not {type(model).__name__}.",
                "To guard each of many mapped models, put the guard and the model in a mapped task group.",
                model=kwargs.get("task_id", ""),
            )
        # Under a stricter rule the guard could be skipped, and its model then run unguarded.
        super().__init__(**{"trigger_rule": model.trigger_rule, **kwargs})
        kinds = [fail_on] if isinstance(fail_on, str) else fail_on
        for kind in kinds or ():
            if kind not in get_args(ChangeKind):
                remedy = did_you_mean(str(kind), get_args(ChangeKind))
                raise IncrementalError(f"fail_on cannot include {kind!r}.", remedy, model=self.task_id)
        self.model_task_id = model.task_id
        self.fail_on = kinds
        self._inherited: set[str] = set()
        if self.get_dag():
            # The model's dependencies may be declared after this line.
            on_new_dependency(model, "upstream", self._follow_model)
            on_new_dependency(self, "downstream", self._follow_model)
            self._follow_model()

    def prepare_template(self) -> None:
        """Take on the model's final dependencies. Airflow calls this once the whole DAG file has run."""
        self._follow_model()

    def execute(self, context: Context) -> dict[str, Any]:
        model = self.dag.get_task(self.model_task_id)
        assert isinstance(model, IncrementalOperator)
        fields = ("conn_id", "target", *TEMPLATED_OPTIONS)
        seen_by_model = as_seen_by(model, context)
        rendered = {name: model.render_template(getattr(model, name), seen_by_model) for name in fields}
        with failing_clearly(rendered["target"]):
            definition = model.define(seen_by_model, rendered)
            with self.hook_for(rendered["conn_id"]) as hook:
                diff = hook.diff(definition, identify(context, model.task_id))
            self._report(diff)
            if failure := self._failure(diff):
                # A failed task returns nothing, yet this is when the diff is wanted most.
                context["ti"].xcom_push(key="return_value", value=diff.to_json())
                raise failure
        return diff.to_json()

    def _report(self, diff: SchemaDiff) -> None:
        self.log.info("%s: the mode of the next run is %s, because %s", diff.target, diff.mode, diff.reason)
        for change in diff.changes:
            self.log.info("Schema difference: %s", change.forecast)
        if not diff.changes:
            self.log.info("No schema changes")

    def _failure(self, diff: SchemaDiff) -> IncrementalError | None:
        if self.fail_on is None:
            return IncrementalError(diff.failure) if diff.failure else None
        refused = [change.difference for change in diff.changes if change.kind in self.fail_on]
        if not refused or diff.is_fresh_start:
            return None
        return IncrementalError(
            f"{'; '.join(refused)} (fail_on={list(self.fail_on)}).",
            "Change the query back, change fail_on, or rebuild the table with full_refresh.",
        )

    def _follow_model(self) -> None:
        """Wait for what the model waits for, apart from other guards and whatever comes after this one."""
        tasks = self.dag.task_dict
        wanted = {
            task_id
            for task_id in self._awaited_by(self.model_task_id) - self.get_flat_relative_ids(upstream=False)
            if getattr(tasks[task_id], "model_task_id", None) != self.model_task_id
        }
        for task_id in self._inherited - wanted:
            self.upstream_task_ids.discard(task_id)
            tasks[task_id].downstream_task_ids.discard(self.task_id)
        added = wanted - self.upstream_task_ids
        self._inherited = self._inherited & wanted | added
        self.set_upstream([tasks[task_id] for task_id in added])

    def _awaited_by(self, task_id: str) -> set[str]:
        """A task's upstream tasks, past branches: one that picks the model would skip the guard, and so the model."""
        tasks, awaited = self.dag.task_dict, set()
        for upstream in tasks[task_id].upstream_task_ids:
            awaited |= self._awaited_by(upstream) if hasattr(tasks[upstream], "do_branch") else {upstream}
        return awaited
