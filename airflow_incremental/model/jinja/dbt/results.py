"""What ``run_query`` returns, in the shape of the agate table that dbt gives."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

log = logging.getLogger(__name__)


class NamedSequence:
    """Values that can be reached by position or by name."""

    def __init__(self, values: Sequence[Any], names: Sequence[str] = (), name: str = "") -> None:
        self._values = tuple(values)
        self._names = tuple(names)
        self._name = name

    def __getitem__(self, key: int | slice | str) -> Any:
        if key == "name" and self._name:
            return self._name
        return self.dict()[key] if isinstance(key, str) else self._values[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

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


class ResultTable(NamedSequence):
    def __init__(self, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        plain = [
            [json.dumps(value, default=str) if isinstance(value, dict | list) else value for value in row]
            for row in rows
        ]
        super().__init__([NamedSequence(row, names) for row in plain])
        self.column_names = tuple(names)
        self.rows = NamedSequence(self._values)
        self.columns = NamedSequence(
            [NamedSequence([row[n] for row in plain], name=name) for n, name in enumerate(names)], names
        )

    def print_table(self, max_rows: int | None = 20, **layout: Any) -> str:
        log.info("%s", "\n".join(" | ".join(map(str, row)) for row in (self.column_names, *self.rows[:max_rows])))
        return ""
