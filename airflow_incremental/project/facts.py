"""A node as dbt's manifest describes it: what a template sees as ``model``, in ``graph`` and in ``results``."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from pathlib import Path
from typing import Any

from airflow_incremental.caching import cached_property
from airflow_incremental.model.jinja.dbt.builtin_macros import BUILT_IN
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.jinja.macros import Library
from airflow_incremental.model.options.values import sql_items
from airflow_incremental.postgres.names import readings
from airflow_incremental.project.metric_facts import of_metric
from airflow_incremental.project.node import Node
from airflow_incremental.project.settings import HOOKS

# Macros test these against none, so a key that is not set must be there all the same.
_CONFIG: dict[str, Any] = {
    **dict.fromkeys(("alias", "schema", "database", "group")),
    "enabled": True,
    "tags": [],
    "meta": {},
}
_CONTRACT = {"enforced": False, "alias_types": True}
_DOCS = {"show": True, "node_color": None}
_CONSTRAINT: dict[str, Any] = {
    **dict.fromkeys(("type", "name", "expression")),
    **{"warn_unenforced": True, "warn_unsupported": True, "to": None, "to_columns": []},
}
_TABLE_CONFIG = {
    **dict.fromkeys(("incremental_strategy", "unique_key", "full_refresh", "event_time", "batch_size", "begin")),
    **{key: {} for key in ("persist_docs", "quoting", "column_types", "grants")},
    **{"on_schema_change": "ignore", "contract": _CONTRACT, "docs": _DOCS},
    **{"on_configuration_change": "apply", "lookback": 1, "concurrent_batches": None, "packages": []},
}
_TEST_CONFIG = {
    **dict.fromkeys(("store_failures", "store_failures_as", "where", "limit")),
    **{"materialized": "test", "schema": "dbt_test__audit", "severity": "ERROR"},
    **{"fail_calc": "count(*)", "warn_if": "!= 0", "error_if": "!= 0"},
}
_KIND_CONFIG: dict[str, Mapping[str, Any]] = {
    "model": {**_TABLE_CONFIG, "access": "protected", "freshness": None},
    "snapshot": {**_TABLE_CONFIG, **dict.fromkeys(("strategy", "target_schema", "updated_at", "check_cols"))},
    "seed": {**_TABLE_CONFIG, "materialized": "seed", "delimiter": ",", "quote_columns": None},
    "source": dict.fromkeys(("event_time", "loaded_at_field", "loaded_at_query")),
    "test": _TEST_CONFIG,
    "unit_test": {"materialized": "unit"},
}
CONFIG_KEYS = frozenset(key for config in _KIND_CONFIG.values() for key in config)
_CONSUMERS = ("exposure", "metric", "semantic_model", "saved_query")
_NO_LIMIT = {"count": None, "period": None}
_CALLED = re.compile(r"(?:(\w+)\.)?(\w+)\s*\(")
# Without its package, any other could be the SQL function of that name.
_SURELY_BUILT_IN = {"is_incremental", *(name for name in BUILT_IN if name.startswith(("test_", "type_")))}


class NodeFacts(Mapping[str, Any]):
    """
    Worked out when they are first read, which for most templates is never. A template may change its copy.

    :param schema: the target's.
    :param describe: gives the description of an entry in a YAML file.
    """

    def __init__(
        self,
        node: Node,
        library: Library,
        database: Any,
        schema: str,
        describe: Callable[[Mapping[str, Any]], str] = lambda entry: entry.get("description") or "",
    ) -> None:
        self._describe = describe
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
        config, contract = _config(node), node.config.get("contract")
        name = node.folded_name
        if node.kind == "source" and node.table:
            # dbt quotes a source's name as it is written.
            name = tuple(readings(part)[0].text for part in (node.schema, node.table))
        relation = TableReference.create(self._database, *name).render() if node.table else None
        # dbt's order. Packages take a test's last parent for the one that it is listed under.
        parents = sorted(node.parents, key=lambda each: (each.kind != "source", each is node.owner))
        facts = {
            **basic,
            **{"unique_id": unique_id(node), "database": self._database, "relation_name": relation},
            **{
                "config": config,
                "group": config["group"],
                "access": config.get("access"),
                "docs": config.get("docs", _DOCS),
            },
            "contract": {**_CONTRACT, "checksum": None, **(contract if isinstance(contract, dict) else {})},
            **{
                "raw_code": "" if node.kind == "seed" else node.source.strip(),
                "language": "sql",
                "checksum": _checksum(node),
            },
            "schema": name[0] or self._unplaced_schema(config),
            "tags": list(dict.fromkeys(config["tags"])),
            "patch_path": node.described_in and f"{node.package.name}://{_own_path(node, node.described_in.label)}",
            "columns": {name: _column(each, self._describe(each)) for name, each in basic["columns"].items()},
            "description": self._describe(node.properties),
            "depends_on": {"nodes": [each.unique_id for each in parents], "macros": self._macros()},
            "refs": [
                {"name": each.name, "package": None, "version": None}
                for each in parents
                if each.kind not in ("source", *_CONSUMERS)
            ],
            "sources": [list(each.yaml_names) for each in node.parents if each.kind == "source"],
            **(_of_model(node) if node.kind == "model" else {}),
            **(_of_source(node, self._describe(node.properties["source"])) if node.kind == "source" else {}),
            **(_of_generic_test(node) if node.generic else {}),
            **(_of_consumer(node) if node.kind in _CONSUMERS else {}),
        }
        return deepcopy(facts, {id(self._database): self._database})

    def _unplaced_schema(self, config: Mapping[str, Any]) -> str:
        return f"{self._schema}_{config['schema']}" if config["schema"] else self._schema

    def _macros(self) -> list[str]:
        """Those that its own text calls."""
        node, found = self._node, []
        calls = _CALLED.findall(node.source)
        if node.generic:
            package, _, name = node.generic.macro.rpartition(".")
            calls = [(package, f"test_{name}"), ("dbt", "get_where_subquery")]
        for package, name in calls:
            packages = [package] if package else [node.package.name, self._library.root]
            if owner := next((each for each in packages if self._library.find(name, each)), None):
                found.append(f"macro.{owner}.{name}")
            elif package == "dbt" or (not package and name in _SURELY_BUILT_IN):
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
    if node.kind == "source":
        config["freshness"] = _freshness(node.config.get("freshness", {}))
    for key in HOOKS if node.kind in ("model", "snapshot", "seed") else ():
        config[key.replace("_", "-")] = [
            {"transaction": True, **hook} for hook in sql_items(config.pop(key, [])) if isinstance(hook, dict)
        ]
    return config


def _column(written: Mapping[str, Any], description: str) -> dict[str, Any]:
    own = {key: value for key, value in written.items() if key not in ("tests", "data_tests") and value is not None}
    config = {"meta": own.get("meta", {}), "tags": own.get("tags", []), **own.get("config", {})}
    empty: dict[str, Any] = {"data_type": None, "quote": None, "granularity": None}
    return {
        **empty,
        **own,
        "constraints": _constraints(own, _CONSTRAINT),
        "description": description,
        "config": config,
        "meta": config["meta"],
        "tags": config["tags"],
    }


def _constraints(entry: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{**defaults, **each} for each in entry.get("constraints") or () if isinstance(each, dict)]


def _of_model(node: Node) -> dict[str, Any]:
    ends = node.properties.get("deprecation_date")
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(ends).replace("Z", "+00:00"))
        ends = (moment if moment.tzinfo else moment.astimezone()).isoformat()
    return {
        **{"deprecation_date": ends, "time_spine": node.properties.get("time_spine")},
        "constraints": _constraints(node.properties, {**_CONSTRAINT, "columns": []}),
        **({} if node.table else {"alias": node.config.get("alias") or node.name}),
    }


def _freshness(written: Any) -> Any:
    if not isinstance(written, dict):
        return written
    return {"filter": None, **written, **{key: written.get(key) or _NO_LIMIT for key in ("warn_after", "error_after")}}


def _checksum(node: Node) -> dict[str, str]:
    if node.generic or node.kind in ("source", *_CONSUMERS):
        return {"name": "none", "checksum": ""}
    content = Path(node.file.path).read_bytes() if node.kind == "seed" else node.file.text.encode()
    return {"name": "sha256", "checksum": hashlib.sha256(content.strip()).hexdigest()}


def _of_source(node: Node, description: str) -> dict[str, Any]:
    source = node.properties["source"]
    given = {**source, **node.properties, **node.config}
    freshness = _freshness(node.config.get("freshness", {}))
    return {
        "identifier": str(node.properties.get("identifier") or node.properties["name"]).strip(),
        **{key: given.get(key) for key in ("loaded_at_field", "loaded_at_query", "external")},
        "quoting": {key: node.properties["quoting"].get(key) for key in ("database", "schema", "identifier", "column")},
        **{"source_description": description, "source_meta": source.get("meta", {})},
        **{"loader": source.get("loader", ""), "freshness": freshness, "path": _own_path(node, node.file.label)},
    }


def _of_consumer(node: Node) -> dict[str, Any]:
    known = ("description", "depends_on", "config", "tags", "meta")
    written = {key: value for key, value in node.properties.items() if key not in known}
    if node.kind == "metric":
        return of_metric(written, node.name)
    if node.kind != "exposure":
        return written
    return {**dict.fromkeys(("label", "maturity", "url")), **written, "owner": owner_of(written)}


def owner_of(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {"email": None, "name": None, **(entry.get("owner") or {})}


def _of_generic_test(node: Node) -> dict[str, Any]:
    assert node.generic and node.owner
    owner, metadata = node.owner, _test_metadata(node)
    # dbt keeps the alias short enough to name a table.
    stem = node.name[:30]
    alias = node.config.get("alias") or (node.name if len(node.name) < 64 else f"{stem}_{_md5(node.name)}")
    return {
        **{"test_metadata": metadata, "column_name": metadata["kwargs"].get("column_name")},
        **{"alias": alias, "path": f"{alias}.sql", "file_key_name": f"{owner.kind}s.{owner.yaml_names[0]}"},
        "attached_node": None if owner.kind == "source" else owner.unique_id,
    }


def _test_metadata(node: Node) -> dict[str, Any]:
    assert node.generic and node.owner
    namespace, _, name = node.generic.macro.rpartition(".")
    owner = node.owner
    names = ", ".join(f"'{name}'" for name in owner.yaml_names)
    version = f", version='{owner.version.number}'" if owner.version else ""
    call = f"{'source' if owner.kind == 'source' else 'ref'}({names}{version})"
    column = {key: value for key, value in node.generic.arguments.items() if key == "column_name"}
    arguments = {**column, **node.generic.arguments, "model": f"{{{{ get_where_subquery({call}) }}}}"}
    return {"name": name, "kwargs": arguments, "namespace": namespace or None}


def _own_path(node: Node, label: str) -> str:
    return label.removeprefix(node.package.folder.label)


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
