"""Which of a query's rows to read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import Name, Relation, literal


@dataclass(frozen=True)
class Span:
    """
    The rows from ``lowest`` up to, but without, ``before``. With no such end, also those where the column is NULL.

    The bounds are text, which Postgres reads as the column's type: so a zoneless column ignores an offset.
    """

    column: Column
    lowest: str
    before: str | None = None

    def condition(self, prefix: str = "") -> str:
        name, reached = f"{prefix}{self.column.name}", f">= {typed(self.lowest, self.column)}"
        if self.before is None:
            return f"({name} {reached} or {name} is null)"
        return f"({name} {reached} and {name} < {typed(self.before, self.column)})"


@dataclass(frozen=True)
class Selection:
    """
    All rows, unless one of ``span``, ``flagged`` and ``listed`` is given. In a key, NULL matches NULL.

    :param whole_keys: also read the rows that share a key with ``any`` row of the span, or with an ``unstamped``
        one, whose column is NULL.
    :param flagged: the rows in which this column is set: see ``is_set``.
    :param listed: the rows whose key is in this table of the target's database. A source may give more than these.
    """

    span: Span | None = None
    key: Sequence[Name] = ()
    whole_keys: Literal["any", "unstamped"] | None = None
    flagged: Column | None = None
    listed: Relation | None = None


EVERYTHING = Selection()


def typed(text: str, column: Column) -> str:
    return f"{literal(text)}::{column.type.unconstrained}"


def is_set(flag: Column) -> str:
    """SQL that is true for a time that is not NULL, a number other than zero, and true. Otherwise it is false."""
    if flag.type.is_time:
        return f"({flag.name} is not null)"
    return f"(({flag.name}{' <> 0' if flag.type.is_number else ''}) is true)"
