"""How names, texts and comments are written for the database that is to run a template's SQL."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from airflow_incremental.postgres.names import Name, literal
from airflow_incremental.sql import lexer


class Quoting:
    """Writes texts and names, and reads SQL, as Postgres does unless a subclass knows better."""

    def string(self, text: str) -> str:
        return literal(text)

    def quote(self, name: Name) -> str:
        return str(name)

    def tokens(self, sql: str) -> Iterator[lexer.Token]:
        return lexer.tokens(sql)

    def as_postgres(self, sql: str) -> str:
        """The SQL as near to Postgres's as it comes with every word in its place."""
        return sql


POSTGRES = Quoting()
# Not in the template's context, which an imported macro does not see.
_in_force = ContextVar("quoting", default=POSTGRES)


@contextmanager
def in_force(quoting: Quoting) -> Iterator[None]:
    token = _in_force.set(quoting)
    try:
        yield
    finally:
        _in_force.reset(token)


def string(value: object) -> str:
    return "null" if value is None else _in_force.get().string(str(value))


def words(sql: str) -> str:
    """The SQL without comments, and with one space on either side of each token."""
    return f" {' '.join(token.text for token in _in_force.get().tokens(sql))} "


def identifier(value: object) -> str:
    return _in_force.get().quote(Name(str(value)))
