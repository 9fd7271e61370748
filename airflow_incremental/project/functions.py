"""dbt's SQL functions: the statement that defines one."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model import documents
from airflow_incremental.postgres.names import Relation, commas, literal
from airflow_incremental.project.node import Node

_VOLATILITIES = {"deterministic": "immutable", "stable": "stable", "non-deterministic": "volatile"}
_NOT_FOR_FUNCTIONS = ("grants", "pre_hook", "post_hook", "persist_docs")


def signature(node: Node) -> str:
    """What follows the function's name, up to its body. Fails on whatever keeps the function from being defined."""
    config, origin = node.config, (node.described_in or node.file).label
    if config.get("type", "scalar") != "scalar":
        raise node.unsupported(f"a function of type {config['type']!r}", "type")
    if key := next(filter(config.get, _NOT_FOR_FUNCTIONS), None):
        raise node.unsupported(f"{key} on a function", key, "Write it as SQL under on-run-end.")
    if (volatility := config.get("volatility") or "non-deterministic") not in tuple(_VOLATILITIES):
        raise node.unsupported(f"volatility={volatility!r}", "volatility", did_you_mean(str(volatility), _VOLATILITIES))
    returned = documents.section(node.properties, "returns", origin)
    arguments = documents.entries(node.properties, "arguments", origin)
    if not all(each.get("data_type") for each in (returned, *arguments)):
        raise IncrementalError(
            f"the function {node.name} lacks a data_type in {origin}.",
            "Describe it under functions: in a YAML file, with a data_type for returns and for each argument.",
        )
    return f"({commas(map(_argument, arguments))}) returns {returned['data_type']} {_VOLATILITIES[volatility]}"


def definition(node: Node, name: Relation, body: str) -> str:
    return f"create or replace function {name} {signature(node)} language sql as {literal(body)}"


def _argument(written: Mapping[str, object]) -> str:
    """As in dbt, the name, the type and the default are SQL."""
    default = written.get("default_value")
    return f"{written['name']} {written['data_type']}" + ("" if default is None else f" default {default}")
