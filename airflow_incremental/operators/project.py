"""The tasks that an ``IncrementalTaskGroup`` makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from airflow_incremental.errors import IncrementalError, about
from airflow_incremental.model.model import Definition
from airflow_incremental.operators import params, reports
from airflow_incremental.operators.incremental import IncrementalOperator, known_at_parse_time
from airflow_incremental.operators.task import CancellableOperator, failing_clearly, with_start
from airflow_incremental.project.invocation.report import Report
from airflow_incremental.project.node import Node
from airflow_incremental.project.project import Project

if TYPE_CHECKING:
    from airflow_incremental.engine.project_sql import ProjectSql
    from airflow_incremental.hooks.incremental import IncrementalHook


class ProjectModelOperator(IncrementalOperator):
    """Runs one model or snapshot of a project. With ``auto``, a ``table`` model runs under that strategy."""

    def __init__(self, *, project: Project, node: Node, auto: bool = False, **kwargs: Any) -> None:
        self.project = project
        self.node = node
        self.auto = auto
        super().__init__(target=node.target, sql=node.source, **kwargs)
        # Airflow builds a validator for each field, twice in every task. The page knows a model by its schema field.
        fields = (name for name in self.template_fields if name == "schema" or getattr(self, name) is not None)
        self.template_fields = tuple(fields)

    def define(self, context: Mapping[str, Any], rendered: Mapping[str, Any] | None = None) -> Definition:
        asked = super().define(context, rendered)
        return replace(asked, template=self.node.template, namespace=self.project.namespace(self.node, auto=self.auto))

    @property
    def reported_nodes(self) -> Sequence[Node]:
        return [self.node]

    def _load(self, context: Context) -> dict[str, Any]:
        with reports.reporting(self, context) as (context, report):
            figures = report.returned = super()._load(context)
        return figures

    def prepare_template(self) -> None:
        """Declare the params. Airflow calls this once the whole DAG file has run, which may have replaced them."""
        params.declare(self.dag)

    def _declare(self) -> None:
        # Airflow copies a DAG's params several times for each later task, so the group adds ours after its tasks.
        self._outlet.declare(self)

    def _check(self, options: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in options.items() if value is not None}
        self.project.namespace(self.node, auto=self.auto).check(known_at_parse_time(given))
        return {}


class ProjectSqlOperator(CancellableOperator):
    """Runs SQL of a project that builds no model."""

    template_fields: Sequence[str] = ("conn_id",)

    def __init__(self, *, conn_id: str, project: Project, nodes: Sequence[Node], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.project = project
        self._nodes = nodes

    @property
    def reported_nodes(self) -> Sequence[Node]:
        """Those that have an entry in dbt's ``results``."""
        return [node for node in self._nodes if node.is_test]

    def execute(self, context: Context) -> None:
        with failing_clearly(self.task_id), self.hook_for(self.conn_id) as hook:
            self.run_with(hook, context)

    def run_with(self, hook: IncrementalHook, context: Context) -> None:
        with about(self.task_id), reports.reporting(self, context) as (context, report):
            is_rebuild = reports.is_full_refresh(self, context)
            with hook.project_sql(self.project, with_start(context), full_refresh=is_rebuild) as sql:
                self._run(sql, report)

    def _run(self, sql: ProjectSql, report: Report) -> None:
        raise NotImplementedError


class ProjectTestOperator(ProjectSqlOperator):
    """
    Runs data tests or unit tests, and leaves the outcome of each in its XCom.

    :param subject: what they are about, or the one test itself if that is about several tables.
    """

    # By ``tested_tables`` the page knows such a task, and whose state its outcomes count for.
    template_fields: Sequence[str] = ("conn_id", "tested_tables")
    ui_color = "#e3f2d9"
    outcomes: Sequence[Mapping[str, Any]] = ()
    _noun = "tests"
    _remedy = "The log has their SQL and sample rows. Fix the data or the model, or set severity: warn."

    def __init__(self, *, subject: Node | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        tested = [subject] if subject else []
        if subject and subject.is_test:
            tested = [subject.owner] if subject.owner else subject.parents
        self.tested_tables = [node.target for node in tested if node.table and not node.is_ephemeral]

    def execute(self, context: Context) -> None:
        try:
            super().execute(context)
        finally:
            # A failed task returns nothing, yet that is when the outcomes are wanted most.
            context["ti"].xcom_push(key="return_value", value=list(self.outcomes))

    def _run(self, sql: ProjectSql, report: Report) -> None:
        # It needs the database driver, which parsing a DAG has no use for.
        from airflow_incremental.engine.testing.run import judge_all

        outcomes = judge_all(sql, self._nodes)
        self.outcomes = report.returned = list(map(asdict, outcomes))
        if failed := [f"{each.test}: {each.detail}" for each in outcomes if each.has_failed]:
            summary = f"{len(failed)} of {len(outcomes)} {self._noun} failed."
            raise IncrementalError("\n".join([summary, *failed]), self._remedy)


class ProjectUnitTestOperator(ProjectTestOperator):
    """Runs the unit tests of one model, before it."""

    _noun = "unit tests"
    _remedy = "The log has the rows that differ. Fix the model or the test."


class ProjectFreshnessOperator(ProjectTestOperator):
    """Judges the age of each table of one source."""

    _noun = "freshness checks"
    _remedy = "Find out why no new rows arrive, or change the source's freshness limits."

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tested_tables = [node.target for node in self._nodes if node.table]

    def run_with(self, hook: IncrementalHook, context: Context) -> None:
        if context["dag_run"].run_type == "backfill":
            self.log.info("Source freshness is not checked in a backfill run.")
        else:
            super().run_with(hook, context)


class ProjectFunctionOperator(ProjectSqlOperator):
    """Creates or replaces one SQL function."""

    @property
    def reported_nodes(self) -> Sequence[Node]:
        return self._nodes

    def _run(self, sql: ProjectSql, report: Report) -> None:
        sql.define(self._nodes[0])


class ProjectHookOperator(ProjectSqlOperator):
    """Runs a project's hooks. ``key`` is ``on-run-start`` or ``on-run-end``."""

    def __init__(self, *, key: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._key = key

    def _run(self, sql: ProjectSql, report: Report) -> None:
        sql.operate(self._key, self._nodes)
