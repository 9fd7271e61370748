"""The objects behind dbt's Jinja names."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja import quoting
from airflow_incremental.model.jinja.dbt.relations import TableReference
from airflow_incremental.model.windows import Window

_REQUIRED: Any = object()


class Config:
    """
    ``config(...)`` collects settings and prints nothing.

    :param arguments: settings that win over it.
    :param inherited: settings that it wins over.
    """

    def __init__(self, arguments: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> None:
        self.settings: dict[str, Any] = {}
        self.calls: list[dict[str, Any]] = []
        self._arguments = arguments
        self._inherited = inherited or {}

    def __call__(self, settings: Mapping[str, Any] | None = None, /, **keywords: Any) -> str:
        self.calls.append({**(settings or {}), **keywords})
        self.settings.update(self.calls[-1])
        return ""

    def get(self, name: str, default: Any = None) -> Any:
        given = self._arguments.get(name)
        return self.settings.get(name, self._inherited.get(name, default)) if given is None else given

    def set(self, name: str, value: Any) -> str:
        return self({name: value})

    def require(self, name: str) -> Any:
        if self.get(name) is None:
            raise IncrementalError(f"the config {name!r} is required.", "Set it in config().")
        return self.get(name)

    def meta_get(self, name: str, default: Any = None) -> Any:
        return (self.get("meta") or {}).get(name, default)


class Var:
    """
    dbt's ``var('x')`` and Airflow's ``var.value.x`` under the one name that both use.

    :param expand: renders a value that is itself a template.
    """

    def __init__(
        self, values: Mapping[str, Any], config: Config, airflow: Mapping[str, Any], expand: Callable[[str, Any], Any]
    ) -> None:
        self._values = values
        self._config = config
        self._airflow = airflow
        self._expand = expand

    def __call__(self, name: str, default: Any = _REQUIRED) -> Any:
        for values in (self._values, self._config.settings.get("vars") or {}):
            if name in values:
                return self._expand(name, values[name])
        if default is _REQUIRED:
            raise IncrementalError(
                f"var({name!r}) has no value.", f"Pass vars={{{name!r}: ...}}, or give var() a default."
            )
        return default

    def has_var(self, name: str) -> bool:
        return name in self._values

    def __getitem__(self, accessor: str) -> Any:
        return self._airflow[accessor]


def env_var(on_read: Callable[[str, str], None], name: str, default: Any = _REQUIRED) -> Any:
    if name in os.environ:
        on_read(os.environ[name], name)
        return os.environ[name]
    if default is _REQUIRED:
        raise IncrementalError(
            f"the environment variable {name} is not set.", "Set it on the workers, or give env_var() a default."
        )
    return default


@dataclass(frozen=True)
class IsIncremental:
    _value: bool

    def __call__(self) -> bool:
        return self._value

    def __bool__(self) -> bool:
        raise IncrementalError("is_incremental without parentheses is always true.", "Write is_incremental().")


@dataclass(frozen=True)
class Batch:
    """dbt's ``model.batch``."""

    id: str
    event_time_start: datetime
    event_time_end: datetime


class ModelFacts(Mapping[str, Any]):
    """dbt's ``model``, which notes whether its batch was asked for."""

    def __init__(self, facts: Mapping[str, Any], window: Window | None) -> None:
        self._facts = facts
        self._window = window
        self.batch_used = False

    def __getitem__(self, name: str) -> Any:
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)

    def __bool__(self) -> bool:
        return True

    @property
    def batch(self) -> Batch | None:
        self.batch_used = True
        return Batch(self._window.id, self._window.start, self._window.end) if self._window else None


class Elsewhere:
    """
    Stands for a table of the target's database in a query that runs on another. Only the parts of its name print.

    :param expression: how the template asked for it.
    """

    def __init__(self, expression: str, table: TableReference) -> None:
        self._expression = expression
        self.database, self.schema = table.database, table.schema
        self.name = self.identifier = self.table = table.identifier

    def __str__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise IncrementalError(
            f"{{{{ {self._expression} }}}} names a table in the target's database, "
            "but with source_conn_id the query runs on another database.",
            "To read only new rows, set checkpoint_column, and use {{ checkpoint }} for a filter of your own.",
        )

    render = include = incorporate = __str__


class Checkpoint:
    """``{{ checkpoint }}``, which notes whether it was used."""

    def __init__(self, sql: str | None) -> None:
        self._sql = sql
        self._is_used = False

    def is_applied_in(self, sql: str) -> bool:
        """Whether the template has used it for more than a comment."""
        printed = self._sql or ""
        return self._is_used and (printed not in sql or quoting.words(printed) in quoting.words(sql))

    def __str__(self) -> str:
        if self._sql is None:
            raise IncrementalError(
                "{{ checkpoint }} has a value only in an incremental run of a model with a checkpoint_column.",
                "Set checkpoint_column, and put the filter inside {% if is_incremental() %}.",
            )
        self._is_used = True
        return self._sql
