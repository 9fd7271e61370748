"""A model's contract, put together from its config and the columns and constraints in its YAML."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.options.values import read_flag
from airflow_incremental.project.node import Node

_CONSTRAINT_KEYS = ("type", "name", "expression", "columns", "to", "to_columns")


def is_enforced(config: Mapping[str, Any]) -> bool:
    contract = config.get("contract")
    return isinstance(contract, Mapping) and read_flag("enforced", contract.get("enforced") or False)


def option(node: Node, config: Mapping[str, Any]) -> Any:
    """The value of the option ``contract``. A folder's config also reaches nodes on which it has no effect."""
    contract = config.get("contract")
    if not isinstance(contract, Mapping) or "columns" in contract:
        return contract
    if (
        not is_enforced(config)
        or node.kind not in ("model", "snapshot")
        or config.get("materialized") == "materialized_view"
    ):
        return None
    # As in dbt, a column that is listed twice counts once.
    columns = {str(column.get("name")): column for column in _entries(node.properties, "columns")}
    untyped = [name for name, column in columns.items() if not column.get("data_type")]
    if untyped or not columns:
        lack = f"no data_type for {', '.join(untyped)}" if untyped else "no columns"
        file = node.described_in
        place = file.place_of(node.name, *untyped[:1]) if file else node.place_of("contract")
        raise IncrementalError(
            f"the contract at {place} is enforced, but has {lack}.",
            "List each column in the model's YAML, with its data_type.",
        )
    declared = [
        {"name": name, "data_type": each["data_type"], "quote": each.get("quote"), "constraints": _constraints(each)}
        for name, each in columns.items()
    ]
    return {**contract, "columns": declared, "constraints": _constraints(node.properties)}


def without_foreign_keys(contract: Any) -> Any:
    """The value of the option ``contract``, or a column in it, less those."""
    if not isinstance(contract, Mapping):
        return contract
    kept = {"constraints": [each for each in _entries(contract, "constraints") if each.get("type") != "foreign_key"]}
    if "columns" in contract:
        kept["columns"] = list(map(without_foreign_keys, _entries(contract, "columns")))
    return {**contract, **kept}


def references(node: Node) -> list[str]:
    """Jinja for each table that a foreign key names with ``to``. As in dbt, enforced or not, it is a parent."""
    holders = (node.properties, *_entries(node.properties, "columns")) if node.kind == "model" else ()
    return [
        f"{{{{ {each['to']} }}}}" for holder in holders for each in _entries(holder, "constraints") if each.get("to")
    ]


def _constraints(holder: Mapping[str, Any]) -> list[dict[str, Any]]:
    written = _entries(holder, "constraints")
    return [{key: each[key] for key in _CONSTRAINT_KEYS if each.get(key) is not None} for each in written]


def _entries(holder: Mapping[str, Any], key: str) -> list[Mapping[str, Any]]:
    listed = holder.get(key)
    return [each for each in listed if isinstance(each, Mapping)] if isinstance(listed, list) else []
