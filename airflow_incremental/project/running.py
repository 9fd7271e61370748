"""Rendering a node for a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.adapter import check_database
from airflow_incremental.model.jinja.dbt.relations import CTE_PREFIX, TableReference
from airflow_incremental.model.jinja.functions import Config, Elsewhere
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.postgres.names import Name, literal
from airflow_incremental.project import ctes
from airflow_incremental.project.graph import Graph, reach
from airflow_incremental.project.node import Node
from airflow_incremental.project.rendering import NodeRendering
from airflow_incremental.project.values import Values


class Running(NodeRendering):
    """Gives real names, and puts the CTEs that they stand for in front of the query."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ephemerals: set[Node] = set()
        self._batches: dict[str, str] = {}
        if not self.render_context.name_in_source:
            self.context["this"] = self._as_printed(self._this)
        self.context["graph"] = _GraphFacts(self._around.graph, self._this.database)

    def render(self, template: Template) -> Rendered:
        rendered = super().render(template)
        return ctes.prepend(rendered, self._ctes(rendered.sql))

    def _complete(self, sql: str) -> str:
        return ctes.prepend(Rendered(sql, False, self._node.template, {}), self._ctes(sql)).sql

    def _refer(self, names: Sequence[str], *, is_source: bool) -> Any:
        graph = self._around.graph
        node = graph.find(self._node, names, is_source=is_source)
        if node is None and is_source and graph.root.file is None:
            return Values._source(self, *names)
        if node is None or not node.is_enabled:
            raise graph.missing(self._node, names, is_source=is_source)
        if (node.is_built or node.is_ephemeral) and node not in self._ancestors and self._node.kind != "operation":
            raise IncrementalError(
                f"ref({node.name!r}) was not seen when the project was parsed, so nothing makes this run after it.",
                f"Add the line: -- depends_on: {{{{ ref({node.name!r}) }}}}",
            )
        return self._read(node)

    def _read(self, node: Node) -> Any:
        render_context = self.render_context
        if node.problem and (node.is_ephemeral or not node.table):
            raise IncrementalError(node.problem.cause, node.problem.remedy)
        if node.is_ephemeral:
            table = TableReference(self._this.database, None, ctes.name(CTE_PREFIX, node), "cte")
            self._ephemerals.add(node)
        elif render_context.name_in_source:
            return (
                render_context.name_in_source(node.schema, node.table)
                if node.kind == "source"
                else Elsewhere(node.name)
            )
        else:
            check_database(node.config.get("database"), render_context.warehouse, node.name)
            table = self._as_printed(render_context.reference(node.schema, node.table))
        if not (render_context.window and (column := node.config.get("event_time"))):
            return table
        # A CTE, unlike a subquery, is right whether or not the model goes on to give it an alias.
        name, start, end = (
            str(Name(ctes.name("__batch__", node))),
            render_context.window.start,
            render_context.window.end,
        )
        self._batches[name] = (
            f"select * from {table} where {column} >= {literal(str(start))} and {column} < {literal(str(end))}"
        )
        return replace(table, _stand_in=name)

    def _as_printed(self, table: TableReference) -> TableReference:
        warehouse = self.render_context.warehouse
        if warehouse is None or self._around.graph.root.file is None:
            return table
        return TableReference.create(warehouse.database, table.schema, table.identifier)

    @cached_property
    def _ancestors(self) -> set[Node]:
        return reach([self._node], lambda node: node.parents)

    def _ctes(self, sql: str) -> list[ctes.Cte]:
        batches = [ctes.Cte(name, query) for name, query in self._batches.items() if name in sql]
        text = " ".join([sql, *(cte.sql for cte in batches)])
        needed = [node for node in self._ephemerals if ctes.name(CTE_PREFIX, node) in text]
        parts: dict[Node, Rendered] = {}
        # A loop and not recursion, since a chain of ephemeral models may be long.
        while needed:
            if (node := needed.pop()) not in parts:
                render_context = replace(self.render_context, incremental=False, checkpoint=None, window=None)
                this = TableReference(self._this.database, self._this.schema, node.name)
                inner = Running(self._around, node, render_context, this, Config({}, node.config), self._variables)
                parts[node] = Values.render(inner, node.template)
                needed += inner._ephemerals
        ordered = sorted(parts, key=lambda node: node.position)
        return [
            ctes.Cte(str(Name(ctes.name(CTE_PREFIX, node))), parts[node].sql, parts[node]) for node in ordered
        ] + batches


class _GraphFacts(Mapping[str, Any]):
    """dbt's ``graph``, which is too large to build for templates that never look at it."""

    def __init__(self, graph: Graph, database: Any) -> None:
        self._graph = graph
        self._database = database

    def __getitem__(self, key: str) -> Any:
        is_source = {"nodes": False, "sources": True}[key]
        nodes = (node for node in self._graph.declared if node.is_enabled and (node.kind == "source") == is_source)
        return {node.unique_id: {**node.facts(), "database": self._database} for node in nodes}

    def __iter__(self) -> Iterator[str]:
        return iter(("nodes", "sources"))

    def __len__(self) -> int:
        return 2
