"""From criteria to the nodes that they pick."""

from __future__ import annotations

from typing import Any, NamedTuple

from airflow_incremental.caching import cached_property
from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model import documents
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.project.graph import reach
from airflow_incremental.project.node import Node
from airflow_incremental.project.parsing.context import ProjectContext
from airflow_incremental.project.selection import criteria, methods
from airflow_incremental.project.selection.consumers import Consumers
from airflow_incremental.project.selection.criteria import Combination, Criterion, Selectors

_FILE = "selectors.yml"
_SELECT, _EXCLUDE = "the select option", "the exclude option"


class _Picked(NamedTuple):
    """The selected nodes, and those together with the tests that would come if more of their models did."""

    nodes: set[Node]
    candidates: set[Node]


class Selection:
    def __init__(self, project: ProjectContext) -> None:
        self._project = project
        self._graph = project.graph
        self._file = self._graph.root.folder.file(_FILE)
        self._mode = self._graph.root.flags.indirect_selection
        self._open_selectors: list[str] = []

    def nodes(self, select: Selectors, exclude: Selectors, selector: str | None) -> set[Node]:
        """The selected nodes. As in dbt, the default selector applies only if nothing else is given."""
        if select and selector:
            raise IncrementalError(
                "the options select and selector cannot be combined.",
                f"Add selector:{selector} to the select option instead.",
            )
        if not (select or exclude or selector):
            selector = self._default()
        if selector:
            chosen = self._of_selector(selector).nodes
            if not chosen:
                raise IncrementalError(f"{self._origin(selector)} selects nothing.", "Correct it.")
        elif select:
            chosen = self._pick(_SELECT, criteria.from_argument(_SELECT, select)).nodes
        else:
            chosen = {node for node in self._graph.declared if node.is_enabled}
        left_out = self._pick(_EXCLUDE, criteria.from_argument(_EXCLUDE, exclude or ())).nodes
        return (chosen - left_out).intersection(node for node in self._graph.declared if not node.is_empty)

    def named(self, term: str) -> set[Node]:
        """The model that a term names, with the relatives that it asks for. dbt would add a folder of that name."""
        criterion = criteria.from_term(_SELECT, term)
        start = {
            node
            for node in self._graph.declared
            if node.is_enabled and (node.is_built or node.is_ephemeral)
            if criterion.method == "fqn" and criterion.value in (node.name, ".".join(node.fqn))
        }
        return self._with_relatives(start, criterion)

    @cached_property
    def _selectors(self) -> dict[str, dict[str, Any]]:
        entries = documents.entries(self._file.document, "selectors", self._file.label) if self._file else []
        return {str(self._rendered(entry["name"])): entry for entry in entries}

    @cached_property
    def _consumers(self) -> Consumers:
        return Consumers(self._project)

    def _rendered(self, value: Any) -> Any:
        return self._project.layers.yaml_renderer(None).value(value, _FILE)

    def _origin(self, name: str) -> str:
        assert self._file
        return f"the selector {name} at {self._file.place_of('name', name)}"

    def _default(self) -> str | None:
        names = [
            name
            for name, entry in self._selectors.items()
            if read_flag(f"'default' of {self._origin(name)}", self._rendered(entry.get("default")) or False)
        ]
        if len(names) > 1:
            raise IncrementalError(f"{self._origin(names[1])} is the default, but so is {names[0]}.", "Keep one.")
        return names[0] if names else None

    def _of_selector(self, name: str) -> _Picked:
        if not isinstance(name, str) or name not in self._selectors:
            remedy = did_you_mean(str(name), self._selectors) if self._selectors else f"Define it in {_FILE}."
            raise IncrementalError(f"{_FILE} has no selector {name!r}.", remedy)
        origin = self._origin(name)
        if name in self._open_selectors:
            raise IncrementalError(f"{origin} refers to itself.", "Remove that reference.")
        self._open_selectors.append(name)
        definition = self._rendered(self._selectors[name].get("definition"))
        picked = self._pick(origin, criteria.from_definition(origin, definition))
        self._open_selectors.pop()
        return picked

    def _pick(self, origin: str, wanted: Criterion | Combination) -> _Picked:
        if isinstance(wanted, Criterion):
            return self._of_criterion(origin, wanted)
        if not (parts := [self._pick(origin, part) for part in wanted.parts]):
            return _Picked(set(), set())
        nodes, candidates = (getattr(set, wanted.operation)(*sets) for sets in zip(*parts, strict=True))
        if wanted.pools_tests and self._mode in ("cautious", "buildable"):
            nodes |= _covered(candidates - nodes, nodes, self._mode)
        return _Picked(nodes, nodes | candidates)

    def _of_criterion(self, origin: str, criterion: Criterion) -> _Picked:
        if criterion.method == "selector":
            picked = self._of_selector(criterion.value)
            if (found := self._with_relatives(picked.nodes, criterion)) == picked.nodes:
                return picked
        else:
            found = self._with_relatives(self._matches(origin, criterion), criterion)
            for node in self._consumers.nodes:
                # What it reads is then unknown, and would be left out.
                if node.problem and node in found and criterion.parents != 0:
                    raise node.problem
        mode = criterion.indirect_selection or self._mode
        tests = {child for node in found for child in node.children if child.is_test} if mode != "empty" else set()
        return _Picked(found | (tests if mode == "eager" else _covered(tests, found, mode)), found | tests)

    def _matches(self, origin: str, criterion: Criterion) -> set[Node]:
        is_match = methods.matcher(origin, criterion)
        known = [node for node in (*self._graph.declared, *self._consumers.nodes) if node.kind != "operation"]
        matches = list(filter(is_match, known))
        # Nothing having a tag is no reason to refuse to leave it out, but a misspelt name is a mistake.
        if not matches and (origin == _SELECT or criterion.method in ("fqn", "path", "file")):
            cause = f"{origin} names {criterion.text!r}, which matches nothing."
            if not self._open_selectors:
                hint = did_you_mean(criterion.value, (node.name for node in known if not node.is_test))
                is_near = criterion.method == "fqn" and hint.startswith("Did")
                raise IncrementalError(cause, hint if is_near else "Correct it.")
            # dbt accepts the file, which may well outlive a model that it names.
            self._graph.root.flags.warn("NoNodesForSelectionCriteria", cause)
        return {node for node in matches if node.is_enabled}

    def _with_relatives(self, start: set[Node], criterion: Criterion) -> set[Node]:
        def children(node: Node) -> list[Node]:
            return [*node.children, *self._consumers.reading.get(node, ())]

        if criterion.childrens_parents:
            return reach(reach(start, children), lambda node: node.parents)
        return reach(start, children, criterion.children) | reach(start, lambda node: node.parents, criterion.parents)


def _covered(tests: set[Node], selected: set[Node], mode: str) -> set[Node]:
    """The tests that read only selected nodes or, under ``buildable``, their ancestors and sources as well."""
    is_buildable = mode == "buildable"
    allowed = reach(selected, lambda node: node.parents) if is_buildable else selected
    return {
        test
        for test in tests
        if test.is_test and all(each in allowed or (is_buildable and each.kind == "source") for each in test.parents)
    }
