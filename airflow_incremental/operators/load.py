"""What the operators that load tables have in common."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, ClassVar

from airflow.sdk import Context

from airflow_incremental.errors import IncrementalError, shortened
from airflow_incremental.hooks import secrets
from airflow_incremental.operators import assets, metrics, params
from airflow_incremental.operators.link import TableLink
from airflow_incremental.operators.task import CancellableOperator, PermanentError, failing_clearly

# The key of the XCom in which a failed task leaves its message.
ERROR_KEY = "error"


class LoadOperator(CancellableOperator):
    """An operator that the DAG's params can ask to rebuild or backfill, and whose tables are assets."""

    template_fields_renderers: ClassVar[dict[str, str]] = {"compiled_sql": "sql", "vars": "json"}
    overwrite_rtif_after_execution = True
    operator_extra_links = (TableLink(),)
    ui_color = "#cfe8f5"
    loads_many_tables: ClassVar[bool] = False

    _outlet: assets.Outlet

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """Declare a mapped task's params and outlet. Airflow builds its operator only when it runs."""
        mapped = super().partial(**kwargs)
        if mapped.kwargs.get("dag"):
            params.declare(mapped.kwargs["dag"])
            assets.declare_mapped(mapped.kwargs)
        return mapped

    def execute(self, context: Context) -> dict[str, Any]:
        try:
            with failing_clearly(self._subject):
                return self._load(context)
        except BaseException as error:
            metrics.failed(self.dag_id, self.task_id)
            if isinstance(error, IncrementalError):
                _push_error(context, error)
            # Airflow 3.2 cannot store the fields of a try that is to be retried, and would log that as a second error.
            is_last_try = isinstance(error, PermanentError) or context["ti"].try_number > context["ti"].max_tries
            self.overwrite_rtif_after_execution = is_last_try
            raise

    def prepare_template(self) -> None:
        """Declare the params and the outlet. Airflow calls this once the whole DAG file has run."""
        self._declare()

    def _declare(self) -> None:
        params.declare(self.dag)
        self._outlet.declare(self)

    @property
    def _subject(self) -> str:
        """What its errors are about."""
        return self.task_id

    def _load(self, context: Context) -> dict[str, Any]:
        raise NotImplementedError


def _push_error(context: Context, error: IncrementalError) -> None:
    """Leave the message for the page. The history lacks a failure that came before the run or after its commit."""
    message = shortened(secrets.hidden(error.message(with_sample=False).removeprefix(f"{error.model}: ")))
    # A failure to store it must not take the place of the error itself.
    with suppress(Exception):
        context["ti"].xcom_push(key=ERROR_KEY, value={"version": 1, "message": message})
