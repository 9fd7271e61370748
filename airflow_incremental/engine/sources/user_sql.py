"""Running SQL that the user wrote, so that an error points at their own line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from psycopg2 import errorcodes

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.sql import lexer

_KEYWORD_CALL = re.compile(r"\b(current_(?:timestamp|date|time|user)|localtime(?:stamp)?)\s*\(\s*\)?$", re.IGNORECASE)


def query_text(query: Rendered, tokens: lexer.Lexer = lexer.tokens) -> str:
    """
    The query without a closing semicolon, safe to put in parentheses.

    :param tokens: reads SQL by the rules of the database that is to run it.
    """
    statements = lexer.statements(query.sql, tokens)
    if not statements:
        raise IncrementalError("the query is empty once rendered.", "Give one SELECT.")
    if len(statements) > 1:
        raise IncrementalError(
            f"a second statement starts at {query.excerpt(statements[1][0].start)}",
            "A model is one SELECT. Move other statements to pre_hook or post_hook.",
        )
    first, last = statements[0][0], statements[0][-1]
    if first.text.lower() not in ("select", "with", "values", "table", "("):
        raise IncrementalError(f"the query is not a SELECT at {query.excerpt(first.start)}", "Give one SELECT.")
    depth = 0
    for token in statements[0]:
        depth += (token.text == "(") - (token.text == ")")
        if depth < 0:
            raise IncrementalError(f"unmatched closing parenthesis at {query.excerpt(token.start)}", "Remove it.")
    return query.sql[: last.start + len(last.text)]


@contextmanager
def ending_with(query: Rendered, before: str) -> Iterator[str]:
    """A statement that ends with the query in parentheses, to be run inside the block."""
    text = query_text(query)
    try:
        yield f"{before} ({text}\n)"
    except DatabaseError as error:
        point_at(error, query, len(before) + len(" ("), len(text))
        raise


def point_at(error: DatabaseError, sql: Rendered, offset: int, length: int) -> None:
    """Show the error's place in the user's SQL, which stands at ``offset`` in the statement."""
    if error.position is None or error.position < offset:
        return
    position = min(error.position - offset, length)
    # With a position, the message quotes the user's SQL and not rows.
    primary = "syntax error at the end of the query" if position == length else error.primary
    error.cause, error.sample, error.is_located = f"{primary}, at {sql.excerpt(position)}", "", True
    if keyword := _KEYWORD_CALL.search(sql.sql[: position + 1]):
        error.remedy = f"In Postgres {keyword[1]} is not a function: drop the parentheses."
    if error.code == errorcodes.UNDEFINED_TABLE:
        error.remedy = error.remedy or "Check its name and schema, and that whatever creates it runs first."
    error.remedy = error.remedy or "Fix the SQL."
