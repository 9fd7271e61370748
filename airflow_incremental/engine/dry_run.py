"""What a run would do, found in a transaction that is rolled back. It takes no turn and runs no hook."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from psycopg2 import errorcodes

from airflow_incremental.engine import batches, failure
from airflow_incremental.engine.context import Run, Turn
from airflow_incremental.engine.forecast import Forecast, foresee_table, foresee_view
from airflow_incremental.engine.plan import Plan, decide
from airflow_incremental.engine.prepare import Prepared, prepare
from airflow_incremental.engine.result import Mode
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.errors import DatabaseError

# Only a lock that keeps every reader out can stand in the way.
_LOCK_WAIT = "1s"


@dataclass(frozen=True)
class Compiled:
    """:param failure: why the database refuses the query, if it does."""

    target: str
    mode: Mode
    sql: str
    failure: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def compile_query(run: Run) -> Compiled:
    with _looking(run):
        plan = decide(run)
    try:
        with _looking(run):
            prepared, _ = _prepare(run, plan)
    except IncrementalError as error:
        # The SQL is wanted most when it is wrong, or when the tables that it reads are yet to be built.
        if error.retryable or not run.report.compiled_sql:
            raise
        return Compiled(run.target.label, plan.mode, run.report.compiled_sql, run.report.redact(str(error)))
    return Compiled(run.target.label, prepared.plan.mode, run.report.redact(prepared.rendered.sql.strip()))


def forecast(run: Run) -> Forecast:
    with _looking(run):
        plan = decide(run)
    found = Forecast(run.target.label, plan.mode, plan.reason)
    if run.options.pre_hook:
        found.warnings.append("pre_hook was not run, so whatever it makes or changes is not taken into account.")
    try:
        with _looking(run):
            if run.options.materialized == "view":
                foresee_view(run, plan, found)
            else:
                foresee_table(run, *_prepare(run, plan), found)
    except IncrementalError as error:
        if error.retryable:
            raise
        found.failure = run.report.redact(str(error))
    return found


@contextmanager
def _looking(run: Run) -> Iterator[None]:
    try:
        # Not read-only, since the query is described through a temporary view.
        with run.session.transaction(commit=False):
            run.session.later(f"set local lock_timeout = '{_LOCK_WAIT}'")
            yield
    except DatabaseError as error:
        failure.explain(run, error)
        if error.code == errorcodes.LOCK_NOT_AVAILABLE:
            error.remedy = "Try again when that work has finished."
        raise


def _prepare(run: Run, plan: Plan) -> tuple[Prepared, list[Window]]:
    """Under microbatch, the first batch is prepared, and all that are due are returned."""
    if run.options.strategy != "microbatch":
        return prepare(run, plan), []
    now = Turn.now(run.session).clock
    windows = batches.schedule(run, plan, now).windows
    prepared = prepare(run, plan, windows[:1])
    if prepared.plan.mode == "full_refresh":
        return prepared, batches.schedule(run, prepared.plan, now).windows
    if asked := run.model.definition.backfill:
        return replace(prepared, plan=Plan("backfill", asked.reason, plan.existing)), windows
    return prepared, windows
