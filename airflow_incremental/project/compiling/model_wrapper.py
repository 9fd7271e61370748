"""
A materialization that lets dbt's own build the model, and then does more. The elementary package counts rows with one.

It runs as the model's last hook, where the call of dbt's materialization has nothing left to do. Whatever comes before
that call could have changed the table, so it is refused, and the run rolls back.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, cast

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.adapter import Warehouse
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.rendering import RenderContext, Subject
from airflow_incremental.project.compiling.compiler import Compiler
from airflow_incremental.project.node import Node
from airflow_incremental.project.overridden import Wrapper
from airflow_incremental.project.parsing.context import ProjectContext

CALL = "finish_materialization"
HOOK = f"{{% do {CALL}() %}}"


@dataclass
class _Gate:
    """The warehouse, closed until dbt's materialization has been called."""

    warehouse: Warehouse
    refusal: IncrementalError
    is_open: bool = False

    def __getattr__(self, name: str) -> Any:
        if not self.is_open and name in ("ask", "kind_of", "columns_of"):
            raise self.refusal
        return getattr(self.warehouse, name)


def run(project: ProjectContext, wrapper: Wrapper, node: Node, render_context: RenderContext, subject: Subject) -> None:
    if not render_context.warehouse:
        return
    refusal = IncrementalError(
        f"the materialization at {wrapper.place} builds the model with custom logic, which is not supported.",
        f"Make it call dbt.{wrapper.wrapped}() once, before it uses the database or changes the config.",
    )
    gate, config = _Gate(render_context.warehouse, refusal), Config({}, {**node.config, **subject.config.settings})
    gated = replace(render_context, warehouse=cast(Warehouse, gate))
    compiler = Compiler(project, node, gated, replace(subject, config=config))
    compiler.keep_notes()

    def own_materialization() -> dict[str, Any]:
        if gate.is_open or config.calls:
            raise refusal
        gate.is_open = True
        kind = "view" if node.config.get("materialized") == "view" else "table"
        return {"relations": [compiler.context["this"].incorporate(type=kind)]}

    vars(own_materialization)["call_macro"] = own_materialization
    compiler.context[wrapper.wrapped] = own_materialization
    compiler.text(f"{{% do {wrapper.macro}() %}}", "the materialization")
    if not gate.is_open:
        raise refusal
