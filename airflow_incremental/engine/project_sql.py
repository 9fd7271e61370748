"""The SQL of a project that builds no model: its tests, and its on-run-start and on-run-end hooks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from airflow_incremental.engine.history import store
from airflow_incremental.engine.log import RunLog
from airflow_incremental.engine.sources.user_sql import query_text
from airflow_incremental.errors import IncrementalError, about, shortened
from airflow_incremental.model.jinja.rendering import RenderContext, Rendered
from airflow_incremental.model.options import parse
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.session import Session
from airflow_incremental.project.node import Node
from airflow_incremental.project.project import Project
from airflow_incremental.sql import lexer

_SAMPLE_ROWS = 5
_SAMPLE_WIDTH = 500


@dataclass(frozen=True)
class Outcome:
    """How a test ended. Its ``detail`` says what failed, without any row data."""

    test: str
    status: Literal["pass", "warn", "fail", "error"]
    failures: int | float = 0
    detail: str = ""


@dataclass(frozen=True)
class ProjectSql:
    project: Project
    session: Session
    render_context: RenderContext
    log: RunLog

    def test(self, tests: Sequence[Node]) -> list[Outcome]:
        """Run them all, so that one failure does not hide the next."""
        outcomes = []
        for test in tests:
            try:
                with self.log.step(test.name), self.session.transaction(commit=False):
                    outcome = self._judge(test)
            except IncrementalError as error:
                if error.retryable:
                    raise
                outcome = Outcome(
                    test.name, "error", detail=shortened(self.log.redact(error.message(with_sample=False)))
                )
            say = self.log.say if outcome.status == "pass" else self.log.warn
            say(f"{outcome.status.upper()} {test.name}" + (f": {outcome.detail}" if outcome.detail else ""))
            outcomes.append(outcome)
        return outcomes

    def operate(self, key: str, models: Sequence[Node]) -> None:
        """
        Run the hooks under ``on-run-start`` or ``on-run-end``. As in dbt, each commits by itself.

        :param models: those that the run builds. The hooks may count on their schemas.
        """
        targets = [self.render_context.locate(*name) for name in {node.schema: node.table for node in models}.items()]
        for target in targets:
            store.ensure(self.session, target, parse({}).lock_wait)
        schemas = [target.schema.text for target in targets]
        pairs = [(self.render_context.connection["database"], schema) for schema in schemas]
        for node in self.project.operations(key):
            with about(key), self.log.step(key):
                hook = self.project.render(node, self.render_context, schemas=schemas, database_schemas=pairs)
                if lexer.statements(hook.sql):
                    self.log.sql(key, hook.sql)
                    with _located(hook, 0):
                        self.session.execute(hook.sql)

    def _judge(self, test: Node) -> Outcome:
        config = {key: value for key, value in test.config.items() if value is not None}
        rendered = self.project.render(test, self.render_context)
        rows = f"({query_text(rendered)}\n{'limit ' + str(config['limit']) if 'limit' in config else ''}) failing"
        measure = config.get("fail_calc", "count(*)")
        warn_if, error_if = (f"{measure} {config.get(key, '!= 0')}" for key in ("warn_if", "error_if"))
        opening = f"select {measure}, {warn_if}, {error_if} from "
        with _located(rendered, len(opening) + 1):
            count, should_warn, should_fail = self.session.row(opening + rows)
        has_failed = should_fail and str(config.get("severity", "error")).lower() == "error"
        if not (has_failed or should_warn):
            return Outcome(test.name, "pass")
        self.log.sql(f"SQL of {test.name}", rendered.sql)
        for (row,) in self.session.rows(f"select to_json(failing.*)::text from {rows} limit {_SAMPLE_ROWS}"):
            self.log.say(f"Failing row: {self.log.redact(row)[:_SAMPLE_WIDTH]}")
        count = int(count) if count == int(count or 0) else float(count or 0)
        detail = f"found {count:,}, at {test.file.place_of(*test.yaml_path) if test.yaml_path else test.file.label}"
        return Outcome(test.name, "fail" if has_failed else "warn", count, detail)


@contextmanager
def _located(sql: Rendered, offset: int) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        if error.position is not None and 0 <= error.position - offset <= len(sql.sql):
            error.cause = f"{error.primary}, at {sql.excerpt(error.position - offset)}"
        raise
