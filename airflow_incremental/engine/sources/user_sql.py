"""Running SQL that the user wrote, so that an error points at their own line."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import groupby

from psycopg2 import errorcodes

from airflow_incremental.engine.context import Run
from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.model import Rendered
from airflow_incremental.model.options import HookOption
from airflow_incremental.postgres.errors import DatabaseError
from airflow_incremental.postgres.session import Session
from airflow_incremental.sql import lexer

_KEYWORD_CALL = re.compile(r"\b(current_(?:timestamp|date|time|user)|localtime(?:stamp)?)\s*\(\s*\)?$", re.IGNORECASE)
_TRANSACTION_WORDS = {"begin", "start", "commit", "end", "rollback", "abort"}
_ALREADY_THERE = {errorcodes.DUPLICATE_TABLE, errorcodes.DUPLICATE_OBJECT, errorcodes.INVALID_TABLE_DEFINITION}


def query_text(query: Rendered, tokens: Callable[[str], Iterable[lexer.Token]] = lexer.tokens) -> str:
    """
    The query without a closing semicolon, safe to put in parentheses.

    :param tokens: reads SQL by the rules of the database that is to run it.
    """
    statements: list[list[lexer.Token]] = [
        list(group) for is_end, group in groupby(tokens(query.sql), lambda token: token.text == ";") if not is_end
    ]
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
            raise IncrementalError(f"a parenthesis closes nothing at {query.excerpt(token.start)}", "Remove it.")
    return query.sql[: last.start + len(last.text)]


def run_query(session: Session, before: str, query: Rendered) -> None:
    """Run a statement that ends with the query."""
    with ending_with(query, before) as statement:
        session.execute(statement)


@contextmanager
def ending_with(query: Rendered, before: str) -> Iterator[str]:
    """A statement that ends with the query in parentheses, to be run inside the block."""
    text = query_text(query)
    try:
        yield f"{before} ({text}\n)"
    except DatabaseError as error:
        _point_at(error, query, len(before) + len(" ("), len(text))
        raise


def run_hooks(
    run: Run,
    option: str,
    *,
    incremental: bool,
    in_transaction: bool,
    around: Callable[[HookOption], AbstractContextManager[bool]] = lambda hook: nullcontext(True),
) -> bool:
    """Run ``pre_hook`` or ``post_hook``, and say whether there was anything to run."""
    hooks: list[HookOption] = [hook for hook in getattr(run.options, option) if hook.transaction == in_transaction]
    for hook in hooks:
        rendered = run.model.render_option(option, hook.sql, incremental=incremental)
        statements = lexer.statements(rendered.sql)
        if in_transaction:
            _refuse_transaction_control(rendered, statements)
        if statements:
            run.report.sql(option, rendered.sql)
            with run.report.step(option), around(hook) as is_due:
                if is_due:
                    _run_hook(run.session, rendered)
    return bool(hooks)


def _refuse_transaction_control(hook: Rendered, statements: list[list[lexer.Token]]) -> None:
    # END also closes a function's BEGIN ATOMIC.
    has_body = any(token.text.lower() == "atomic" for statement in statements for token in statement)
    for first, *_ in statements:
        if first.text.lower() in _TRANSACTION_WORDS - ({"end"} if has_body else set()):
            raise IncrementalError(
                f"a hook would end the run's transaction at {hook.excerpt(first.start)}",
                "Remove that statement, or write the hook as {'sql': ..., 'transaction': False}.",
            )


def _run_hook(session: Session, hook: Rendered) -> None:
    try:
        session.execute(hook.sql)
    except DatabaseError as error:
        if error.code == errorcodes.ACTIVE_SQL_TRANSACTION:
            error.remedy = "Write the hook as {'sql': ..., 'transaction': False}."
        elif error.code in _ALREADY_THERE:
            error.remedy = "It is there from an earlier run. Drop it, or write the hook to bear a second run."
        _point_at(error, hook, 0, len(hook.sql))
        raise


def _point_at(error: DatabaseError, sql: Rendered, offset: int, length: int) -> None:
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
