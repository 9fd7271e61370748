"""Postgres's own parser, by way of postgast. No other module imports that."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from airflow_incremental.sql import lexer

Node = dict[str, Any]

# The library recurses in C without a limit of its own, and one token can add a level.
MAX_TOKENS = 20_000


def parse(sql: str) -> list[Node] | None:
    """
    Parse SQL into statements, each with its tree under ``stmt``. Locations in them count bytes.

    None means that the SQL is invalid, too long or too deep to be read here, so the caller must assume the worst.
    """
    if len(sql) > MAX_TOKENS and next(islice(lexer.tokens(sql), MAX_TOKENS, None), None):
        return None
    # The import takes longer than a small run. postgast.parse() itself gives up on a sum of 50 terms, at protobuf's
    # limit of depth, so this asks the library underneath for JSON.
    from postgast.native import lib

    result = lib.pg_query_parse(sql.encode())
    try:
        return None if result.error else list(json.loads(result.parse_tree)["stmts"])
    except RecursionError:
        return None
    finally:
        lib.pg_query_free_parse_result(result)


def deparse(select: Node) -> str:
    """Print the tree of a SELECT. The library can leave out parentheses that matter, so parse the text to be sure."""
    import postgast

    result = postgast.pg_query_pb2.ParseResult()
    _fill(result.stmts.add().stmt.select_stmt, select)
    return str(postgast.deparse(result))


def _fill(message: Any, tree: Node) -> None:
    """Copy a tree into a protobuf message. protobuf's own ParseDict lists all 270 kinds of node again at each node."""
    message.SetInParent()
    for key, value in tree.items():
        name = _field_names(message.DESCRIPTOR)[key]
        if isinstance(value, dict):
            _fill(getattr(message, name), value)
        elif isinstance(value, list):
            for each in value:
                _fill(getattr(message, name).add(), each)
        else:
            setattr(message, name, value)


@cache
def _field_names(descriptor: Any) -> dict[str, str]:
    return {field.json_name: field.name for field in descriptor.fields}


def find(tree: Any, kind: str) -> Iterator[Node]:
    """Every node of a kind in the tree, such as ``ColumnRef``."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            pending += node.values()
            if kind in node:
                yield node[kind]


def locations(sql: str) -> Iterator[tuple[int, lexer.Token]]:
    """Each token with its location, as the parser counts."""
    location = passed = 0
    for token in lexer.tokens(sql):
        location, passed = location + len(sql[passed : token.start].encode()), token.start
        yield location, token
