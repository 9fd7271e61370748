"""The tasks that an ``IncrementalTaskGroup`` makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from airflow_incremental.errors import IncrementalError, about
from airflow_incremental.model.model import Definition
from airflow_incremental.operators import params
from airflow_incremental.operators.incremental import IncrementalOperator, known_at_parse_time
from airflow_incremental.operators.task import CancellableOperator, failing_clearly, with_start
from airflow_incremental.project.node import Node
from airflow_incremental.project.project import Project

if TYPE_CHECKING:
    from airflow_incremental.engine.project_sql import Outcome, ProjectSql
    from airflow_incremental.hooks.incremental import IncrementalHook


class ProjectModelOperator(IncrementalOperator):
    """Runs one model or snapshot of a project. With ``auto``, a ``table`` model runs under that strategy."""

    def __init__(self, *, project: Project, node: Node, auto: bool = False, **kwargs: Any) -> None:
        self.project = project
        self.node = node
        self.auto = auto
        super().__init__(target=node.target, sql=node.source, **kwargs)

    def define(self, context: Mapping[str, Any], rendered: Mapping[str, Any] | None = None) -> Definition:
        asked = super().define(context, rendered)
        return replace(asked, template=self.node.template, namespace=self.project.namespace(self.node, auto=self.auto))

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
        self._project = project
        self._nodes = nodes

    def execute(self, context: Context) -> None:
        with failing_clearly(self.task_id), self.hook_for(self.conn_id) as hook:
            self.run_with(hook, context)

    def run_with(self, hook: IncrementalHook, context: Context) -> None:
        with about(self.task_id), hook.project_sql(self._project, with_start(context)) as sql:
            self._run(sql)

    def _run(self, sql: ProjectSql) -> None:
        raise NotImplementedError


class ProjectTestOperator(ProjectSqlOperator):
    """
    Runs tests, and leaves the outcome of each in its XCom.

    :param subject: what they are about, or the one test itself if that is about several tables.
    """

    # By ``tested_tables`` the page knows such a task, and whose state its outcomes count for.
    template_fields: Sequence[str] = ("conn_id", "tested_tables")
    ui_color = "#e3f2d9"
    _outcomes: Sequence[Outcome] = ()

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
            context["ti"].xcom_push(key="return_value", value=list(map(asdict, self._outcomes)))

    def _run(self, sql: ProjectSql) -> None:
        self._outcomes = sql.test(self._nodes)
        if failed := [f"{each.test}: {each.detail}" for each in self._outcomes if each.status in ("fail", "error")]:
            raise IncrementalError(
                "\n".join([f"{len(failed)} of {len(self._outcomes)} tests failed.", *failed]),
                "The log has their SQL and sample rows. Fix the data or the model, or set severity: warn.",
            )


class ProjectHookOperator(ProjectSqlOperator):
    """Runs a project's hooks. ``key`` is ``on-run-start`` or ``on-run-end``."""

    def __init__(self, *, key: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._key = key

    def _run(self, sql: ProjectSql) -> None:
        sql.operate(self._key, self._nodes)
