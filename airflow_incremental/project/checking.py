"""What would fail a node's task and can be told without a database, though it takes too long for every parse."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from airflow_incremental.errors import IncrementalError, prefaced
from airflow_incremental.model.jinja.dbt.environment import LenientUndefined
from airflow_incremental.model.jinja.rendering import Subject
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.options.values import sql_items
from airflow_incremental.postgres.names import Name, check_length
from airflow_incremental.project import settings
from airflow_incremental.project.compiling import stored_failures, unknown_names
from airflow_incremental.project.compiling.compiler import Compiler
from airflow_incremental.project.compiling.node_model import NodeNamespace
from airflow_incremental.project.compiling.unit_test import UnitTest
from airflow_incremental.project.graph import reach
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.parsing.parser import CallCollector
from airflow_incremental.project.reading import obstacles
from airflow_incremental.project.source_freshness import SourceFreshness

_UNDEFINED = re.compile(r"'(\w+)' is undefined")
_GIVEN_TO = {"operation": ("schemas", "database_schemas"), "source": ("source_node",)}
_REMEDY = "Correct the name, define it, or add its package with dbt deps."


class Checker:
    """:param run_names: the names that Airflow gives to a task's templates."""

    def __init__(self, project: ProjectContext, run_names: Collection[str]) -> None:
        self._project = project
        self._run_names = run_names
        self._offline = replace(project.layers.offline, is_lenient=True)
        # Under it, only the names that a run would give pass.
        self._strict = replace(project.layers.offline, airflow=dict.fromkeys(run_names, LenientUndefined()))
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
            UnitTest(self._project, node, self._offline).check_inputs()
        elif settings.stored_as(node):
            stored_failures.place_of(self._project, node)
        elif node.is_built:
            with prefaced(node.file.label):
                for name in node.folded_name:
                    check_length(Name(name))
            self._check_late_refs(node)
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
        given = {*self._run_names, *_GIVEN_TO.get(node.kind, ())}
        found = [
            (template, each)
            for template in (*self._templates(node), *macros)
            for each in unknown_names.find(template, context, self._project.library.packages, given)
        ]
        met = {} if node.problem else self._met_names(node)
        met = {name: error for name, error in met.items() if name not in given and name not in context}
        for template, (name, line, is_certain) in found:
            if node.problem and name in node.problem.cause.split():
                continue
            cause = f"{name} at line {line} of {template.origin} is not defined"
            if met.pop(name.partition(".")[0], None) or is_certain:
                obstacles.report(IncrementalError(f"{cause}.", _REMEDY), node.name)
            else:
                obstacles.warn(f"{cause}, so a run fails if it gets there.", _REMEDY, node.name)
        for error in met.values():
            obstacles.report(error, node.name)

    def _met_names(self, node: Node) -> dict[str, IncrementalError]:
        """The unknown names that a rendering does get to, also within a macro or a test's argument."""
        met = {}
        for template in self._templates(node):
            try:
                CallCollector(self._project, node, self._strict).render(template)
            except IncrementalError as error:
                if name := _UNDEFINED.search(error.cause):
                    met[name[1]] = error
        if not met:
            return {}
        # A variable may be set only when there is a database.
        macros = (macro for macros in self._project.library.packages.values() for macro in macros.values())
        templates = [each for each in (*self._templates(node), *macros) if any(name in each.source for name in met)]
        assigned = {name for each in templates for name in unknown_names.assigned(each)}
        return {name: error for name, error in met.items() if name not in assigned}

    def _check_late_refs(self, node: Node) -> None:
        ancestors = reach([node], lambda each: each.parents)
        for name, line in unknown_names.refs_under_execute(node.template):
            if self._project.graph.find(node, [name], is_source=False) not in ancestors:
                obstacles.warn(
                    f"ref({name!r}) at line {line} of {node.file.label} is not seen when the project is parsed, "
                    "so a run fails if it gets there.",
                    f"Add the line: -- depends_on: {{{{ ref({name!r}) }}}}",
                    node.name,
                )

    def _templates(self, node: Node) -> list[Template]:
        """Its own, those of its hooks, and that of a source's freshness."""
        found = [node.template] if node.source else []
        for key in settings.HOOKS if node.is_built else ():
            origin = f"the {key} at {node.place_of(key)}"
            hooks = (hook.get("sql") for hook in sql_items(node.config.get(key, [])) if isinstance(hook, dict))
            found += [Template(sql, node.environment, origin) for sql in hooks if isinstance(sql, str)]
        if node.kind == "source" and isinstance(query := node.config.get("loaded_at_query"), str):
            found.append(Template(query, node.environment, f"the loaded_at_query of {node.name} in {node.file.label}"))
        return found
