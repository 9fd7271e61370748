"""The tables that statements write to, alter or drop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from airflow_incremental.postgres.names import readings
from airflow_incremental.sql import lexer, parser

# The parts of a statement in which a name is only read, or is no table's.
_READING = frozenset(
    {"fromClause", "usingClause", "sourceRelation", "TableLikeClause", "ColumnRef", "A_Const", "funcname", "typeName"}
)
_VERBS = ("insert", "update", "delete", "merge")
# As in: delete from only database.schema.table
_OPENING_TOKENS = 8


def candidates(sql: str) -> Iterator[tuple[str, str]]:
    """Pairs of names, among which are the schema and the name of each such table. A DO block may write all it names."""
    for statement in lexer.statements(sql):
        tree = parser.parse(sql[statement[0].start : statement[-1].start + len(statement[-1].text)])
        if tree is None and statement[0].text.lower() in _VERBS:
            # Too long for the parser, as a package's INSERT of a whole run can be.
            yield from _dotted(statement[:_OPENING_TOKENS])
        yield from pairwise(_texts(tree))
        for body in parser.find(list(parser.find(tree, "DoStmt")), "String"):
            yield from _dotted(lexer.tokens(body.get("sval", "")))


def _texts(tree: Any) -> Iterator[str]:
    """In their order, in which a schema comes right before its table however the statement holds the two."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            yield node
        elif isinstance(node, list):
            pending += reversed(node)
        elif isinstance(node, dict):
            pending += [value for key, value in reversed(node.items()) if key not in _READING]


def _dotted(tokens: Iterable[lexer.Token]) -> Iterator[tuple[str, str]]:
    return pairwise(readings(token.text)[-1].text for token in tokens if token.text != ".")
