"""dbt's ``--select`` and ``--exclude``."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from posixpath import normpath

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.options.values import listed
from airflow_incremental.project.graph import Graph, reach
from airflow_incremental.project.node import Node

Selectors = str | Sequence[str] | None

_TERM = re.compile(r"(?P<at>@)?(?P<up>\d*\+)?(?:(?P<method>[\w.]+):)?(?P<value>[^+]+)(?P<down>\+\d*)?")


def _is_named(node: Node, value: str) -> bool:
    """Match its own name, or the start of its dotted path, with or without the package."""
    paths = (".".join(node.fqn), ".".join(node.fqn[1:]))
    return node.kind != "source" and (fnmatchcase(node.name, value) or _is_under(paths, value, "."))


def _is_under(paths: Iterable[str], value: str, separator: str) -> bool:
    return any(fnmatchcase(path + separator, f"{value}{separator}*") for path in paths)


def _test_types(node: Node) -> tuple[str, ...]:
    if node.kind == "test":
        return ("data", "generic", "schema") if node.generic else ("data", "singular")
    return ("unit",) if node.kind == "unit_test" else ()


_METHODS: dict[str, Callable[[Node, str], bool]] = {
    "fqn": _is_named,
    "tag": lambda node, value: any(fnmatchcase(str(tag), value) for tag in node.config.get("tags", ())),
    "path": lambda node, value: normpath(value) == "." or _is_under([node.file.label], normpath(value), "/"),
    "file": lambda node, value: fnmatchcase(node.file.label.rpartition("/")[2], value),
    "package": lambda node, value: fnmatchcase(node.package.name, value),
    "resource_type": lambda node, value: node.kind == value,
    "source": lambda node, value: (
        node.kind == "source" and _is_under([node.name, f"{node.package.name}.{node.name}"], value, ".")
    ),
    "test_name": lambda node, value: node.generic is not None and node.generic.macro.rpartition(".")[2] == value,
    "test_type": lambda node, value: value in _test_types(node),
    "config.materialized": lambda node, value: node.config.get("materialized") == value,
}


def select(graph: Graph, included: Selectors, excluded: Selectors) -> set[Node]:
    """The selected nodes. A test comes and goes with any node that it reads."""
    chosen = _union(graph, "select", included) if included else {node for node in graph.declared if node.is_enabled}
    return chosen - _union(graph, "exclude", excluded or ())


def _union(graph: Graph, argument: str, selectors: str | Sequence[str]) -> set[Node]:
    texts = listed(selectors)
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise IncrementalError(f"{argument} cannot be {selectors!r}.", "Give text, such as 'orders+', or a list of it.")
    found: set[Node] = set()
    for word in " ".join(texts).split():
        found |= set.intersection(*(_term(graph, argument, term) for term in word.split(",")))
    return found


def _term(graph: Graph, argument: str, text: str) -> set[Node]:
    term = _TERM.fullmatch(text)
    if term is None:
        raise IncrementalError(
            f"{argument} cannot read {text!r}.", "Write, for example, +orders, orders+2 or tag:daily."
        )
    value = term["value"]
    method = term["method"] or ("path" if "/" in value else "file" if value.lower().endswith(".sql") else "fqn")
    if method not in _METHODS:
        raise IncrementalError(f"{argument} has the unsupported method {method!r}.", did_you_mean(method, _METHODS))
    matches = [node for node in graph.declared if node.kind != "operation" and _METHODS[method](node, value)]
    # Nothing having a tag is no reason to refuse to leave it out, but a misspelt name is a mistake.
    if not matches and (argument == "select" or method in ("fqn", "path", "file")):
        hint = did_you_mean(value, (node.name for node in graph.declared if not node.is_test))
        is_near = method == "fqn" and hint.startswith("Did")
        raise IncrementalError(f"{argument} names {text!r}, which matches nothing.", hint if is_near else "Correct it.")
    start = {node for node in matches if node.is_enabled}
    found = set(start)
    if term["down"] or term["at"]:
        found |= reach(start, lambda node: node.children, _depth(term["down"]))
    if term["up"] or term["at"]:
        found |= reach(found if term["at"] else start, lambda node: node.parents, _depth(term["up"]))
    return found | {child for node in found for child in node.children if child.is_test}


def _depth(operator: str | None) -> int | None:
    digits = (operator or "").strip("+")
    return int(digits) if digits else None
