"""What would fail a node's task and can be told without a database, though it takes too long for every parse."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Subject
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.options.values import sql_items
from airflow_incremental.project import settings
from airflow_incremental.project.compiling import unknown_names
from airflow_incremental.project.compiling.compiler import Compiler
from airflow_incremental.project.compiling.node_model import NodeNamespace
from airflow_incremental.project.compiling.unit_test import UnitTest
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.parsing.parser import CallCollector
from airflow_incremental.project.reading import obstacles
from airflow_incremental.project.source_freshness import SourceFreshness

_REMEDY = "Correct the name, define it, or add its package with dbt deps."


class Checker:
    """:param run_names: the names that Airflow gives to a task's templates."""

    def __init__(self, project: ProjectContext, run_names: Collection[str]) -> None:
        self._project = project
        self._run_names = run_names
        self._offline = replace(project.layers.offline, is_lenient=True)
        library = project.library
        # A package's macros have branches for many databases and releases of dbt, and their authors have tried them.
        self._own_macros = set(library.packages.get(library.root, {}).values())

    def check(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            for part in (self._check_rendering, self._check_names, *[self._check_files] * (not node.problem)):
                try:
                    part(node)
                except IncrementalError as error:
                    node.problem = error
                    obstacles.report(error, node.name)

    def _check_files(self, node: Node) -> None:
        namespace = NodeNamespace(self._project, node, auto=False)
        if node.kind == "source":
            SourceFreshness.read(node)
        elif node.kind == "unit_test":
            UnitTest(self._project, node, self._project.layers.offline)
        elif node.is_built:
            namespace.descriptions()
            if seed := namespace.seed():
                seed.columns(lambda warning: None, lambda: None)

    def _check_rendering(self, node: Node) -> None:
        """Parsing reads a plain template's ``ref()`` and ``config()`` without rendering the rest of it."""
        graph = self._project.graph
        for template in self._templates(node):
            found = CallCollector(self._project, node, self._offline)
            found.render(template)
            # It also stops at the first of them that names nothing.
            for is_source, names in found.calls if node.problem and graph.root.file else ():
                if not graph.find(node, names, is_source=is_source):
                    obstacles.report(graph.missing(node, names, is_source=is_source), node.name)

    def _check_names(self, node: Node) -> None:
        namespace = NodeNamespace(self._project, node, auto=False)
        subject = Subject(self._offline.reference(node.schema, node.name), namespace.config({}))
        context = Compiler(self._project, node, self._offline, subject).jinja_context
        macros = [each for each in namespace.templates(node.template) if each in self._own_macros]
        for template in (*self._templates(node), *macros):
            for name, line, is_certain in unknown_names.find(
                template, context, self._project.library.packages, self._run_names
            ):
                if node.problem and name in node.problem.cause.split():
                    continue
                cause = f"{name} at line {line} of {template.origin} is not defined"
                if is_certain:
                    obstacles.report(IncrementalError(f"{cause}.", _REMEDY), node.name)
                else:
                    obstacles.warn(f"{cause}, so a run fails if it gets there.", _REMEDY, node.name)

    def _templates(self, node: Node) -> list[Template]:
        """Its own, and those of its hooks."""
        found = [node.template] if node.source else []
        for key in settings.HOOKS if node.is_built else ():
            origin = f"the {key} at {node.place_of(key)}"
            hooks = (hook.get("sql") for hook in sql_items(node.config.get(key, [])) if isinstance(hook, dict))
            found += [Template(sql, node.environment, origin) for sql in hooks if isinstance(sql, str)]
        return found
