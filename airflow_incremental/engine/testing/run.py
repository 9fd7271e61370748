"""Running several tests, each in a transaction of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_incremental.engine.project_sql import ProjectSql
from airflow_incremental.engine.testing import data_tests, source_freshness, unit_tests
from airflow_incremental.engine.testing.outcome import Outcome
from airflow_incremental.errors import IncrementalError, shortened
from airflow_incremental.project.node import Node

_JUDGES = {"test": data_tests.judge, "unit_test": unit_tests.judge, "source": source_freshness.judge}


def judge_all(sql: ProjectSql, nodes: Sequence[Node]) -> list[Outcome]:
    """Run tests, or check the freshness of sources. One failure does not hide the next."""
    return [
        replace(_judge(sql, node), unique_id=node.unique_id, source_table=None if node.is_test else node.target)
        for node in nodes
    ]


def _judge(sql: ProjectSql, node: Node) -> Outcome:
    log = sql.log
    try:
        with log.step(node.name):
            outcome = _JUDGES[node.kind](sql, node)
    except IncrementalError as error:
        if error.retryable:
            raise
        outcome = Outcome(node.name, "error", detail=shortened(log.redact(error.message(with_sample=False))))
    is_silenced = outcome.status == "warn" and node.is_test and sql.project.flags.is_silenced(data_tests.WARNING)
    say = log.say if outcome.status == "pass" or is_silenced else log.warn
    say(f"{outcome.status.upper()} {node.name}" + (f": {outcome.detail}" if outcome.detail else ""))
    return outcome
