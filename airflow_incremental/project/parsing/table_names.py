"""Which schema and which table a node is."""

from __future__ import annotations

from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.adapter import PLACEHOLDER_PREFIX
from airflow_incremental.postgres.names import Name, readings
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.parsing.value_renderer import ValueRenderer
from airflow_incremental.project.reading.package import Package


class TableNames:
    def __init__(self, project: ProjectContext) -> None:
        self._project = project
        self._root = project.graph.root
        self._schema = project.target["schema"]
        self._renderings: dict[Package, ValueRenderer] = {}

    def assign(self, node: Node) -> None:
        if node.kind == "source":
            values, source = self._project.layers.yaml_renderer(node.package), node.properties["source"]
            written = (
                source.get("schema") or source["name"],
                node.properties.get("identifier") or node.properties["name"],
            )
            schema, table = (str(values.value(name, node.file.label)).strip() for name in written)
            node.schema, node.table = self._written(node, schema, False), self._written(node, table, False)
        elif node.is_built:
            self.generate(node)

    def generate(self, node: Node) -> None:
        """Name a table that the project writes, by its config and the project's macros."""
        config, quoting = node.config, self._root.section("quoting")
        schema = config.get("target_schema") or self._generated(
            node, "schema", self._default_schema(config.get("schema"))
        )
        table = self._generated(node, "alias", config.get("alias") or node.name)
        is_dbt = self._root.file is not None
        node.schema = self._written(node, str(schema), is_dbt and quoting.get("schema", True))
        node.table = self._written(node, table, is_dbt and quoting.get("identifier", True))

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
            self._renderings[node.package] = values
        return self._renderings[node.package]

    def _for_env(self, custom_schema_name: str | None, node: object) -> Any:
        return custom_schema_name if self._project.target["name"] == "prod" and custom_schema_name else self._schema

    @staticmethod
    def _written(node: Node, name: str, is_exact: bool) -> str:
        if not name or PLACEHOLDER_PREFIX in name:
            raise IncrementalError(
                f"the schema or the table of {node.file.label} comes out as {name!r}.",
                "Check its config. If it uses the connection, give the group target={'database': ...}.",
            )
        return Name(name).label if is_exact or (readings(name)[0].text == name and set(name) & set('."')) else name
