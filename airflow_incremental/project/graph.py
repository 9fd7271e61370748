"""A project's nodes: finding one by name, and walking from it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.project.node import Node
from airflow_incremental.project.reading import obstacles
from airflow_incremental.project.reading.files import composed
from airflow_incremental.project.reading.package import Package

# A function may share a model's name, so it is looked up under its own with this behind.
FUNCTION_MARK = "()"

_MAX_LISTED = 20
_T = TypeVar("_T")


class Graph:
    """All the nodes of a project, disabled ones too."""

    def __init__(self, root: Package, nodes: Sequence[Node]) -> None:
        self.root = root
        self.declared = nodes
        self._named: dict[tuple[bool, str], list[Node]] = {}
        for node in nodes:
            if not node.is_test and node.kind != "operation":
                name = node.name + FUNCTION_MARK * (node.kind == "function")
                self._named.setdefault((node.kind == "source", composed(name)), []).append(node)
                if node.version and node.version.age == "latest":
                    self._named.setdefault((False, node.version.model), []).append(node)
        self._is_own_package_first = root.flags.is_on("require_ref_searches_node_package_before_root")

    def named(self, name: str, *, is_source: bool = False) -> list[Node]:
        return [node for node in self._named.get((is_source, name), ()) if node.is_enabled]

    def find(self, asker: Node, names: Sequence[str], *, is_source: bool) -> Node | None:
        """What the arguments of a ``ref()`` or a ``source()`` mean. Disabled only if nothing else has the name."""
        found = self._named.get((is_source, composed(".".join(names) if is_source else names[-1])), [])
        if len(names) > 1 and not is_source:
            found = [node for node in found if node.package.name == names[0]]
        first, second = (asker.package, self.root) if self._is_own_package_first else (self.root, asker.package)
        return min(
            found,
            key=lambda node: (not node.is_enabled, node.package is not first, node.package is not second),
            default=None,
        )

    def missing(self, asker: Node, names: Sequence[str], *, is_source: bool) -> IncrementalError:
        function = "source" if is_source else "function" if names[-1].endswith(FUNCTION_MARK) else "ref"
        written = [name.removesuffix(FUNCTION_MARK) for name in names]
        # The file may say ref('orders', v=2) for orders_v2.
        word = written[-1] if written[-1] in asker.source else re.sub(r"_v\d\w*$", "", written[-1])
        call = f"{function}({', '.join(map(repr, written))}) at {asker.place_of(word)}"
        if disabled := self.find(asker, names, is_source=is_source):
            return IncrementalError(
                f"{call} is disabled. It is defined in {disabled.file.label}.",
                "Enable it, or disable what refers to it.",
            )
        known = [name for kind, name in self._named if kind == is_source]
        hint = did_you_mean(".".join(names) if is_source else names[-1], known)
        if not known or (hint.startswith("Choose") and len(known) > _MAX_LISTED):
            hint = "Declare it in a YAML file." if is_source else "Add its file, or its package with dbt deps."
        return IncrementalError(f"{call} names nothing in the project.", hint)

    def refuse_duplicates(self) -> None:
        for namesakes in self._named.values():
            seen: dict[Package, Node] = {}
            for node in namesakes:
                if node.is_enabled and seen.setdefault(node.package, node) is not node:
                    files = f"{seen[node.package].file.label} and {node.file.label}"
                    obstacles.report(
                        IncrementalError(f"{files} both define {node.name}.", "Rename one, or disable it.")
                    )
                    node.is_enabled = False

    def ordered(self) -> list[Node]:
        """The enabled nodes, parents first."""
        nodes = None
        while nodes is None:
            nodes = self._sorted()
        for position, node in enumerate(nodes):
            node.position = position
            for parent in node.parents:
                parent.children.append(node)
        return nodes

    def _sorted(self) -> list[Node] | None:
        """None if a cycle was reported and cut, so that the others can be found."""
        parents = {node: node.parents for node in self.declared if node.is_enabled}
        try:
            return list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            cycle = error.args[1]
        files = [node.file.label for node in reversed(cycle)]
        shown = files if len(files) <= _MAX_LISTED else [*files[: _MAX_LISTED - 1], "...", files[-1]]
        cause = f"the models form a cycle, in which each refers to the next: {' -> '.join(shown)}."
        remedy = "Remove one of these ref() calls. A model reads its own table as {{ this }}."
        obstacles.report(IncrementalError(cause, remedy))
        cycle[1].parents.remove(cycle[0])
        return None


def reach(start: Iterable[_T], step: Callable[[_T], Iterable[_T]], depth: int | None = None) -> set[_T]:
    """The start, and whatever is up to ``depth`` steps from it."""
    found = set(start)
    level = set(found)
    while level and depth != 0:
        level = {neighbour for node in level for neighbour in step(node)} - found
        found |= level
        depth = depth and depth - 1
    return found
