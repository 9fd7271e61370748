"""What the server said when a statement failed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg2
from psycopg2 import errorcodes

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.names import Name

# Connection, rollback, resources, locks, operator intervention, system and internal errors.
_PASSING_CLASSES = ("08", "40", "53", "55P03", "55006", "57", "58", "XX", errorcodes.READ_ONLY_SQL_TRANSACTION)
# Messages about data, and those that a function raises, can quote rows.
_QUOTING_CLASSES = ("22", "P0")
_COPY_LINE = re.compile(r"^COPY .*?, line (\d+)", re.MULTILINE)


class DatabaseError(IncrementalError):
    """
    A statement's failure, as the server reported it.

    :ivar code: the SQLSTATE, empty when the connection itself failed.
    :ivar position: the offset in the statement that the server pointed at, if it did.
    :ivar is_located: the cause has been reworded to show that place in the user's SQL.
    :ivar session: the one whose statement failed.
    :ivar line: the line of a COPY, from 1, at which it failed.
    :ivar row: the start of each value in the row at fault, where that is known.
    """

    def __init__(self, error: psycopg2.Error, offset: int, session: object) -> None:
        """Read psycopg2's error. ``offset`` is how much text was sent ahead of the statement."""
        self.code = error.pgcode or ""
        self.primary = error.diag.message_primary or " ".join(str(error).split())
        self.position = int(error.diag.statement_position) - 1 - offset if error.diag.statement_position else None
        self.is_located = False
        self.session = session
        self.row: dict[Name, str | None] = {}
        detail = error.diag.message_detail or ""
        line = _COPY_LINE.search(error.diag.context or "")
        self.line = int(line[1]) if line else None
        if line:
            detail = f"{detail}\n{error.diag.context}".strip()
        if self.code.startswith(_QUOTING_CLASSES):
            cause, sample = errorcodes.lookup(self.code[:2]).removeprefix("CLASS_"), f"{self.primary}\n{detail}"
            cause = f"Postgres refused a value ({cause.lower().replace('_', ' ')}, SQLSTATE {self.code})."
        elif self.code == errorcodes.DEPENDENT_OBJECTS_STILL_EXIST or self.code.startswith("0A"):
            cause, sample = f"{self.primary}. {detail}".strip(), ""
        else:
            cause, sample = f"{self.primary.rstrip('.')}.", detail
        super().__init__(
            cause,
            error.diag.message_hint or "",
            sample=sample.strip(),
            retryable=not self.code or self.code.startswith(_PASSING_CLASSES),
        )

    def __reduce__(self) -> tuple[object, ...]:
        return IncrementalError, (self.cause,), {**self.__dict__, "session": None}

    @property
    def is_about_values(self) -> bool:
        """Whether a value did not fit its type or broke a constraint."""
        return self.code.startswith(("22", "23"))

    @property
    def is_too_long_to_index(self) -> bool:
        return self.code == errorcodes.PROGRAM_LIMIT_EXCEEDED and self.primary.startswith("index row")


@contextmanager
def explained(preface: str, remedy: str) -> Iterator[None]:
    """Say what a statement's failure means and what to do, unless it may pass by itself."""
    try:
        yield
    except DatabaseError as error:
        if not error.retryable:
            error.cause, error.remedy = f"{preface}: {error.cause}", remedy
        raise
