"""A ``test`` materialization that wraps dbt's own. The elementary package keeps samples of failing rows with one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.dbt.tables import ResultTable
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.rendering import RenderContext, Subject
from airflow_incremental.project.compiling.compiler import Compiler
from airflow_incremental.project.descriptions import described_facts
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext

# How many rows failed, whether that warns, and whether it fails the test.
Verdict = tuple[int | float, bool, bool]


def run(
    project: ProjectContext,
    macro: str,
    test: Node,
    render_context: RenderContext,
    sql: str,
    judge: Callable[[], Verdict],
) -> None:
    """Call the wrapping ``macro``. Where that calls dbt's materialization, ``judge`` runs the test's ``sql``."""
    database = render_context.connection["database"]
    model = {**described_facts(project, test, database), "compiled_code": sql}
    this = TableReference(database, project.target["schema"], test.name)
    compiler = Compiler(project, test, render_context, Subject(this, Config({}, model["config"])))
    context, stored = compiler.context, []

    def own_materialization() -> dict[str, Any]:
        context["store_result"]("main", {}, ResultTable(("failures", "should_warn", "should_error"), [judge()]))
        stored.append(context["load_result"]("main"))
        return {"relations": []}

    context |= {"model": model, "sql": sql, "compiled_code": sql, "materialization_test_default": own_materialization}
    compiler.text(f"{{% do {macro}() %}}", "the test materialization")
    if not stored or stored[-1] is not context["load_result"]("main"):
        raise IncrementalError(
            f"{macro} evaluates the test with custom logic, which is not supported.",
            "Make it return the result of dbt.materialization_test_default().",
        )
