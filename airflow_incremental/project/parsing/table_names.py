"""Which schema and which table a node is."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.adapter import PLACEHOLDER_PREFIX
from airflow_incremental.model.jinja.rendering import versioned_name
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.postgres.names import Name, readings
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.parsing.value_renderer import ValueRenderer
from airflow_incremental.project.reading.package import Package

_IDENTIFIER = re.compile(r'[^\W\d][\w$]*|"(?:[^"]|"")+"')


class TableNames:
    def __init__(self, project: ProjectContext) -> None:
        self._project = project
        self._root = project.graph.root
        self._schema = project.target["schema"]
        dbt_s = {"schema": True, "identifier": True} if self._root.file else {}
        self._quoting = dbt_s | _switches(self._root.section("quoting"), "dbt_project.yml")
        self._renderings: dict[Package, ValueRenderer] = {}

    def assign(self, node: Node) -> None:
        if node.kind == "source":
            values, source = self._project.layers.yaml_renderer(node.package), node.properties["source"]
            written = (
                source.get("schema") or source["name"],
                node.properties.get("identifier") or node.properties["name"],
            )
            schema, table = (str(values.value(name, node.file.label)).strip() for name in written)
            quoting = _switches(node.properties["quoting"], node.file.label)
            node.schema = self._written(node, schema, quoting.get("schema"))
            node.table = self._written(node, table, quoting.get("identifier"))
        elif node.is_defined:
            self.generate(node)

    def generate(self, node: Node) -> None:
        """Name a table that the project writes, by its config and the project's macros."""
        config = node.config
        schema = config.get("target_schema") or self._generated(
            node, "schema", self._default_schema(config.get("schema"))
        )
        table = self._generated(node, "alias", config.get("alias") or node.name)
        node.schema = self._written(node, str(schema), self._quoting.get("schema"))
        node.table = self._written(node, table, self._quoting.get("identifier"))

    def _default_schema(self, custom: Any, node: object = None) -> Any:
        if custom is None:
            return self._schema
        return f"{self._schema}_{str(custom).strip()}" if self._root.file else custom

    def _generated(self, node: Node, key: str, default: Any) -> str:
        macro = self._project.library.variant(f"generate_{key}_name", node.package.name)
        if macro is None:
            return str(default).strip()
        values = self._rendering(node)
        values.context |= {"custom_name": node.config.get(key), "node": node.facts()}
        return str(values.value(f"{{{{ {macro}(custom_name, node) }}}}", f"the {key} of {node.file.label}")).strip()

    def _rendering(self, node: Node) -> ValueRenderer:
        if node.package not in self._renderings:
            layers = self._project.layers
            values = layers.renderer(layers.variables(node), self._project.library, package_name=node.package.name)
            values.context["generate_schema_name_for_env"] = self._for_env
            values.context["default__generate_schema_name"] = self._default_schema
            values.context["default__generate_alias_name"] = _default_alias
            self._renderings[node.package] = values
        return self._renderings[node.package]

    def _for_env(self, custom_schema_name: str | None, node: object) -> Any:
        return custom_schema_name if self._project.target["name"] == "prod" and custom_schema_name else self._schema

    @staticmethod
    def _written(node: Node, name: str, is_quoted: bool | None) -> str:
        """A name as it would be written in SQL. If nothing says whether to quote it, the run tries both ways."""
        if not name or PLACEHOLDER_PREFIX in name:
            raise IncrementalError(
                f"the schema or the table of {node.file.label} comes out as {name!r}.",
                "Check its config. If it uses the connection, give the group target={'database': ...}.",
            )
        if is_quoted is False:
            if not _IDENTIFIER.fullmatch(name):
                raise node.unsupported(f"the unquoted name {name!r}", "quoting", "Give a plain name, or quote it.")
            return readings(name)[-1].label
        return Name(name).label if is_quoted or (readings(name)[0].text == name and set(name) & set('."')) else name


def _switches(quoting: Mapping[str, Any], origin: str) -> dict[str, bool]:
    given = {key: quoting[key] for key in ("schema", "identifier") if quoting.get(key) is not None}
    return {key: read_flag(f"quoting.{key} in {origin}", value) for key, value in given.items()}


def _default_alias(custom_alias_name: str | None, node: Mapping[str, Any]) -> str:
    return custom_alias_name or versioned_name(node["name"], node["version"])
