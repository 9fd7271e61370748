"""Telling whether a query could now return rows, below its checkpoint, that it did not return before."""

from __future__ import annotations

import hashlib

from airflow_incremental.sql import ceilings, lexer, parser

# In a select list, these make rows of their arguments.
_ROW_MAKERS = ("generate_series", "unnest")


def words(sql: str) -> list[str]:
    """The query without comments and layout."""
    return [token.text for token in lexer.tokens(sql) if token.text != ";"]


def foreign_words(sql: str) -> list[str]:
    """The query without its lines' margins. Another database may run what Postgres takes for a comment."""
    return [line for line in map(str.strip, sql.splitlines()) if line] + words(sql)


def row_choosing_words(sql: str, checkpoint_column: str, *, is_foreign: bool) -> list[str]:
    """Leave out where a run's own values are harmless: the outer select list, and a ceiling on the checkpoint."""
    # Most of MySQL's and SQLite's SQL is also Postgres's, but for its quotes. Where it is not, no bound is a ceiling.
    (statement, *_) = parser.parse(sql.replace("`", '"') if is_foreign else sql) or [{"stmt": {}}]
    # MySQL reads || as OR.
    bounds = set() if is_foreign and "||" in sql else ceilings.find(statement, checkpoint_column.strip('"'))
    calls = [
        call for call in parser.find(statement, "FuncCall") if call["funcname"][-1]["String"]["sval"] in _ROW_MAKERS
    ]
    making_rows = {constant.get("location") for constant in parser.find(calls, "A_Const")}
    kept, depth, in_select_list, follows_ceiling = [], 0, False, False
    for location, (word, _) in parser.locations(sql):
        depth += (word == "(") - (word == ")")
        if depth == 0 and word.lower() in ("select", "from", "where"):
            in_select_list = word.lower() == "select"
        is_harmless = (in_select_list and location not in making_rows) or (follows_ceiling and word.startswith("'"))
        if not is_harmless and word != ";":
            kept.append(word)
        follows_ceiling = location in bounds or (follows_ceiling and word == "=")
    return kept


def digest(parts: list[object]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
