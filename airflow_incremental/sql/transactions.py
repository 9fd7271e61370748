"""Finding a statement that would end the transaction that it runs in."""

from __future__ import annotations

import re

from airflow_incremental.sql import lexer, parser

_WORDS = {"begin", "start", "commit", "end", "rollback", "abort", "prepare"}


def first_control(sql: str) -> lexer.Token | None:
    """The first word of the first statement that begins or ends a transaction."""
    suspects = [first for first, *_ in lexer.statements(sql) if first.text.lower() in _WORDS]
    statements = parser.parse(sql) if suspects else None
    if statements is None:
        return suspects[0] if suspects else None
    # END also closes a function's BEGIN ATOMIC, and PREPARE also names a query.
    starts = {each.get("stmt_location", 0) for each in statements if "TransactionStmt" in each["stmt"]}
    return next((token for location, token in parser.locations(sql) if location in starts and token in suspects), None)


def without_brackets(sql: str) -> str:
    """Blank out each BEGIN and COMMIT, up to the first statement that would undo or hand over the transaction."""
    while (word := first_control(sql)) and word.text.lower() in ("begin", "start", "commit", "end"):
        ends = (token.start for token in lexer.tokens(sql) if token.start > word.start and token.text == ";")
        end = next(ends, len(sql))
        sql = sql[: word.start] + re.sub(r"\S", " ", sql[word.start : end]) + sql[end:]
    return sql
