"""Reading dbt's YAML: as plain data within limits, and a snapshot's as a model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date
from itertools import accumulate
from typing import Any

import yaml

from airflow_incremental.errors import IncrementalError

MAX_DEPTH = 100
MAX_VALUES = 2_000_000

_BRACKET = re.compile(r"[][{}]")
_DEEP_LIST = re.compile(rf"(?m)^[ \t]*(?:[-?] +){{{MAX_DEPTH}}}")
_SNAPSHOTS = re.compile(r"\A(?:\s*(?:#|---|version:).*\n)*\s*snapshots:")


def load(text: str, origin: str) -> dict[str, Any]:
    too_large = IncrementalError(
        f"{origin} is nested more than {MAX_DEPTH} deep, or has more than {MAX_VALUES:,} values.", "Simplify it."
    )
    # The C parser has no limit of its own, and would overflow the stack. Prose may leave some brackets open.
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in _BRACKET.findall(text))
    if max(depths, default=0) > 10 * MAX_DEPTH or _DEEP_LIST.search(text):
        raise too_large
    try:
        document = yaml.load(text, yaml.CSafeLoader) or {}
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1} of {origin}" if mark else origin
        raise IncrementalError(f"bad YAML at {where}: {getattr(error, 'problem', error)}.", "Fix it.") from None
    if not isinstance(document, dict):
        raise IncrementalError(f"{origin} is not a YAML mapping.", "Start it with a key, such as models:.")
    if not _is_within_limits(document):
        raise too_large
    return document


def section(holder: Mapping[str, Any], key: str, origin: str) -> dict[str, Any]:
    """The mapping under a key, which may be left out."""
    value = holder.get(key) or {}
    if not isinstance(value, dict):
        raise IncrementalError(f"{key} in {origin} cannot be {value!r}.", "Expected a mapping.")
    return value


def entries(holder: Mapping[str, Any], key: str, origin: str) -> list[dict[str, Any]]:
    """The list of named things under a key, which may be left out."""
    value = holder.get(key) or []
    if not (isinstance(value, list) and all(isinstance(entry, dict) and "name" in entry for entry in value)):
        raise IncrementalError(f"{key} in {origin} is not a list of named entries.", "Start each with '- name:'.")
    return value


def snapshot_as_model(text: str, origin: str) -> str:
    """Turn the YAML of a snapshot into a model's text. Other text stays as it is."""
    if not _SNAPSHOTS.match(text):
        return text
    found = entries(load(text, origin), "snapshots", origin)
    if len(found) != 1:
        raise IncrementalError(
            f"{origin} has {len(found)} snapshots, and a task runs one.",
            "Give each a file of its own, or point an IncrementalTaskGroup at the folder.",
        )
    config = {**section(found[0], "config", origin), "materialized": "snapshot"}
    settings = ", ".join(f"{str(key).replace('-', '_')}={_expression(value, key)}" for key, value in config.items())
    return f"{{{{ config({settings}) }}}}{snapshot_query(found[0], origin)}"


def snapshot_query(entry: Mapping[str, Any], origin: str) -> str:
    if not isinstance(entry.get("relation"), str):
        raise IncrementalError(
            f"the snapshot {entry['name']!r} in {origin} has no relation.", "Add relation: source('raw', 'orders')."
        )
    return f"select * from {{{{ {entry['relation']} }}}}"


def _expression(value: Any, key: str) -> str:
    is_jinja = isinstance(value, str) and "{" in value and not str(key).endswith("hook")
    return f"render({value!r})" if is_jinja else repr(str(value) if isinstance(value, date) else value)


def _is_within_limits(document: dict[str, Any]) -> bool:
    """Count the values and levels, since aliases can make a small file stand for an endless one."""
    level: list[Any] = [document]
    count = 0
    for _ in range(MAX_DEPTH):
        count += sum(map(len, level))
        if count > MAX_VALUES or not level:
            return not level
        values = (value for each in level for value in (each.values() if isinstance(each, dict) else each))
        level = [value for value in values if isinstance(value, dict | list)]
    return False
