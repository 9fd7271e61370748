"""dbt's selector methods that need no state: whether a node has a value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from posixpath import normpath
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.project.node import Node
from airflow_incremental.project.selection.criteria import Criterion

_CHOICES = {
    "test_type": ("data", "generic", "schema", "singular", "unit"),
    "version": ("latest", "prerelease", "old", "none"),
}
_NEED_STATE = ("state", "result", "source_status")
# What dbt's config says where no file does.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "model": {"enabled": True, "access": "protected", "on_schema_change": "ignore"},
    "snapshot": {"enabled": True},
    "source": {"enabled": True},
    "seed": {"enabled": True, "materialized": "seed"},
    "test": {"enabled": True, "materialized": "test", "severity": "error"},
}


def matcher(origin: str, criterion: Criterion) -> Callable[[Node], bool]:
    method, value = criterion.method, criterion.value
    if method.startswith("config."):
        return partial(_is_configured, method.split(".")[1:], value=value)
    if method not in _METHODS:
        remedy = "It compares with an earlier dbt run. Name the models instead."
        raise IncrementalError(
            f"{origin} has the unsupported method {method!r}.",
            remedy if method in _NEED_STATE else did_you_mean(method, (*_METHODS, "config.materialized", "selector")),
        )
    if value not in _CHOICES.get(method, (value,)):
        raise IncrementalError(f"cannot read {criterion.text!r} in {origin}.", did_you_mean(value, _CHOICES[method]))
    return lambda node: _METHODS[method](node, value)


def _is_named(node: Node, value: str) -> bool:
    """Match its own name, or the start of its dotted path, with or without the package."""
    names = (node.name, node.version.model, ".".join(node.fqn[-2:])) if node.version else (node.name,)
    paths = (".".join(node.fqn), ".".join(node.fqn[1:]))
    return node.kind != "source" and (any(fnmatchcase(name, value) for name in names) or _is_under(paths, value, "."))


def _is_under(paths: Iterable[str], value: str, separator: str) -> bool:
    return any(fnmatchcase(path + separator, f"{value}{separator}*") for path in paths)


def _is_at(node: Node, value: str) -> bool:
    """Match its file or a folder above that, or the YAML file that describes it."""
    path = normpath(value.replace("\\", "/"))
    is_described = node.described_in is not None and fnmatchcase(node.described_in.label, path)
    return path == "." or is_described or _is_under([node.file.label], path, "/")


def _is_of_kind(kind: str, node: Node, value: str) -> bool:
    return node.kind == kind and _is_under([node.name, f"{node.package.name}.{node.name}"], value, ".")


def _is_configured(keys: list[str], node: Node, value: str) -> bool:
    found: Any = {**_DEFAULTS.get(node.kind, {}), **node.config}
    for key in keys:
        found = found.get(key) if isinstance(found, Mapping) else None
    return any(
        str(item).lower() == value.lower() if isinstance(item, bool) or keys == ["severity"] else str(item) == value
        for item in (found if isinstance(found, list) else [found])
        if item is not None
    )


def _is_in_group(node: Node, value: str) -> bool:
    group = node.config.get("group") or (node.owner.config.get("group") if node.owner else None)
    return bool(group) and fnmatchcase(str(group), value)


def _has_test_name(node: Node, value: str) -> bool:
    if node.generic:
        return fnmatchcase(node.generic.macro.rpartition(".")[2], value)
    return node.kind == "unit_test" and fnmatchcase(node.name, value)


def _has_test_type(node: Node, value: str) -> bool:
    if node.kind == "test":
        return value in (("data", "generic", "schema") if node.generic else ("data", "singular"))
    return node.kind == "unit_test" and value == "unit"


_METHODS: dict[str, Callable[[Node, str], bool]] = {
    "fqn": _is_named,
    "tag": lambda node, value: any(fnmatchcase(str(tag), value) for tag in node.config.get("tags", ())),
    "path": _is_at,
    "file": lambda node, value: any(fnmatchcase(name, value) for name in (node.file.name, node.file.stem)),
    "package": lambda node, value: (
        not node.package.folder.label if value == "this" else fnmatchcase(node.package.name, value)
    ),
    "resource_type": lambda node, value: node.kind == value,
    "group": _is_in_group,
    "access": lambda node, value: node.kind == "model" and _is_configured(["access"], node, value),
    "version": lambda node, value: node.kind == "model" and value == (node.version.age if node.version else "none"),
    "test_name": _has_test_name,
    "test_type": _has_test_type,
    **{
        kind: partial(_is_of_kind, kind)
        for kind in ("source", "unit_test", "exposure", "metric", "semantic_model", "saved_query")
    },
}
