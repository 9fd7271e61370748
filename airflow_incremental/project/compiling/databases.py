"""The database that a node belongs in, which must be the connection's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airflow_incremental.model.jinja.dbt.adapter import check_database
from airflow_incremental.model.jinja.rendering import RenderContext
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.parsing.value_renderer import plain_renderer


def refuse_another(project: ProjectContext, node: Node, render_context: RenderContext) -> None:
    """Left to the run, since a project's ``generate_database_name`` mostly reads the connection."""
    if render_context.warehouse:
        database = node.config.get("target_database") or _generated(project, node, render_context)
        check_database(database, render_context.warehouse, node.name)


def _generated(project: ProjectContext, node: Node, render_context: RenderContext) -> Any:
    custom, package = node.config.get("database"), node.package.name
    macro = project.library.variant("generate_database_name", package)
    if macro is None or node.kind == "source":
        return custom
    target = {**render_context.connection, **project.target}
    offline = replace(render_context, connection=target, warehouse=None)
    values = plain_renderer(
        offline, node.environment, project.layers.variables(node), project.library, package_name=package
    )
    values.context |= {"custom_name": custom, "node": node.facts()}
    values.context["default__generate_database_name"] = lambda custom_database_name=None, node=None: (
        custom_database_name or target["database"]
    )
    found = values.value(f"{{{{ {macro}(custom_name, node) }}}}", f"the database of {node.file.label}")
    return found.strip() if isinstance(found, str) else found
