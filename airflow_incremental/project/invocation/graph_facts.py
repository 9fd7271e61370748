"""dbt's ``graph``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from jinja2 import Undefined

from airflow_incremental.caching import cached_property
from airflow_incremental.model import documents
from airflow_incremental.model.jinja.limits import budget
from airflow_incremental.project.descriptions import described_facts
from airflow_incremental.project.facts import CONFIG_KEYS, owner_of
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.selection.consumers import SECTIONS, Consumers

_KINDS = {
    "nodes": ("model", "snapshot", "seed", "test", "operation"),
    "sources": ("source",),
    "functions": ("function",),
    **{section: (kind,) for section, kind in SECTIONS.items()},
    "groups": (),
}
# The keys that dbt gives only to some kinds of node.
_ONLY_FOR = {
    **dict.fromkeys(("access", "version", "latest_version", "deprecation_date", "time_spine"), ("model",)),
    **dict.fromkeys(("column_name", "test_metadata", "attached_node", "file_key_name"), ("test",)),
    **dict.fromkeys(("source_name", "source_description", "loader", "loaded_at_field", "freshness"), ("source",)),
    "alias": (*_KINDS["nodes"], "function"),
    "constraints": ("model",),
}


class _Entry(dict[str, Any]):
    """Packages print the same keys for every kind of node, and one of another kind is no misspelling."""

    def __missing__(self, key: str) -> Undefined:
        if key not in _ONLY_FOR and key not in CONFIG_KEYS:
            raise KeyError(key)
        return Undefined(name=key)


class GraphFacts(MutableMapping[str, Any]):
    """
    Each section is built when it is first read. Any other key is a note, which a template may set.

    :param notes: gives the notes, and the same object each time.
    """

    def __init__(self, project: ProjectContext, database: Any, notes: Callable[[], dict[str, Any]]) -> None:
        self._project = project
        self._database = database
        self._notes = notes
        self._sections: dict[str, dict[str, Any]] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in _KINDS:
            return self._notes()[key]
        budget.allow_for(self._size)
        if key not in self._sections:
            declared = Consumers(self._project).nodes if key in SECTIONS else self._project.graph.declared
            declared = [*declared, *(self._project.unread_tests() if key == "nodes" else ())]
            nodes = (node for node in declared if node.is_enabled and node.kind in _KINDS[key])
            found = self._groups() if key == "groups" else map(self._entry, nodes)
            self._sections[key] = {facts["unique_id"]: facts for facts in found}
        return self._sections[key]

    def __setitem__(self, key: str, value: Any) -> None:
        (self._sections if key in _KINDS else self._notes())[key] = value

    def __delitem__(self, key: str) -> None:
        del self._notes()[key]

    def __iter__(self) -> Iterator[str]:
        return iter((*_KINDS, *self._notes()))

    def __len__(self) -> int:
        return len(_KINDS) + len(self._notes())

    def __bool__(self) -> bool:
        return True

    def of(self, node: Node) -> dict[str, Any]:
        budget.allow_for(self._size)
        return dict(described_facts(self._project, node, self._database))

    def _entry(self, node: Node) -> dict[str, Any]:
        facts = self.of(node)
        facts["config"] = _Entry(facts["config"])
        return _Entry({key: value for key, value in facts.items() if node.kind in _ONLY_FOR.get(key, (node.kind,))})

    @cached_property
    def _size(self) -> int:
        return sum(1 + len(node.properties.get("columns") or ()) for node in self._project.graph.declared)

    def _groups(self) -> Iterator[dict[str, Any]]:
        # They mean nothing to a run, so parsing passes over them.
        for package in self._project.packages:
            for file in package.yaml_files:
                for group in documents.entries(file.document, "groups", file.label):
                    yield {
                        **{"description": None, "config": {"meta": {}}, **group, "resource_type": "group"},
                        **{"unique_id": f"group.{package.name}.{group['name']}", "package_name": package.name},
                        "owner": owner_of(group),
                        "original_file_path": file.label.removeprefix(package.folder.label),
                        "path": "/".join((*file.folders, file.label.rpartition("/")[2])),
                    }
