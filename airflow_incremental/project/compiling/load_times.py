"""The query behind a source's freshness."""

from __future__ import annotations

from airflow_incremental.model.jinja.dbt.adapter import check_database
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.rendering import RenderContext, Rendered, Subject
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.project.compiling.compiler import Compiler
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.source_freshness import SourceFreshness

_BY_FIELD = (
    "select {{ limits.field }}\nfrom {{ this }}{% if limits.filter is not none %}\nwhere {{ limits.filter }}{% endif %}"
)


def render(project: ProjectContext, source: Node, limits: SourceFreshness, render_context: RenderContext) -> Rendered:
    """The SQL for one column of times, of which the newest dates the source."""
    if source.problem:
        raise source.problem
    check_database(source.config.get("database"), render_context.warehouse, source.name)
    subject = Subject(render_context.reference(source.schema, source.table), Config({}, source.config))
    compiler = Compiler(project, source, render_context, subject)
    compiler.context |= {"limits": limits, "source_node": compiler.context["model"]}
    origin = f"the freshness query of {source.name} in {source.file.label}"
    return compiler.render(Template(str(limits.query or _BY_FIELD), source.environment, origin))
