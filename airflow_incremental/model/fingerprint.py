"""Telling whether a query could now return rows, below its checkpoint, that it did not return before."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection
from itertools import pairwise

from airflow_incremental.sql import ceilings, lexer, parser

# In a select list, these functions make rows of their arguments.
_ROW_MAKERS = re.compile(r"generate_series|unnest|regexp_matches|\w+_(elements|each)(_text)?|\w+_to_(table|recordset)")


def words(sql: str) -> list[str]:
    """The query without comments and layout."""
    return [token.text for token in lexer.tokens(sql) if token.text != ";"]


def foreign_words(sql: str) -> list[str]:
    """The query without its lines' margins. Another database may run what Postgres takes for a comment."""
    return [line for line in map(str.strip, sql.splitlines()) if line] + words(sql)


def row_choosing_words(sql: str, as_postgres: str, column: str, written: Collection[str]) -> list[str]:
    """
    Leave out where a run's own values are harmless: the outer select list, and a ceiling on the checkpoint column.

    :param as_postgres: the same SQL, letter by letter, for Postgres's parser.
    :param written: the words of the template itself, which are the same in every run.
    """
    (statement, *_), column = parser.parse(as_postgres) or [{"stmt": {}}], column.strip('"').lower()
    select, bounds = statement["stmt"].get("SelectStmt", {}), ceilings.find(statement, column)
    # The parser knows neither all of MySQL's syntax, nor a list of columns that only the database could have filled.
    is_plain = not select.keys() & {"targetList", "larg"} and _is_one_table(as_postgres, column)
    calls = parser.find(statement, "FuncCall")
    row_makers = [call for call in calls if _ROW_MAKERS.fullmatch(call["funcname"][-1]["String"]["sval"])]
    making_rows = {constant.get("location") for constant in parser.find(row_makers, "A_Const")}
    kept: list[str] = []
    depth, in_select_list, is_ceiling = 0, False, False
    for location, (word, _) in parser.locations(sql):
        depth += (word == "(") - (word == ")")
        if depth == 0 and word.lower() in ("select", "from", "where"):
            in_select_list = word.lower() == "select"
        if in_select_list:
            is_harmless = word in written or location not in making_rows
        else:
            is_harmless = word.startswith("'") and _awaits_bound(kept, column) and (is_ceiling or word in written)
        if not is_harmless and word != ";":
            kept.append(word)
        is_ceiling = is_plain or location in bounds or (is_ceiling and word == "=")
    return kept


def digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _awaits_bound(before: list[str], column: str) -> bool:
    last = [word.strip('"').lower() for word in before[-3:]]
    return last[-2:] == [column, "<"] or last == [column, "<", "="]


def _is_one_table(sql: str, column: str) -> bool:
    """Whether, by its words alone, a bound on the column can only be on the output of that name, for every row."""
    found = [word.strip('"').lower() for word in words(sql)]
    if [found.count(word) for word in ("select", "from", "where", "join", "or")] != [1, 1, 1, 0, 0]:
        return False
    return "," not in found[found.index("from") : found.index("where")] and ("as", column) not in pairwise(found)
