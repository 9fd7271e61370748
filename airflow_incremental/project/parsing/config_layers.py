"""What dbt_project.yml, the YAML files and the group's arguments say about a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from jinja2 import Environment

from airflow_incremental.model import documents
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.jinja.rendering import RenderContext, Subject
from airflow_incremental.postgres.names import Name, Relation
from airflow_incremental.project import source_freshness
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.value_renderer import Placeholder, ValueRenderer
from airflow_incremental.project.reading.package import PROJECT_FILE, Package
from airflow_incremental.project.settings import HOOKS, Default, merged

_SECTIONS = {"test": ("tests", "data_tests"), "operation": ()}


class ConfigLayers:
    """
    Works out a node's config and vars from all the places that may set them.

    :param target: what ``target`` says before there is a connection.
    :param variables: the group's ``vars``.
    :param overrides: config by the name of a node, or by a pattern.
    """

    def __init__(
        self,
        root: Package,
        environment: Environment,
        target: Mapping[str, Any],
        variables: Mapping[str, Any],
        overrides: Mapping[str, Mapping[str, Any]],
        on_env_var: Callable[[str, str], None],
    ) -> None:
        unknown = {name: Placeholder(name) for name in ("database", "dbname", "user", "host", "port")}
        self.offline = RenderContext(
            {**unknown, **target}, lambda schema, table: Relation(Name(schema or ""), Name(table)), {}, on_env_var
        )
        self._root = root
        self._environment = environment
        self._given = variables
        self._overrides = overrides
        self._patterns = [key for key in overrides if set(key) & set("*?[")]
        self._variables_of = cache(self._package_variables)
        self.yaml_renderer = cache(self._yaml_renderer)
        self._levels: dict[int, dict[str, Any]] = {}

    def overriding(self, name: str) -> list[str]:
        """The keys of ``overrides`` that apply to a name: patterns in their order, then the name itself."""
        return [key for key in self._patterns if fnmatchcase(name, key)] + [name] * (name in self._overrides)

    def variables(self, node: Node) -> Mapping[str, Any]:
        own = [self._overrides[key].get("vars") or {} for key in self.overriding(node.name)]
        shared = self._variables_of(node.package)
        return {name: value for each in (shared, *own) for name, value in each.items()} if any(own) else shared

    def config(self, node: Node, calls: Sequence[Mapping[str, Any]] = ()) -> dict[str, Any]:
        """A node's config, given the arguments of its template's ``config()`` calls."""
        described = self._described(node)
        # A generic test's own config() gives only defaults.
        own = [*calls, *described] if node.generic else [*described, *calls]
        outer = self._folders(self._root, node) if node.package is not self._root else []
        forced = [self._overrides[key] for key in self.overriding(node.name)] if node.kind != "source" else []
        is_snapshot = node.kind == "snapshot" or any(call.get("materialized") == "snapshot" for call in calls)
        fixed = [{"materialized": "snapshot"}] * is_snapshot + [{"materialized": "seed"}] * (node.kind == "seed")
        default = (
            {"materialized": "view" if self._root.file else Default("incremental")} if node.kind == "model" else {}
        )
        return default | merged([*self._folders(node.package, node), *own, *outer, *forced, *fixed])

    def renderer(self, variables: Mapping[str, Any], library: Library, **facts: Any) -> ValueRenderer:
        """Make a renderer for values that belong to no model."""
        this = TableReference(None, self.offline.connection["schema"], None)
        return ValueRenderer(self.offline, self._environment, Subject(this, Config({}), variables, facts), library)

    def _yaml_renderer(self, package: Package | None) -> ValueRenderer:
        """Renders a package's YAML files, or for None any dbt_project.yml, which as in dbt sees only given vars."""
        return self.renderer(self._variables_of(package) if package else self._given, Library())

    def _package_variables(self, package: Package) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for declared in (package.section("vars"), self._root.section("vars"), self._given):
            scoped = declared.get(package.name)
            found |= {**declared, **(scoped if isinstance(scoped, dict) else {})}
        return found

    def _described(self, node: Node) -> list[dict[str, Any]]:
        file, layers = node.described_in or node.file, []
        for entry in (node.properties["source"], node.properties) if node.kind == "source" else (node.properties,):
            beside = {key: entry[key] for key in ("tags", "meta", "database") if entry.get(key)}
            if config := {**beside, **documents.section(entry, "config", file.label)}:
                layers.append(self._rendered(config, node.package, file.label))
        if node.kind == "source":
            layers.append(self._rendered(source_freshness.declared(node), node.package, file.label))
        return layers

    def _folders(self, package: Package, node: Node) -> list[dict[str, Any]]:
        layers = []
        for key in _SECTIONS.get(node.kind, (f"{node.kind}s",)):
            level: Any = package.section(key)
            for part in (*node.fqn, None):
                if not level or not isinstance(level, dict):
                    break
                if id(level) not in self._levels:
                    # Without a +, a mapping is a subfolder and anything else is config.
                    own = {
                        str(name).lstrip("+ "): value
                        for name, value in level.items()
                        if str(name).startswith("+") or not isinstance(value, dict)
                    }
                    self._levels[id(level)] = self._rendered(own, None, package.folder.label + PROJECT_FILE)
                layers.append(self._levels[id(level)])
                level = level.get(part)
        return layers

    def _rendered(self, config: Mapping[str, Any], package: Package | None, origin: str) -> dict[str, Any]:
        late = (
            "meta",
            "docs",
            "description",
            "sql_header",
            "incremental_predicates",
            "where",
            "loaded_at_query",
            *HOOKS,
        )
        return {
            key: value
            if str(key).replace("-", "_") in late
            else self.yaml_renderer(package).value(value, f"{key} in {origin}")
            for key, value in config.items()
        }
