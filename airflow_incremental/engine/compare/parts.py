"""Dividing rows into parts: ranges of a whole number if one suits, and otherwise buckets by a hash."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from airflow_incremental.engine.sources.dbapi.dialect import chained
from airflow_incremental.engine.sources.hashes import Hashes
from airflow_incremental.postgres.catalog import Column
from airflow_incremental.postgres.names import commas

# More than these take longer to plan than a scan takes, and MySQL's planner runs out of memory.
_MOST_RANGES = 4000


@dataclass(frozen=True)
class Side:
    """The rows in one of the two databases: the columns that count, and how to speak of them there."""

    hashes: Hashes
    columns: Sequence[Column]

    def hash(self, positions: Sequence[int] | None = None) -> str:
        return self.hashes.row(self.columns if positions is None else [self.columns[n] for n in positions])


class Parts(ABC):
    """A rule that gives each row the number of its part, by columns that are named by their position."""

    @abstractmethod
    def number(self, side: Side) -> str:
        """SQL for a row's part, which fits a bigint or is NULL."""

    @abstractmethod
    def finest(self, side: Side) -> str:
        """Postgres's SQL for an integer, never NULL, that few rows share besides those of one key."""

    def holding(self, side: Side, numbers: Sequence[int | None]) -> str:
        """SQL that is true for the rows of these parts, which are in ascending order."""
        return f"{self.number(side)} in ({commas(numbers)})" if numbers else "false"


@dataclass(frozen=True)
class Buckets(Parts):
    """They need no order, and so no agreement on one. Fetching some takes a scan."""

    positions: Sequence[int]
    count: int

    def number(self, side: Side) -> str:
        return f"abs({side.hash(self.positions)} % {self.count})"

    def finest(self, side: Side) -> str:
        return side.hash(self.positions)


@dataclass(frozen=True)
class Ranges(Parts):
    """
    Ranges of one ``width``, which an index can fetch. Division rounds towards zero, so part 0 lies on both sides of it.

    :param spread: values from all over the table.
    """

    position: int
    width: int
    spread: Sequence[int]

    def number(self, side: Side) -> str:
        return side.hashes.quotient(side.columns[self.position], self.width)

    def finest(self, side: Side) -> str:
        column = side.columns[self.position]
        value = column.name if column.type.is_integer else f"(nullif({column.name}::numeric, 'NaN') % {2**63})::bigint"
        return f"coalesce({value}, 0)"

    def holding(self, side: Side, numbers: Sequence[int | None]) -> str:
        value = side.hashes.name(side.columns[self.position])
        whole = [number for number in numbers if number is not None]
        # The list is what a scan goes by, as one look-up. The ranges are for an index.
        condition = super().holding(side, whole)
        if 0 < len(spans := self._spans(whole)) <= _MOST_RANGES:
            condition += f" and {chained('or', [f'{value} between {low} and {high}' for low, high in spans])}"
        return f"({condition} or {value} is null)" if None in numbers else condition

    def sample(self) -> list[int | None]:
        """Some parts from all over the table."""
        return [*sorted({abs(value) // self.width * (-1 if value < 0 else 1) for value in self.spread})]

    def _spans(self, numbers: Sequence[int]) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        for number in numbers:
            low = number * self.width - (self.width - 1) * (number <= 0)
            high = number * self.width + (self.width - 1) * (number >= 0)
            spans.append((spans.pop()[0] if spans and spans[-1][1] == low - 1 else low, high))
        return spans
