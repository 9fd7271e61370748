"""Telling whether a query could now return rows, below its checkpoint, that it did not return before."""

from __future__ import annotations

import hashlib

from airflow_incremental.sql import lexer


def words(sql: str) -> list[str]:
    """The query without comments and layout."""
    return [token.text for token in lexer.tokens(sql) if token.text != ";"]


def foreign_words(sql: str) -> list[str]:
    """Another database may run what Postgres takes for a comment, so only the margins of the lines are left out."""
    return [line for line in map(str.strip, sql.splitlines()) if line] + words(sql)


def row_choosing_words(sql: str, checkpoint_column: str) -> list[str]:
    """Leave out where a run's own values are harmless: the outer select list, and a ceiling on the checkpoint."""
    kept: list[str] = []
    depth, in_select_list = 0, False
    for word in words(sql):
        depth += (word == "(") - (word == ")")
        if depth == 0 and word.lower() in ("select", "from", "where"):
            in_select_list = word.lower() == "select"
        if not in_select_list and not (word.startswith("'") and _awaits_ceiling(kept, checkpoint_column)):
            kept.append(word)
    return kept


def digest(parts: list[object]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _awaits_ceiling(before: list[str], column: str) -> bool:
    last = [word.strip('"').lower() for word in before[-3:]]
    name = column.strip('"').lower()
    return last[-2:] == [name, "<"] or last == [name, "<", "="]
