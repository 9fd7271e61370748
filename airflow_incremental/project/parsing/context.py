"""Rendering a node of a project: its macros, its vars, and a ``ref()`` that knows the graph."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.jinja.rendering import RenderContext, Subject, versioned_name
from airflow_incremental.project import settings
from airflow_incremental.project.facts import NodeFacts
from airflow_incremental.project.graph import FUNCTION_MARK, Graph
from airflow_incremental.project.listed_tests import GENERIC_TEST
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.config_layers import ConfigLayers
from airflow_incremental.project.parsing.value_renderer import ValueRenderer
from airflow_incremental.project.reading.package import Package

# dbt evaluates a test's argument that looks like one of these calls.
_CALL = re.compile(r"\s*(?:env_var|ref|var|source)\s*\(.+\)\s*", re.DOTALL)
_CONFIG_READ = re.compile(r"config(?:\.get\(|\.require\(|\.|\[)\W*(\w+)")


@dataclass(frozen=True)
class ProjectContext:
    """What all the nodes of a project share. ``target`` is what the group says of it, over the connection's."""

    graph: Graph
    packages: Sequence[Package]
    library: Library
    layers: ConfigLayers
    target: Mapping[str, Any]
    # A run without tests does not parse them, unless a template reads them in ``graph``.
    unread_tests: Callable[[], Sequence[Node]]
    selected: set[Node] = field(default_factory=set)
    # For a node that is not selected, the same node as production reads it.
    deferred: dict[Node, Node] = field(default_factory=dict)
    # All that production builds, by its schema and its table. Empty unless the run defers to it.
    production: dict[tuple[str, ...], Node] = field(default_factory=dict)

    @cached_property
    def tables(self) -> dict[tuple[str, ...], Node]:
        """The nodes by their schema and their table, which they have only once the project is parsed."""
        return {node.folded_name: node for node in self.graph.declared if node.table}

    @cached_property
    def own_keys(self) -> set[str]:
        """The config keys that a model, a hook or a macro reads."""
        macros = (macro.source for macros in self.library.packages.values() for macro in macros.values())
        nodes = (f"{node.source} {node.config}" for node in self.graph.declared)
        return {key for text in (*macros, *nodes) for key in _CONFIG_READ.findall(text)}


class NodeRenderer(ValueRenderer):
    """Renders a node. The parser and the compiler each say what its ``ref()`` and ``source()`` give."""

    def __init__(self, project: ProjectContext, node: Node, render_context: RenderContext, subject: Subject) -> None:
        self._project = project
        self._node = node
        self._variables = own = subject.variables
        variables = {**project.layers.variables(node), **own} if own else project.layers.variables(node)
        subject = replace(subject, variables=variables, facts=self._facts(subject.this.database))
        super().__init__(render_context, node.environment, subject, project.library)
        self.context["target"].update(project.target)
        self.context["exceptions"] = {**self.context["exceptions"], "warn": self._warn}
        self.context.setdefault("function", self._function)
        if project.graph.root.flags.is_on("enable_truthy_nulls_equals_macro"):
            self.context["postgres__equals"] = lambda expr1, expr2: f"(({expr1}) is not distinct from ({expr2}))"
        self.context |= {"project_name": project.graph.root.name, "context": _Lookup(self), GENERIC_TEST: self._test}
        self.context["should_store_failures"] = lambda: settings.stored_as(node) is not None

    def _facts(self, database: Any) -> NodeFacts:
        return NodeFacts(self._node, self._project.library, database, self._project.target["schema"])

    def _ref(self, *names: str, **version: Any) -> Any:
        return self._resolve([*map(str, names[:-1]), versioned_name(names[-1], **version)], is_source=False)

    def _function(self, *names: str) -> Any:
        return self._resolve([*map(str, names[:-1]), f"{names[-1]}{FUNCTION_MARK}"], is_source=False)

    def _warn(self, msg: object, node: object = None) -> str:
        flags = self._project.graph.root.flags
        # Without a database a template may take a branch that its run would not.
        if self.render_context.warehouse and flags.is_error("JinjaLogWarning"):
            flags.warn("JinjaLogWarning", str(msg))
        return "" if flags.is_silenced("JinjaLogWarning") else self._say(logging.WARNING, msg)

    def _source(self, source_name: str, table_name: str) -> Any:
        return self._resolve([str(source_name), str(table_name)], is_source=True)

    def _resolve(self, names: Sequence[str], *, is_source: bool) -> Any:
        raise NotImplementedError

    def _relation_of(self, node: Node) -> Any:
        raise NotImplementedError

    def _test(self) -> Any:
        generic, owner = self._node.generic, self._node.owner
        assert generic and owner
        package, _, name = generic.macro.rpartition(".")
        macro = self._macros.resolve(package or f"test_{name}")
        if not (macro := macro[f"test_{name}"] if macro and package else macro):
            raise IncrementalError(f"there is no test {generic.macro}.", "Define it, or add its package with dbt deps.")
        return self.jinja_context.call(macro, model=self._filtered(owner), **self._argument(generic.arguments))

    def _filtered(self, owner: Node) -> Any:
        model, origin = self._relation_of(owner), "the test's where"
        if own := self._project.library.variant("get_where_subquery"):
            # The macro reads `where` as it is written.
            found = self.jinja_context.call(self._macros.resolve(own), model)
            return self.text(found, origin) if isinstance(found, str) else found
        where = self.value(self._node.config.get("where"), origin)
        return f"(select * from {model} where {where}\n) dbt_subquery" if where else model

    def _argument(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._argument(item) for item in value]
        if isinstance(value, dict):
            return {key: self._argument(item) for key, item in value.items()}
        is_call = isinstance(value, str) and _CALL.fullmatch(value)
        return self.value(f"{{{{ {value} }}}}" if is_call else value, "the test's argument")


class _Lookup:
    """dbt's ``context``: a name's value, for macros that choose one at run time."""

    def __init__(self, rendering: ValueRenderer) -> None:
        self._rendering = rendering

    def __getitem__(self, name: str) -> Any:
        return self._rendering.jinja_context[name]

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self._rendering.jinja_context.get(name, default)
