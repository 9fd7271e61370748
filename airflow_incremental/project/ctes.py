"""Putting CTEs in front of a query that may have some of its own."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres.names import MAX_NAME_BYTES, suffixed
from airflow_incremental.project.node import Node
from airflow_incremental.sql import lexer


class Cte(NamedTuple):
    """:param origin: the rendering of the ephemeral model that it is, if it is one."""

    name: str
    sql: str
    origin: Rendered | None = None


def name(prefix: str, node: Node) -> str:
    plain = prefix + node.name
    # Postgres would cut a long name, and two packages may each have a model of one name.
    if len(plain.encode()) <= MAX_NAME_BYTES and not node.package.folder.label:
        return plain
    return suffixed(plain, f"_{hashlib.sha256(node.unique_id.encode()).hexdigest()[:8]}").text


def prepend(query: Rendered, ctes: Sequence[Cte]) -> Rendered:
    opening = list(islice(lexer.tokens(query.sql), 2)) if ctes else []
    if not opening:
        return query
    words = [token.text.lower() for token in opening]
    has_own = words[0] == "with"
    last = opening[1] if words == ["with", "recursive"] else opening[0]
    start = last.start + len(last.text) * has_own
    text, parts = " " if has_own else "with ", []
    for cte in ctes:
        # Left to itself, Postgres would store a batch that is read twice, and lose the use of its table's indexes.
        text += f"{cte.name} as {'' if cte.origin else 'not materialized '}(\n"
        if cte.origin:
            parts.append((start + len(text), cte.origin))
        statements = lexer.statements(cte.sql)
        end = statements[-1][-1].start + len(statements[-1][-1].text) if statements else 0
        text += f"{cte.sql[:end]}\n){',' if has_own or cte is not ctes[-1] else ''}\n"
    sql = query.sql[:start] + text + query.sql[start:]
    return replace(query, sql=sql, added=(start, len(text)), parts=parts)
