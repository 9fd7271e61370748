"""The operator that proves a table right, and repairs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from airflow_incremental.engine.result import Result
from airflow_incremental.errors import IncrementalError, about
from airflow_incremental.internals import is_unresolved
from airflow_incremental.model.model import Definition
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.operators import assets
from airflow_incremental.operators.incremental import IncrementalOperator
from airflow_incremental.operators.replicate import ReplicateSchemaOperator
from airflow_incremental.operators.task import CancellableOperator, as_seen_by, failing_clearly, identify

if TYPE_CHECKING:
    from airflow_incremental.engine.verification import Verification
    from airflow_incremental.hooks.incremental import IncrementalHook


class VerifyOperator(CancellableOperator):
    """
    Compare a model's table with its whole query, return the counts, and fail if the table is wrong.

    A write since the model's last run is pending and not wrong, wherever that can be told.

    :param model: an ``IncrementalOperator`` of the same DAG, or a ``ReplicateSchemaOperator`` for all its tables.
    :param repair: rewrite the rows that are wrong. The task then fails only if some are left.
    """

    template_fields: Sequence[str] = ("repair",)
    ui_color = "#e3f2d9"

    def __init__(
        self, *, model: IncrementalOperator | ReplicateSchemaOperator, repair: bool | str = False, **kwargs: Any
    ) -> None:
        with about(kwargs.get("task_id", "")):
            if not isinstance(model, IncrementalOperator | ReplicateSchemaOperator):
                raise IncrementalError(
                    f"model= must be one IncrementalOperator or ReplicateSchemaOperator, not {type(model).__name__}.",
                    "To verify each of many mapped models, put this task and the model in a mapped task group.",
                )
            super().__init__(**kwargs)
            self.model_task_id = model.task_id
            self.repair = repair
            if self.get_dag() and model.get_dag() and self.dag is not model.dag:
                raise IncrementalError(
                    f"the model belongs to another DAG, {model.dag_id}.",
                    "Put both in one DAG, or call IncrementalHook.verify in a task of this one.",
                )
            if not (is_unresolved(repair) or "{" in str(repair)):
                read_flag("repair", repair)

    def execute(self, context: Context) -> dict[str, Any]:
        with failing_clearly(self.task_id):
            model: Any = self.dag.get_task(self.model_task_id).prepare_for_execution()
            seen = as_seen_by(model, context)
            model.render_template_fields(seen)
            definitions = model.definitions(seen) if model.loads_many_tables else [model.define(seen)]
            reports, failures = [], list[IncrementalError]()
            with self.hook_for(model.conn_id) as hook:
                for definition in definitions:
                    try:
                        found = self._verify(hook, definition, context)
                        reports.append(found.to_json())
                        failures += filter(None, [found.failure])
                    except IncrementalError as error:
                        if self._is_killed or not model.loads_many_tables:
                            raise
                        failures.append(error)
            report = {"tables": reports} if model.loads_many_tables else reports[0]
            if failures:
                # A failed task returns nothing, yet this is when the counts are wanted most.
                context["ti"].xcom_push(key="return_value", value=report)
                raise failures[0] if len(definitions) == 1 else _all_of(failures, len(definitions))
        return report

    def prepare_template(self) -> None:
        """Declare the outlet of a repair. Airflow calls this once the whole DAG file has run."""
        if self.repair:
            _outlet().declare(self)

    def _verify(self, hook: IncrementalHook, definition: Definition, context: Context) -> Verification:
        task = identify(context, self.task_id)
        with about(definition.target):
            found = hook.verify_model(definition, task, repair=read_flag("repair", self.repair))
            if found.repaired:
                _outlet().announce(self, context, hook, task, Result(found.target, "repair"), hook.target)
        return found


def _outlet() -> assets.Outlet:
    """An alias and not the asset itself, of which this task is seldom the producer."""
    return assets.Outlet(None, None, None)


def _all_of(failures: list[IncrementalError], tables: int) -> IncrementalError:
    return IncrementalError(
        "\n".join([f"{len(failures)} of {tables} tables differ or could not be verified.", *map(str, failures)]),
        retryable=all(error.retryable for error in failures),
    )
