"""The model's query as Postgres understands it: its columns, and which of them the options name."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import NamedTuple

from airflow_incremental.engine.sources.base import Reader
from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.jinja.rendering import Rendered
from airflow_incremental.postgres.catalog import Column, Table
from airflow_incremental.postgres.names import Name, check_length, commas, literal, match, readings
from airflow_incremental.postgres.types import TIMESTAMP, TIMESTAMPTZ
from airflow_incremental.sql import lexer, row_expressions
from airflow_incremental.sql.row_expressions import RowExpression

_CLOCK_WORDS = ("current_timestamp", "current_date", "localtimestamp")


class MetaColumns:
    """The columns in which a strategy notes that a stored row is no longer live. By default there are none."""

    @property
    def columns(self) -> Sequence[Column]:
        return ()

    def is_live(self, alias: str, present: Collection[Name]) -> str:
        return "true"


class ValueStats(NamedTuple):
    """The bytes of a column's longest value, and how many different values it has."""

    longest: int = 0
    distinct: int = 0


@dataclass(frozen=True)
class Query:
    """
    One rendering of the model, ready to be read.

    :param columns: its output, and after that the columns that the provider fills.
    :param ordered_by: the column that is read in ranges, and by which the newest row of a key wins.
    :param stamp: the ``batch_timestamp_column``.
    :param updatable: the columns that a merge may update.
    :param flag: the ``deleted_column``.
    :param dated_by: the column by which ``freshness`` is judged.
    :param key_expressions: the parts of a key that has an expression in it. ``key`` is then the columns that they read.
    :param hashed: the columns by whose hash stored rows are looked up.
    :param measured: known only after an index has refused a value as too long.
    """

    rendered: Rendered
    reader: Reader
    columns: dict[Name, Column]
    key: list[Name]
    checkpoint: Name | None
    ordered_by: Name | None
    stamp: Name | None
    updatable: list[Name]
    partitioned_by: Name | None
    flag: Column | None
    meta: MetaColumns
    dated_by: Name | None = None
    key_expressions: Sequence[RowExpression] = ()
    hashed: Sequence[Name] = ()
    measured: Mapping[Name, ValueStats] = field(default_factory=dict)

    def named(self, names: list[Name]) -> list[Column]:
        return [self.columns[name] for name in names]

    @property
    def indexed(self) -> list[Name]:
        """The columns by which stored rows are found, and of which the planner therefore needs statistics."""
        return [*self.key, *filter(None, [self.ordered_by]), *(column.name for column in self.meta.columns)]

    @property
    def provided(self) -> list[Name]:
        """The columns that the provider fills."""
        return [*filter(None, [self.stamp]), *(column.name for column in self.meta.columns)]

    @property
    def key_in_words(self) -> str:
        return f"by {commas(name.label for name in self.key)}" if self.key else "with no key"

    def is_live(self, alias: str, table: Table | None = None) -> str:
        """
        SQL for whether a stored row stands for one that the source has now.

        :param table: the target, if it may not have been given the provider's columns yet.
        """
        return self.meta.is_live(alias, table.columns if table else self.columns)

    def constants(self, clock: datetime) -> dict[Name, str | None]:
        """What the provider's columns hold in rows as they are read."""
        return {name: _in_utc(clock) if name == self.stamp else None for name in self.provided}


def moment(clock: datetime, column: Column) -> str:
    """SQL for a time as the column holds it: read as a zoneless timestamp, the literal gives the time in UTC."""
    return f"{literal(_in_utc(clock))}::{column.type}"


def find_column(option: str, written: str, columns: Iterable[Name], lack: str = "the query does not return") -> Name:
    found = match(written, columns)
    if found is None:
        raise IncrementalError(
            f"the option {option} names the column {written!r}, which {lack}.",
            did_you_mean(written, (name.text for name in columns)),
        )
    return found


def find_value(option: str, written: str, columns: Collection[Name]) -> Name | RowExpression:
    """The column that an option names, or else the expression that it has in the place of one."""
    is_word = len(list(lexer.tokens(written))) < 2 and written.lower() not in _CLOCK_WORDS
    if is_word or match(written, columns):
        return find_column(option, written, columns)
    if (expression := row_expressions.read(written)) is None:
        raise IncrementalError(
            f"the option {option} is {written!r}, which is neither a column of the query "
            "nor an expression on its columns.",
            "Select it as a column, and name that.",
        )
    for name in expression.columns:
        if name not in columns:
            find_column(option, name.label, columns)
    return expression


def time_column(written: str, columns: Iterable[Name], table: Table | None) -> Column:
    """A column for the provider to write the run's time in, with the type that the table has for it."""
    stored = table.columns if table else {}
    name = match(written, [*columns, *stored]) or readings(written)[-1]
    check_length(name)
    is_zoneless = name in stored and stored[name].type.family == TIMESTAMP.family
    return Column(name, TIMESTAMP if is_zoneless else TIMESTAMPTZ)


def _in_utc(clock: datetime) -> str:
    return clock.astimezone(timezone.utc).isoformat()
