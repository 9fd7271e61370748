"""What differs between the databases that are not Postgres."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from airflow_incremental.engine.sources.remote import SourceContext
from airflow_incremental.model.jinja.quoting import Quoting
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name
from airflow_incremental.postgres.session import Row
from airflow_incremental.postgres.worker import T
from airflow_incremental.sql.lexer import Token

NUL = "a NUL character, which Postgres cannot store"
NO_CHARACTER = "bytes that are not valid text"


@dataclass(frozen=True)
class Flaw:
    """
    A kind of value that cannot arrive unchanged.

    :param condition: SQL that is true for it.
    :param cure: an expression for the user's query that gets rid of it.
    """

    condition: str
    description: str
    cure: str


@dataclass(frozen=True)
class Output:
    """
    A column of a query.

    :param column: what it is in the target's database.
    :param printed: SQL for a value that is not NULL, as Postgres reads it. For a flawed one it gives NULL, or text
        that Postgres refuses.
    :param compared: SQL for a value that sorts, and equals a ``constant``, as it will in the target.
    """

    column: Column
    printed: str
    compared: str
    flaws: Sequence[Flaw] = ()


class Connection(Protocol):
    """What a dialect needs of an open connection."""

    context: SourceContext

    def rows(self, sql: str) -> list[Row]: ...
    def inspect(self, sql: str, look: Callable[[Any], T]) -> T: ...


class Dialect(Quoting, ABC):
    """
    How to talk to one kind of database.

    :ivar url: tells SQLAlchemy the driver.
    :ivar lexicon: matches one token, with the group ``blank`` for white space and comments.
    :ivar same: the operator by which NULL equals NULL.
    :ivar misread_offset: finds a time with an offset that would be compared otherwise than in Postgres.
    :ivar clock: SQL for the time in UTC.
    :ivar is_file: no network lies between it and the worker.
    :ivar definitions: a SELECT of the name and the text of each view and function that one of the ``{words}`` names.
    """

    url: str
    lexicon: re.Pattern[str]
    same: str
    misread_offset: re.Pattern[str]
    clock: str
    is_file = False
    definitions: str

    def tokens(self, sql: str) -> Iterator[Token]:
        return (Token(found[0], found.start()) for found in self.lexicon.finditer(sql) if not found["blank"])

    def as_postgres(self, sql: str) -> str:
        return sql.replace("`", '"')

    def quote(self, name: Name) -> str:
        # In double quotes, both MySQL and SQLite may take a name for a string.
        return "`" + name.text.replace("`", "``") + "`"

    def string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def between(self, output: Output, lowest: str, before: str | None) -> str:
        """SQL for the values from one bound up to, but without, the other. Times are as ``constant`` takes them."""
        reached = f"{output.compared} >= {self.constant(lowest, output.column)}"
        return (
            reached if before is None else f"{reached} and {output.compared} < {self.constant(before, output.column)}"
        )

    def checkpoint(self, text: str, column: Column) -> str:
        """A constant for the user's own ``column >= {{ checkpoint }}``."""
        return self.constant(text, column)

    def constant(self, text: str, column: Column) -> str:
        """SQL for a value as Postgres prints it, but bytes in hex, and a time as ``YYYY-MM-DD HH:MM:SS.ffffff`` UTC."""
        if column.type.base == "bytea":
            return f"x'{text}'"
        return text if column.type.is_number or column.type.base == "boolean" else self.string(text)

    def streaming_cursor(self, driver: Any) -> Any:
        """A cursor that fetches rows only as they are asked for."""
        return driver.cursor()

    @abstractmethod
    def joined(self, parts: Sequence[str]) -> str:
        """SQL for the texts one after the other, which is NULL if one of them is."""

    @abstractmethod
    def line(self, parts: Sequence[str]) -> str:
        """Like ``joined``, but fetched as UTF-8 bytes, and with a NUL, which Postgres refuses, in place of NULL."""

    @abstractmethod
    def prepare(self, driver: Any, connect: Callable[[], Any]) -> Callable[[], None]:
        """Set up a new connection. Returns a function that ends its statement, from any thread."""

    @abstractmethod
    def describe(self, connection: Connection, query: str, stored: Table | None) -> list[Output]:
        """Find the columns of a SELECT in parentheses."""

    @abstractmethod
    def check_read(self, connection: Connection) -> None:
        """Raise if the latest statement lost something without failing."""

    @abstractmethod
    def explain(self, error: BaseException) -> tuple[str, bool]:
        """The message of a driver's error, and whether it may pass."""


def chained(operator: str, parts: Sequence[str]) -> str:
    """The parts with the operator between them. In halves, since SQLite limits how deep an expression may be."""
    half = len(parts) // 2
    return f"({chained(operator, parts[:half])} {operator} {chained(operator, parts[half:])})" if half else parts[0]
