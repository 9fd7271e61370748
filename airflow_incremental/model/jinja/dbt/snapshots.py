"""dbt's two ways to write a snapshot: a ``{% snapshot %}`` block, and YAML."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model import documents

_YAML = re.compile(r"\A(?:\s*(?:#|---|version:).*\n)*\s*snapshots:")


class SnapshotBlock(Extension):
    """Reads the block as its body, after ``config(materialized='snapshot')``."""

    tags = {"snapshot"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        line = next(parser.stream).lineno
        parser.stream.expect("name")
        body = parser.parse_statements(("name:endsnapshot",), drop_needle=True)
        keyword = nodes.Keyword("materialized", nodes.Const("snapshot"))
        config = nodes.Output([nodes.Call(nodes.Name("config", "load"), [], [keyword], None, None)])
        return [config.set_lineno(line), *body]


def as_model(text: str, origin: str) -> str:
    """Turn the YAML of a snapshot into a model's text. Other text stays as it is."""
    if not _YAML.match(text):
        return text
    entries = documents.entries(documents.load(text, origin), "snapshots", origin)
    if len(entries) != 1:
        raise IncrementalError(
            f"{origin} has {len(entries)} snapshots, and a task runs one.",
            "Give each a file of its own, or point an IncrementalTaskGroup at the folder.",
        )
    config = {**documents.section(entries[0], "config", origin), "materialized": "snapshot"}
    settings = ", ".join(f"{str(key).replace('-', '_')}={_expression(value, key)}" for key, value in config.items())
    return f"{{{{ config({settings}) }}}}{query_of(entries[0], origin)}"


def query_of(entry: Mapping[str, Any], origin: str) -> str:
    if not isinstance(entry.get("relation"), str):
        raise IncrementalError(
            f"the snapshot {entry['name']!r} in {origin} has no relation.", "Add relation: source('raw', 'orders')."
        )
    return f"select * from {{{{ {entry['relation']} }}}}"


def _expression(value: Any, key: str) -> str:
    is_jinja = isinstance(value, str) and "{" in value and not str(key).endswith("hook")
    return f"render({value!r})" if is_jinja else repr(str(value) if isinstance(value, date) else value)
