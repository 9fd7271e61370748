"""A generic or a singular test: a query for the rows that are wrong."""

from __future__ import annotations

import math
from dataclasses import replace
from decimal import Decimal

from airflow_incremental.engine.project_sql import ProjectSql, located
from airflow_incremental.engine.sources.user_sql import query_text
from airflow_incremental.engine.testing import stored_failures
from airflow_incremental.engine.testing.outcome import Outcome
from airflow_incremental.engine.testing.stored_failures import STAGE
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.project import settings
from airflow_incremental.project.compiling.test_wrapper import Verdict
from airflow_incremental.project.node import Node

# dbt's name for the warning of a test, by which a project's flags refer to it.
WARNING = "LogTestResult"

_SAMPLE_ROWS = 5
_SAMPLE_WIDTH = 500


def judge(sql: ProjectSql, test: Node) -> Outcome:
    session, kind = sql.session, settings.stored_as(test)
    target = stored_failures.prepare(sql, test) if kind else None
    with session.transaction(commit=bool(kind)):
        rendered = sql.project.render(test, sql.committing)
        limit = test.config.get("limit")
        rows = f"({query_text(rendered)}\n{'' if limit is None else f'limit {limit}'})"
        if not (kind and target):
            return _wrapped(sql, test, rendered, rows)
        # Readers of the last run's rows are kept waiting only for a copy, and not for the query.
        opening = f"create temporary {kind} {STAGE} as "
        with located(rendered, len(opening) + 1):
            session.execute(opening + rows)
        stored = f"table {STAGE}" if kind == "table" else rows
        stored_failures.replace(session, test, target, kind, stored, sql.run_schema)
        session.execute(f"drop {kind} {STAGE}")
    # Apart from the storing, since a project's test materialization may commit or roll back.
    with session.transaction(commit=False):
        outcome = _wrapped(sql, test, rendered, f"(table {target})")
    detail = outcome.detail and f"{outcome.detail}. The rows are in {target.label}"
    return replace(outcome, detail=detail, stored_in=target.label)


def _wrapped(sql: ProjectSql, test: Node, rendered: Rendered, rows: str) -> Outcome:
    found: list[Outcome] = []

    def verdict() -> Verdict:
        found.append(outcome := _measure(sql, test, rendered, rows))
        return outcome.failures, outcome.status != "pass", outcome.has_failed

    sql.project.wrap_test(test, sql.committing, query_text(rendered), verdict)
    return found[-1]


def _measure(sql: ProjectSql, test: Node, rendered: Rendered, rows: str) -> Outcome:
    config = {key: value for key, value in test.config.items() if value is not None}
    measure = config.get("fail_calc", "count(*)")
    warn_if, error_if = (f"{measure} {config.get(key, '!= 0')}" for key in ("warn_if", "error_if"))
    opening = f"select {measure}, {warn_if}, {error_if} from "
    with located(rendered, len(opening) + 1):
        count, should_warn, should_fail = sql.session.row(f"{opening}{rows} failing")
    if not isinstance(count, int | float | Decimal | None) or not math.isfinite(count or 0):
        raise IncrementalError(
            f"fail_calc at {test.place_of('fail_calc')} does not return a number.",
            "Use an expression such as count(*).",
        )
    has_failed = should_fail and str(config.get("severity", "error")).lower() == "error"
    if not (has_failed or should_warn):
        return Outcome(test.name, "pass")
    sql.log.sql(f"SQL of {test.name}", rendered.sql)
    for (row,) in sql.session.rows(f"select to_json(failing.*)::text from {rows} failing limit {_SAMPLE_ROWS}"):
        sql.log.say(f"Failing row: {sql.log.redact(row)[:_SAMPLE_WIDTH]}")
    count = int(count) if count == int(count or 0) else float(count or 0)
    detail = f"found {count:,}, at {test.file.place_of(*test.yaml_path) if test.yaml_path else test.file.label}"
    if not has_failed and sql.project.flags.is_error(WARNING):
        return Outcome(test.name, "fail", count, f"{detail}, and the project's flags turn warnings into errors")
    return Outcome(test.name, "fail" if has_failed else "warn", count, detail)
