"""What ``run_query`` returns, in the shape of the agate table that dbt gives."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean

log = logging.getLogger(__name__)

Key = int | str


class NamedSequence:
    """Values that can be reached by position or by name."""

    def __init__(self, values: Sequence[Any], names: Sequence[Any] = ()) -> None:
        self._values = tuple(values)
        self._names = tuple(names)

    def __getitem__(self, key: Key | slice) -> Any:
        return self.dict()[key] if isinstance(key, str) else self._values[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedSequence | list | tuple) and self._values == tuple(other)

    def __hash__(self) -> int:
        return hash(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def values(self) -> tuple[Any, ...]:
        return self._values

    def keys(self) -> tuple[str, ...]:
        return self._names

    def items(self) -> tuple[tuple[str, Any], ...]:
        return tuple(zip(self._names, self._values, strict=False))

    def get(self, key: str, default: Any = None) -> Any:
        return self.dict().get(key, default)

    def dict(self) -> Any:
        return dict(self.items())


class ColumnType:
    """Stands for any of agate's types, since a value tells its own."""

    @staticmethod
    def jsonify(value: Any) -> Any:
        if isinstance(value, Decimal | float):
            return float(value)
        if isinstance(value, date):
            return value.isoformat()
        return value if value is None or isinstance(value, int) else str(value)


class ResultColumn(NamedSequence):
    def __init__(self, name: str, index: int, values: Sequence[Any]) -> None:
        super().__init__(values)
        self.name = name
        self.index = index

    def values_distinct(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(self))

    def values_without_nulls(self) -> tuple[Any, ...]:
        return tuple(value for value in self if value is not None)

    def values_without_nulls_sorted(self) -> list[Any]:
        return sorted(self.values_without_nulls())

    def values_sorted(self) -> list[Any]:
        return sorted(self, key=_nulls_last)


class ResultTable(NamedSequence):
    def __init__(self, names: Sequence[str], rows: Sequence[Any]) -> None:
        plain = [
            [json.dumps(value, default=str) if isinstance(value, dict | list) else value for value in row]
            for row in rows
        ]
        super().__init__([NamedSequence(row, names) for row in plain])
        self.column_names = tuple(names)
        self.column_types = (ColumnType(),) * len(names)
        self.rows = NamedSequence(self._values)
        self.columns = NamedSequence(
            [ResultColumn(name, n, [row[n] for row in plain]) for n, name in enumerate(names)], names
        )

    def rename(self, column_names: Mapping[str, str] | Sequence[str] | None = None) -> ResultTable:
        if isinstance(column_names, Mapping):
            column_names = [column_names.get(name, name) for name in self.column_names]
        return ResultTable(column_names or self.column_names, self._values)

    def select(self, key: Key | Sequence[Key]) -> ResultTable:
        picked = self._positions(key)
        return ResultTable([self.column_names[n] for n in picked], [[row[n] for n in picked] for row in self])

    def exclude(self, key: Key | Sequence[Key]) -> ResultTable:
        return self.select(sorted(set(range(len(self.column_names))) - set(self._positions(key))))

    def limit(self, start_or_stop: int | None = None, stop: int | None = None, step: int | None = None) -> ResultTable:
        part = slice(start_or_stop, stop, step) if stop or step else slice(start_or_stop)
        return ResultTable(self.column_names, self._values[part])

    def order_by(self, key: Key | Sequence[Key], reverse: bool = False) -> ResultTable:
        picked = self._positions(key)
        rows = sorted(self, key=lambda row: [_nulls_last(row[n]) for n in picked], reverse=reverse)
        return ResultTable(self.column_names, rows)

    def distinct(self, key: Key | Sequence[Key] | None = None) -> ResultTable:
        first: dict[Any, Any] = {}
        for values, row in zip(self if key is None else self.select(key), self, strict=True):
            first.setdefault(values, row)
        return ResultTable(self.column_names, list(first.values()))

    def group_by(self, key: Key) -> NamedSequence:
        (position,) = self._positions(key)
        groups: dict[Any, list[Any]] = {}
        for row in self:
            groups.setdefault(row[position], []).append(row)
        return NamedSequence([ResultTable(self.column_names, rows) for rows in groups.values()], list(groups))

    def print_table(self, max_rows: int | None = 20, **layout: Any) -> str:
        log.info("%s", "\n".join(" | ".join(map(str, row)) for row in (self.column_names, *self.rows[:max_rows])))
        return ""

    def _positions(self, key: Key | Sequence[Key]) -> list[int]:
        keys = [key] if isinstance(key, int | str) else key
        for name in keys:
            if isinstance(name, str) and name not in self.column_names:
                raise IncrementalError(f"the result has no column {name!r}.", did_you_mean(name, self.column_names))
        return [self.column_names.index(each) if isinstance(each, str) else each for each in keys]


def _nulls_last(value: Any) -> tuple[bool, Any]:
    return value is None, value
