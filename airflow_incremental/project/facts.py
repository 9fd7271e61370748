"""A node as dbt's manifest describes it: what a template sees as ``model``, in ``graph`` and in ``results``."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from airflow_incremental.caching import cached_property
from airflow_incremental.model.jinja.dbt.builtin_macros import BUILT_IN
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.options.values import sql_items
from airflow_incremental.project.node import Node
from airflow_incremental.project.settings import HOOKS

# Macros test these against none, so a key that is not set must be there all the same.
_CONFIG: dict[str, Any] = {
    **dict.fromkeys(("alias", "schema", "database", "group")),
    "enabled": True,
    "tags": [],
    "meta": {},
}
_TABLE_CONFIG = {
    **dict.fromkeys(("incremental_strategy", "unique_key", "full_refresh", "event_time", "batch_size", "begin")),
    **{key: {} for key in ("persist_docs", "quoting", "column_types", "grants")},
    **{"on_schema_change": "ignore", "contract": {"enforced": False}, "docs": {"show": True, "node_color": None}},
}
_TEST_CONFIG = {
    **dict.fromkeys(("store_failures", "store_failures_as", "where", "limit")),
    **{"materialized": "test", "schema": "dbt_test__audit", "severity": "ERROR"},
    **{"fail_calc": "count(*)", "warn_if": "!= 0", "error_if": "!= 0"},
}
_KIND_CONFIG: dict[str, Mapping[str, Any]] = {
    "model": {**_TABLE_CONFIG, "access": "protected"},
    "snapshot": {**_TABLE_CONFIG, **dict.fromkeys(("strategy", "target_schema", "updated_at", "check_cols"))},
    "seed": {**_TABLE_CONFIG, "materialized": "seed", "delimiter": ",", "quote_columns": None},
    "test": _TEST_CONFIG,
    "unit_test": {"materialized": "unit"},
}
_NO_LIMIT = {"count": None, "period": None}
_CALLED = re.compile(r"(?:(\w+)\.)?(\w+)\s*\(")
_JINJA = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)


class NodeFacts(Mapping[str, Any]):
    """Worked out when they are first read, which for most templates is never. A template may change its copy."""

    def __init__(self, node: Node, library: Library, database: Any, schema: str) -> None:
        self._node = node
        self._library = library
        self._database = database
        self._schema = schema

    def __getitem__(self, key: str) -> Any:
        # Every rendering asks for this one.
        return self._node.package.name if key == "package_name" else self._all[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    @cached_property
    def _all(self) -> dict[str, Any]:
        node, basic = self._node, self._node.facts()
        config = _config(node)
        relation = TableReference.create(self._database, *node.folded_name).render() if node.table else None
        facts = {
            **basic,
            **{"unique_id": unique_id(node), "database": self._database, "relation_name": relation},
            **{"config": config, "group": config["group"], "access": config.get("access"), "docs": config.get("docs")},
            **{"raw_code": node.source.strip(), "language": "sql", "checksum": _checksum(node)},
            "schema": basic["schema"] or self._unplaced_schema(config),
            "tags": list(dict.fromkeys(config["tags"])),
            "patch_path": node.described_in and f"{node.package.name}://{_own_path(node, node.described_in.label)}",
            "columns": {name: _column(column) for name, column in basic["columns"].items()},
            "depends_on": {**basic["depends_on"], "macros": self._macros()},
            "refs": [
                {"name": each.name, "package": None, "version": None} for each in node.parents if each.kind != "source"
            ],
            "sources": [each.name.split(".", 1) for each in node.parents if each.kind == "source"],
            **(_of_source(node) if node.kind == "source" else {}),
            **(_of_generic_test(node) if node.generic else {}),
        }
        return deepcopy(facts, {id(self._database): self._database})

    def _unplaced_schema(self, config: Mapping[str, Any]) -> str:
        return f"{self._schema}_{config['schema']}" if config["schema"] else self._schema

    def _macros(self) -> list[str]:
        """Those that its own text calls."""
        node, found = self._node, []
        calls = [call for part in _JINJA.findall(node.source) for call in _CALLED.findall(part)]
        if node.generic:
            package, _, name = node.generic.macro.rpartition(".")
            calls = [(package, f"test_{name}")]
        for package, name in calls:
            packages = [package] if package else [node.package.name, self._library.root]
            if owner := next((each for each in packages if self._library.find(name, each)), None):
                found.append(f"macro.{owner}.{name}")
            elif package in ("", "dbt") and name in (*BUILT_IN, "is_incremental"):
                found.append(f"macro.dbt.{name}")
        return list(dict.fromkeys(found))


def unique_id(node: Node) -> str:
    """dbt's id, by which packages tie a test's results to those that they stored under dbt."""
    if not node.generic:
        return node.unique_id

    def ordered(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: ordered(value[key]) for key in sorted(value, key=str)}
        return list(map(ordered, value)) if isinstance(value, list) else str(value)

    return f"{node.unique_id}.{_md5(node.name + repr(ordered(_test_metadata(node))))[-10:]}"


def _config(node: Node) -> dict[str, Any]:
    config = {**_CONFIG, **_KIND_CONFIG.get(node.kind, {})}
    config |= {key: value for key, value in node.config.items() if value is not None}
    for key in HOOKS if node.kind in ("model", "snapshot", "seed") else ():
        config[key.replace("_", "-")] = [
            {"transaction": True, **hook} for hook in sql_items(config.pop(key, [])) if isinstance(hook, dict)
        ]
    return config


def _column(written: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in written.items() if key not in ("tests", "data_tests") and value is not None}
    config = {"meta": own.get("meta", {}), "tags": own.get("tags", []), **own.get("config", {})}
    empty: dict[str, Any] = {"description": "", "data_type": None, "constraints": [], "quote": None}
    return {**empty, **own, "config": config, "meta": config["meta"], "tags": config["tags"]}


def _checksum(node: Node) -> dict[str, str]:
    if node.generic or node.kind == "source":
        return {"name": "none", "checksum": ""}
    content = Path(node.file.path).read_bytes() if node.kind == "seed" else node.file.text.encode()
    return {"name": "sha256", "checksum": hashlib.sha256(content.strip()).hexdigest()}


def _of_source(node: Node) -> dict[str, Any]:
    source = node.properties["source"]
    given = {**source, **node.properties, **node.config}
    freshness = {"warn_after": _NO_LIMIT, "error_after": _NO_LIMIT, "filter": None, **(given.get("freshness") or {})}
    return {
        **{key: given.get(key) for key in ("loaded_at_field", "loaded_at_query", "external")},
        **{"source_description": source.get("description", ""), "source_meta": source.get("meta", {})},
        **{"loader": source.get("loader", ""), "freshness": freshness, "path": _own_path(node, node.file.label)},
    }


def _of_generic_test(node: Node) -> dict[str, Any]:
    assert node.generic and node.owner
    owner, metadata = node.owner, _test_metadata(node)
    # dbt keeps the alias short enough to name a table.
    stem = node.name[:30]
    alias = node.config.get("alias") or (node.name if len(node.name) < 64 else f"{stem}_{_md5(node.name)}")
    return {
        **{"test_metadata": metadata, "column_name": metadata["kwargs"].get("column_name")},
        **{"alias": alias, "path": f"{alias}.sql", "file_key_name": f"{owner.kind}s.{owner.name.partition('.')[0]}"},
        "attached_node": None if owner.kind == "source" else owner.unique_id,
    }


def _test_metadata(node: Node) -> dict[str, Any]:
    assert node.generic and node.owner
    namespace, _, name = node.generic.macro.rpartition(".")
    owner = node.owner
    call = "source('{}', '{}')".format(*owner.name.split(".", 1)) if owner.kind == "source" else f"ref('{owner.name}')"
    arguments = {**node.generic.arguments, "model": f"{{{{ get_where_subquery({call}) }}}}"}
    return {"name": name, "kwargs": arguments, "namespace": namespace or None}


def _own_path(node: Node, label: str) -> str:
    return label.removeprefix(node.package.folder.label)


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
