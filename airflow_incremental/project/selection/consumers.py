"""Exposures and the semantic layer. Nothing builds them, so they are nodes only for a selection or for ``graph``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.jinja.rendering import versioned_name
from airflow_incremental.model.options.values import listed
from airflow_incremental.project import settings
from airflow_incremental.project.node import Kind, Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.reading.package import Package

SECTIONS: dict[str, Kind] = {
    "semantic_models": "semantic_model",
    "metrics": "metric",
    "saved_queries": "saved_query",
    "exposures": "exposure",
}


class Consumers:
    """Each has its ``parents``, but is not among their ``children``: the project's own nodes stay as they are."""

    def __init__(self, project: ProjectContext) -> None:
        self._project = project
        self.nodes = [node for package in project.packages for node in self._declared(package)]
        self._metrics = {node.name: node for node in self.nodes if node.kind == "metric"}
        self._measures = {
            str(measure["name"]): node
            for node in self.nodes
            for measure in documents.entries(node.properties, "measures", node.file.label)
        }
        self.reading: dict[Node, list[Node]] = {}
        for node in self.nodes:
            try:
                node.parents = [parent for parent in dict.fromkeys(self._parents(node)) if parent and parent.is_enabled]
                node.config = project.layers.config(node)
                node.is_enabled = settings.is_enabled(node.config)
            except IncrementalError as error:
                node.problem = error
            for parent in node.parents:
                self.reading.setdefault(parent, []).append(node)

    def _declared(self, package: Package) -> Iterator[Node]:
        environment = self._project.graph.declared[0].environment
        for file in package.yaml_files:
            for key, kind in SECTIONS.items():
                for entry in documents.entries(file.document, key, file.label):
                    yield Node(kind, str(entry["name"]), package, file, environment, properties=entry)
                    for measure in documents.entries(entry, "measures", file.label):
                        if measure.get("create_metric"):
                            metric = {"type_params": {"measure": measure["name"]}}
                            yield Node("metric", str(measure["name"]), package, file, environment, properties=metric)

    def _parents(self, node: Node) -> list[Node | None]:
        entry = node.properties
        if node.kind in ("exposure", "semantic_model"):
            return [self._called(node, call) for call in listed(entry.get("depends_on") or entry.get("model") or [])]
        is_of_metrics = node.kind == "saved_query" or entry.get("type") in ("derived", "ratio")
        named = self._metrics if is_of_metrics else self._measures
        return [named.get(name) for name in _texts([entry.get("type_params"), entry.get("query_params")])]

    def _called(self, node: Node, call: str) -> Node | None:
        """What a ``ref()``, a ``source()`` or a ``metric()`` stands for."""
        graph, layers, found = self._project.graph, self._project.layers, list[Node | None]()

        def ref(*names: str, **version: Any) -> None:
            found.append(graph.find(node, [*names[:-1], versioned_name(names[-1], **version)], is_source=False))

        values = layers.renderer(layers.variables(node), Library())
        values.context |= {
            "ref": ref,
            "source": lambda *names: found.append(graph.find(node, names, is_source=True)),
            "metric": lambda *names: found.append(self._metrics.get(names[-1])),
        }
        values.value(f"{{{{ {call} }}}}", f"{node.name} in {node.file.label}")
        return found[0] if found else None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
