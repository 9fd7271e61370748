"""What the operators need from Airflow's side of a task."""

from __future__ import annotations

import hashlib
import json
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from airflow_incremental.engine.task import Task
from airflow_incremental.errors import IncrementalError, about
from airflow_incremental.hooks import secrets

if TYPE_CHECKING:
    from airflow_incremental.hooks.incremental import IncrementalHook

# What fits beside the time and the level in the log view of a laptop.
_LOG_WIDTH = 80


class PermanentError(IncrementalError, AirflowFailException):
    """An error that a retry cannot cure, so Airflow does not try."""


class CancellableOperator(BaseOperator):
    """An operator whose work on the server ends when its task is killed."""

    _hook: IncrementalHook | None = None
    _is_killed = False

    def pre_execute(self, context: Any) -> None:
        """Have a failure's message logged last. Only a callback runs after Airflow has logged the traceback."""
        self.on_failure_callback = [*self.on_failure_callback, self._log_failure]
        self.on_retry_callback = [*self.on_retry_callback, self._log_failure]

    def _log_failure(self, context: Context) -> None:
        if isinstance(error := context.get("exception"), IncrementalError):
            # Airflow has opened a group, which is shown folded.
            self.log.info("::endgroup::")
            # A secret that is cut in two would no longer be recognised.
            for line in secrets.hidden(str(error)).splitlines():
                for part in textwrap.wrap(line, _LOG_WIDTH, break_long_words=False, break_on_hyphens=False):
                    self.log.error("%s", part)

    def on_kill(self) -> None:
        self._is_killed = True
        if self._hook:
            self._hook.cancel()

    @contextmanager
    def hook_for(self, conn_id: str) -> Iterator[IncrementalHook]:
        # The database drivers take a while to import, and parsing a DAG has no use for them.
        from airflow_incremental.hooks.incremental import IncrementalHook

        self._hook = hook = IncrementalHook(conn_id)
        try:
            # On SIGTERM Airflow only calls on_kill, which may have found nothing to cancel yet.
            if self._is_killed:
                raise IncrementalError("the run was cancelled.", retryable=True)
            yield hook
        finally:
            self._hook = None


@contextmanager
def failing_clearly(model: str) -> Iterator[None]:
    """Fail the task with one message, free of the engine's own stack."""
    try:
        with about(model):
            yield
    except IncrementalError as error:
        kind = IncrementalError if error.retryable else PermanentError
        raise kind(
            error.cause, error.remedy, sample=error.sample, retryable=error.retryable, model=error.model
        ) from None


def with_start(context: Mapping[str, Any]) -> dict[str, Any]:
    """The context, with dbt's ``run_started_at``."""
    return {**context, "run_started_at": context["dag_run"].start_date or context["dag_run"].run_after}


def as_seen_by(model: Any, context: Context) -> Context:
    """Another task's context, with the model's own params."""
    # Reading a param that has no default would raise, though the conf gives it a value.
    return {**context, "params": {**context["params"], **model.params.dump(), **(context["dag_run"].conf or {})}}


def identify(context: Mapping[str, Any], task_id: str) -> Task:
    ti, dag_run = context["ti"], context["dag_run"]
    # A run id can be used again after its run is deleted; the time sets the two apart.
    run_key = rebuild_key = f"{ti.dag_id} {ti.run_id} {dag_run.run_after.timestamp()}"
    if dag_run.run_type == "backfill":
        request = json.dumps([dag_run.conf, dag_run.triggering_user_name], sort_keys=True, default=str)
        rebuild_key = f"{ti.dag_id} backfill {hashlib.sha256(request.encode()).hexdigest()[:16]}"
    map_index = -1 if ti.map_index is None else ti.map_index
    return Task(ti.dag_id, ti.run_id, task_id, map_index, ti.try_number, run_key, rebuild_key)
