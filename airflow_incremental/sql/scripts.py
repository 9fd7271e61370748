"""SQL of several statements, as in a hook or a header."""

from __future__ import annotations

import re
from itertools import pairwise

from airflow_incremental.sql import lexer, parser


def one_by_one(sql: str) -> list[str]:
    """Each statement, behind blanks for what stands before it. SQL that cannot be parsed stays in one piece."""
    located = {each.get("stmt_location", 0) for each in parser.parse(sql) or ()}
    starts = [token.start for location, token in parser.locations(sql) if location in located]
    return [re.sub(r"\S", " ", sql[:start]) + sql[start:end] for start, end in pairwise([*(starts or [0]), len(sql)])]


def with_local_settings(sql: str) -> str:
    """The SQL with each SET and ``set_config()`` made to last only as long as the transaction."""
    edits: list[tuple[lexer.Token, str]] = []
    for statement in lexer.statements(sql):
        first, second, third, *_ = [*(token.text.lower() for token in statement), "", ""]
        if first != "set" or second in ("local", "transaction", "constraints") or third == "characteristics":
            continue
        is_scope = second == "session" and third != "authorization"
        edits.append((statement[1], "local") if is_scope else (statement[0], "set local"))
    calls = parser.find(parser.parse(sql), "FuncCall") if "set_config" in sql.lower() else ()
    flags = [call.get("args", [])[2:] for call in calls if call["funcname"][-1]["String"]["sval"] == "set_config"]
    places = {constant["location"] for constant in parser.find(flags, "A_Const")}
    edits += [(token, "true") for location, token in parser.locations(sql) if location in places]
    for token, text in sorted(edits, key=lambda edit: -edit[0].start):
        sql = sql[: token.start] + text + sql[token.start + len(token.text) :]
    return sql
