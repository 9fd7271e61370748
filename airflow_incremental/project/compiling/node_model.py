"""A node of a project, as the engine's ``Model`` needs it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Undefined

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import blind_append
from airflow_incremental.model.jinja.functions import Config
from airflow_incremental.model.jinja.rendering import RenderContext, Rendered, Subject
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.namespace import Descriptions, Namespace
from airflow_incremental.model.options import OPTION_NAMES, conflicts, parse
from airflow_incremental.model.options.values import hook_items
from airflow_incremental.model.seeds.file import SeedFile
from airflow_incremental.postgres.names import Relation
from airflow_incremental.project import contracts, settings
from airflow_incremental.project.compiling import databases, model_wrapper, stored_failures
from airflow_incremental.project.compiling.compiler import Compiler
from airflow_incremental.project.descriptions import Describer, asked_for
from airflow_incremental.project.graph import reach
from airflow_incremental.project.node import Node
from airflow_incremental.project.overridden import Wrapper
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.parsing.table_names import TableNames


class NodeNamespace(Namespace):
    """
    A node's config, macros and ``ref()``.

    :param auto: a ``table`` model gets the options of an auto model. Its templates still see the config as written.
    :param wrapper: the project's materialization for the node, if it has one.
    """

    def __init__(self, project: ProjectContext, node: Node, auto: bool, wrapper: Wrapper | None = None) -> None:
        self._project = project
        self._node = node
        self._auto = auto
        self._wrapper = wrapper
        self.schema = str(project.target["schema"])
        # dbt has built a dbt project's tables under the same names.
        self.adopts_tables = project.graph.root.file is not None

    def config(self, arguments: Mapping[str, Any]) -> Config:
        given = {name: value for name, value in arguments.items() if value is not None}
        return Config({**self._node.config, **given})

    def settings(self, config: Config, arguments: Mapping[str, Any]) -> dict[str, Any]:
        node = self._node
        merged = self._project.layers.config(node, config.calls)
        for key in (*settings.PLACING_KEYS, "materialized"):
            if "database" not in key and merged.get(key) != node.config.get(key):
                raise IncrementalError(
                    f"the config {key} is {merged.get(key)!r} now, "
                    f"but was {node.config.get(key)!r} when the DAG was parsed.",
                    "Keep it independent of the DAG run and the connection, or give the group a target.",
                )
        return self._options(merged, arguments)

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Fail now on what would fail the run, as far as that is known without one."""
        node = self._node
        known = {key: value for key, value in node.config.items() if not _is_unknown(value)}
        options = self._options(known, arguments)
        self.seed()
        asked_for(node)
        try:
            parsed = parse(options)
            if len(known) == len(node.config):
                conflicts.check(parsed)
                if blind_append.is_default(parsed):
                    blind_append.refuse_if_sure(parsed, self._reached[0])
        except IncrementalError as error:
            named = [word for word in re.findall(r"\w+", error.cause) if word in OPTION_NAMES]
            error.cause = f"{node.place_of(named[0]) if named else node.file.label}: {error.cause}"
            raise

    def seed(self) -> SeedFile | None:
        node = self._node
        if node.kind != "seed":
            return None
        try:
            return SeedFile.configured(Path(node.file.path), node.file.label, node.config)
        except IncrementalError as error:
            error.cause = f"{node.place_of(error.cause.split()[0])}: {error.cause}"
            raise

    def descriptions(self) -> Descriptions:
        return Describer(self._project, self._node).descriptions()

    def templates(self, template: Template) -> list[Template]:
        return self._reached[0]

    def variables(self) -> list[tuple[str, Any]]:
        # A parent that is read from production now, or no longer, gives other rows.
        deferred = filter(
            None, (self._project.deferred.get(parent) for node in self._inlined for parent in node.parents)
        )
        return sorted({**self._reached[1], **{node.unique_id: node.target for node in deferred}}.items())

    def views_below(self) -> list[tuple[str, str]]:
        below = reach(self._node.children, lambda node: node.children)
        # Whatever a model is now, it may have been a view when it last ran.
        models = (self._named(node) if node.is_ephemeral else node for node in below if node.kind == "model")
        names = [(node.schema, node.table) for node in models if node.table]
        return names + stored_failures.views_among(self._project, below)

    def adds_constraints(self, table: Relation) -> bool:
        name = (table.schema.text, table.name.text)
        builders = (node for node in self._project.graph.declared if node.is_enabled and node.folded_name == name)
        return self.adopts_tables and any(
            node.kind != "source" and (contracts.is_enforced(node.config) or node.config.get("post_hook"))
            for node in builders
        )

    def render(self, template: Template, render_context: RenderContext, subject: Subject) -> Rendered:
        node = self._node
        if node.is_built:
            databases.refuse_another(self._project, node, render_context)
        compiler = Compiler(self._project, node, render_context, subject)
        if self._wrapper:
            finish = partial(model_wrapper.run, self._project, self._wrapper, node, render_context, subject)
            compiler.context[model_wrapper.CALL] = finish
        return compiler.render(template)

    def _named(self, ephemeral: Node) -> Node:
        named = replace(ephemeral)
        TableNames(self._project).generate(named)
        return named

    def _options(self, config: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
        if config.get("materialized") == "snapshot":
            # Meant for all models, it would replace the history with the current rows.
            arguments = {**arguments, "materialized": None}
        options = settings.options_of(self._node, config, arguments, lambda key: key in self._project.own_keys)
        if self._node.kind == "seed":
            return {**{key: options[key] for key in settings.SEED_OPTIONS if key in options}, "materialized": "seed"}
        if "contract" in options:
            options["contract"] = contracts.option(self._node, options)
            # A foreign key would keep production from deleting the rows that this table refers to.
            if any(parent in self._project.deferred for parent in self._node.parents):
                options["contract"] = contracts.without_foreign_keys(options["contract"])
        options = settings.as_dbt_reads(options) if self._project.graph.root.file else options
        if self._wrapper and isinstance(hooks := hook_items(options.get("post_hook") or []), list):
            options["post_hook"] = [*hooks, {"sql": model_wrapper.HOOK}]
        if self._project.production:
            # An auto model would put its triggers on production's tables.
            return settings.auto_as_table(options)
        return settings.table_as_auto(options) if self._auto else options

    @cached_property
    def _inlined(self) -> set[Node]:
        """The node, and the ephemeral models in its query."""
        return reach([self._node], lambda node: [parent for parent in node.parents if parent.is_ephemeral])

    @cached_property
    def _reached(self) -> tuple[list[Template], dict[str, Any]]:
        """The templates and the vars that its words, and theirs in turn, could stand for."""
        templates = dict.fromkeys(node.template for node in sorted(self._inlined, key=lambda node: node.unique_id))
        known = {name: value for node in self._inlined for name, value in self._project.layers.variables(node).items()}
        known |= self._project.layers.variables(self._node)
        used: dict[str, Any] = {}
        pending = list(templates)
        while pending:
            for word in sorted(pending.pop().words):
                found = [macro for macro in self._project.library.called(word) if macro not in templates]
                if word in known and word not in used:
                    used[word] = value = known[word]
                    if isinstance(value, str) and "{" in value:
                        found.append(Template(value, self._node.environment, f"var({word!r})"))
                templates |= dict.fromkeys(found)
                pending += found
        return list(templates), used


def _is_unknown(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_is_unknown, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Undefined)
