"""``defer_to``: a run reads production's tables, and writes none of them."""

from __future__ import annotations

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options.values import hook_item
from airflow_incremental.project import settings
from airflow_incremental.project.compiling import stored_failures
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.reading import obstacles
from airflow_incremental.sql import written_tables


def defer(project: ProjectContext, production: ProjectContext) -> None:
    """Have ``ref()`` give production's table for whatever is not selected."""
    theirs = {node.unique_id: node for node in production.graph.declared if node.is_enabled and _is_placed(node)}
    project.production.update({node.folded_name: node for node in theirs.values()})
    for node in project.graph.declared:
        if node not in project.selected:
            if node.is_defined and node.unique_id in theirs:
                project.deferred[node] = theirs[node.unique_id]
        elif _is_placed(node) and node.folded_name in project.production:
            _refuse_shared(node, node.target, "leave it out")
        elif settings.stored_as(node):
            own = stored_failures.named(project, node)
            if own.folded_name == stored_failures.named(production, node).folded_name:
                _refuse_shared(node, own.target, "override store_failures_as with ephemeral")


def refuse_writing(project: ProjectContext, sql: str) -> None:
    """Fail if a hook or a template's own SQL would change one of production's tables."""
    for name in written_tables.candidates(hook_item(sql)["sql"]) if project.production else ():
        if node := project.production.get(name):
            raise IncrementalError(
                f"a hook or a macro would change {node.target}, which is a production table.",
                f"Select {node.name} too, so that this run has a copy of its own, or override the hook.",
            )


def _is_placed(node: Node) -> bool:
    return node.is_defined and bool(node.table)


def _refuse_shared(node: Node, target: str, way_out: str) -> None:
    error = IncrementalError(
        f"{node.name} of {node.file.label} would write {target}, which is a production table.",
        f"Base its schema on target.schema, in its config or in generate_schema_name, or {way_out}.",
    )
    obstacles.report(error, node.name)
