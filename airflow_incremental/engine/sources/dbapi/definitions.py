"""The views and functions behind a query in a database that is not Postgres."""

from __future__ import annotations

from airflow_incremental.engine.sources.dbapi.dialect import Connection, Dialect
from airflow_incremental.postgres.names import commas


def behind(connection: Connection, dialect: Dialect, query: str) -> dict[str, str]:
    """Their definitions by name, at any depth. They are only text, so any word may name one."""
    found: dict[str, str] = {}
    texts, asked = [query], set[str]()
    while words := {word for text in texts for word in _words(dialect, text)} - asked:
        asked |= words
        rows = connection.rows(dialect.definitions.format(words=commas(map(dialect.string, sorted(asked)))))
        new = {str(name): str(text) for name, text in rows if text and name not in found}
        found, texts = found | new, list(new.values())
    return found


def _words(dialect: Dialect, text: str) -> list[str]:
    tokens = (token.text for token in dialect.tokens(text))
    return [word.strip('`"[]') for word in tokens if word[0] in '`"[_' or word[0].isalpha()]
