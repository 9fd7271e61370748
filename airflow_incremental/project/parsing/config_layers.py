"""What dbt_project.yml, the YAML files and the group's arguments say about a node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from jinja2 import Environment

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.jinja.rendering import RenderContext
from airflow_incremental.project import source_freshness
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.value_renderer import ValueRenderer, plain_renderer
from airflow_incremental.project.reading.package import PROJECT_FILE, Package
from airflow_incremental.project.settings import HOOKS, Default, merged

_SECTIONS = {"test": ("tests", "data_tests"), "operation": ()}
_BESIDE_CONFIG = ("tags", "meta", "database", "group", "access", "contract")


class ConfigLayers:
    """
    Works out a node's config and vars from all the places that may set them.

    :param variables: the group's ``vars``.
    :param overrides: config by the name of a node, or by a pattern.
    """

    def __init__(
        self,
        root: Package,
        environment: Environment,
        offline: RenderContext,
        variables: Mapping[str, Any],
        overrides: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self.offline = offline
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

    def unused_paths(self, key: str) -> list[tuple[str, ...]]:
        """The folders and names in a section of dbt_project.yml whose config no node has taken so far."""

        def below(level: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
            for name, inner in level.items():
                if inner and isinstance(inner, dict) and not str(name).startswith("+"):
                    yield from below(inner, (*path, str(name))) if id(inner) in self._levels else [(*path, str(name))]

        return list(below(self._root.section(key), (key,)))

    def renderer(self, variables: Mapping[str, Any], library: Library, **facts: Any) -> ValueRenderer:
        """Make a renderer for values that belong to no model."""
        return plain_renderer(self.offline, self._environment, variables, library, **facts)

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
            beside = {key: entry[key] for key in _BESIDE_CONFIG if entry.get(key)}
            if config := {**beside, **documents.section(entry, "config", file.label)}:
                layers.append(self._rendered(config, node.package, file.label))
        if node.kind == "source":
            declared = source_freshness.declared(node, lambda: merged(self._folders(node.package, node)))
            layers.append(self._rendered(declared, node.package, file.label))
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
        rendered = {
            key: value
            if str(key).replace("-", "_") in late
            else self.yaml_renderer(package).value(value, f"{key} in {origin}")
            for key, value in config.items()
        }
        if "meta" in config:
            # It may hold another tool's templates, of which dbt prints nothing.
            with suppress(IncrementalError):
                rendered["meta"] = self.yaml_renderer(package).value(config["meta"], f"meta in {origin}")
        return rendered
