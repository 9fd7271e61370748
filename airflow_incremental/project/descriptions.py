"""Descriptions, for ``persist_docs`` and for templates, with the text of the ``{% docs %}`` blocks that they name."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model import documents
from airflow_incremental.model.namespace import Descriptions
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.postgres.names import Name
from airflow_incremental.project.facts import NodeFacts
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.reading import jinja_scan
from airflow_incremental.project.reading.files import File
from airflow_incremental.project.reading.package import Package


def asked_for(node: Node) -> tuple[bool, bool]:
    """Whether the relation's description is to be a comment, and whether the columns' are."""
    asked = node.config.get("persist_docs") or {}
    if not isinstance(asked, Mapping):
        raise IncrementalError(
            f"{node.place_of('persist_docs')}: persist_docs cannot be {asked!r}.",
            "Write it as {relation: true, columns: true}.",
        )
    relation, columns = (
        read_flag(f"{key} of persist_docs", asked.get(key) or False) for key in ("relation", "columns")
    )
    return relation, columns


class Describer:
    def __init__(self, project: ProjectContext, node: Node) -> None:
        self._project = project
        self._node = node
        self._file = node.described_in or node.file

    def descriptions(self) -> Descriptions:
        entry, (of_relation, of_columns) = self._node.properties, asked_for(self._node)
        columns = documents.entries(entry, "columns", self._file.label) if of_columns else ()
        return Descriptions(
            self._text(entry) if of_relation else "",
            {str(Name(str(each["name"])) if each.get("quote") else each["name"]): self._text(each) for each in columns},
        )

    def or_as_written(self, entry: Mapping[str, Any]) -> str:
        """An entry's description. A broken one does not stop a template that wants something else of the node."""
        try:
            return self._text(entry)
        except IncrementalError:
            return str(entry["description"])

    def _text(self, entry: Mapping[str, Any]) -> str:
        written = str(entry.get("description") or "")
        return self._rendered(written, f"the description of {entry.get('name')} in {self._file.label}", doc=self._doc)

    def _rendered(self, text: str, origin: str, **names: Any) -> str:
        if "{" not in text:
            return text
        return self._project.layers.yaml_renderer(self._node.package).text(text, origin, **names)

    def _doc(self, *names: str) -> str:
        """A block's text, by its name or by its package and name. The project's comes first, then the node's own."""
        *package, name = map(str, names)
        blocks = _blocks(*self._project.packages)
        found = [each for each in blocks.get(name, ()) if package in ([], [each[0]])]
        if not found:
            hint = did_you_mean(name, blocks)
            raise IncrementalError(
                f"doc({', '.join(map(repr, names))}) at {self._file.place_of(name)} names no docs block.",
                hint if hint.startswith("Did") and name not in blocks else "Add it to a .md file of the project.",
            )
        root, own = self._project.graph.root.name, self._node.package.name
        _, file, block = min(found, key=lambda each: (each[0] != root, each[0] != own))
        return self._rendered(block.body, f"the docs block {name} in {file.label}").strip()


def described_facts(project: ProjectContext, node: Node, database: Any) -> NodeFacts:
    return NodeFacts(node, project.library, database, project.target["schema"], Describer(project, node).or_as_written)


@lru_cache(maxsize=1)
def _blocks(*packages: Package) -> dict[str, list[tuple[str, File, jinja_scan.Block]]]:
    found: dict[str, list[tuple[str, File, jinja_scan.Block]]] = {}
    for package in packages:
        for file in package.docs_files():
            for block in jinja_scan.blocks(file, "docs"):
                found.setdefault(block.name, []).append((package.name, file, block))
    return found
