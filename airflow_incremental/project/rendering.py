"""Rendering a node of a project: its macros, its vars, and a ``ref()`` that knows the graph."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.jinja.rendering import RenderContext, refuse_version
from airflow_incremental.project.discovery import GENERIC_TEST
from airflow_incremental.project.graph import Graph
from airflow_incremental.project.layers import Layers
from airflow_incremental.project.node import Node
from airflow_incremental.project.values import Values

# dbt evaluates a test's argument that looks like one of these calls.
_CALL = re.compile(r"\s*(?:env_var|ref|var|source)\s*\(.+\)\s*", re.DOTALL)
_CONFIG_READ = re.compile(r"config(?:\.get\(|\.require\(|\.|\[)\W*(\w+)")


@dataclass(frozen=True)
class ProjectContext:
    """:param target: what the group says of ``target``, over what the connection does."""

    graph: Graph
    library: Library
    layers: Layers
    target: Mapping[str, Any]

    @cached_property
    def own_keys(self) -> set[str]:
        """The config keys that a model, a hook or a macro reads."""
        macros = (macro.source for macros in self.library.packages.values() for macro in macros.values())
        nodes = (f"{node.source} {node.config}" for node in self.graph.declared)
        return {key for text in (*macros, *nodes) for key in _CONFIG_READ.findall(text)}


class NodeRendering(Values):
    """What parsing and running have in common."""

    def __init__(
        self,
        around: ProjectContext,
        node: Node,
        render_context: RenderContext,
        this: TableReference,
        config: Config,
        variables: Mapping[str, Any],
    ) -> None:
        self._around = around
        self._node = node
        self._variables = variables
        variables = {**around.layers.variables(node), **variables} if variables else around.layers.variables(node)
        facts = {**node.facts(), "database": this.database}
        super().__init__(render_context, node.environment, this, config, variables, facts, around.library)
        self.context["target"].update(around.target)
        self.context |= {"project_name": around.graph.root.name, "context": _Names(self), GENERIC_TEST: self._test}

    def _ref(self, *names: str, **version: Any) -> Any:
        refuse_version(names, version)
        return self._refer([str(name) for name in names], is_source=False)

    def _source(self, source_name: str, table_name: str) -> Any:
        return self._refer([str(source_name), str(table_name)], is_source=True)

    def _refer(self, names: Sequence[str], *, is_source: bool) -> Any:
        raise NotImplementedError

    def _read(self, node: Node) -> Any:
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
        model, origin = self._read(owner), "the test's where"
        names = (f"{prefix}get_where_subquery" for prefix in ("", "postgres__", "default__"))
        if own := next((name for name in names if self._around.library.find(name, self._around.library.root)), None):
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


class _Names:
    """dbt's ``context``: a name's value, for macros that choose one at run time."""

    def __init__(self, rendering: Values) -> None:
        self._rendering = rendering

    def __getitem__(self, name: str) -> Any:
        return self._rendering.jinja_context[name]

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        return self._rendering.jinja_context.get(name, default)
