"""The objects behind dbt's Jinja names."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.windows import Window
from airflow_incremental.postgres.names import Relation

_REQUIRED: Any = object()


@dataclass(frozen=True)
class TableReference:
    """What ``this``, ``ref()`` and ``source()`` give: prints as a quoted name, and has dbt's attributes."""

    _relation: Relation
    database: str

    def __str__(self) -> str:
        return str(self._relation)

    @property
    def schema(self) -> str:
        return self._relation.schema.text

    @property
    def identifier(self) -> str:
        return self._relation.name.text

    name = table = identifier


class Config:
    """``config(...)`` collects settings and prints nothing."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.settings: dict[str, Any] = {}
        self._arguments = arguments

    def __call__(self, settings: Mapping[str, Any] | None = None, /, **keywords: Any) -> str:
        self.settings.update(settings or {}, **keywords)
        return ""

    def get(self, name: str, default: Any = None) -> Any:
        given = self._arguments.get(name)
        return self.settings.get(name, default) if given is None else given


class Var:
    """dbt's ``var('x')`` and Airflow's ``var.value.x`` under the one name that both use."""

    def __init__(self, values: Mapping[str, Any], config: Config, airflow: Mapping[str, Any]) -> None:
        self._values = values
        self._config = config
        self._airflow = airflow

    def __call__(self, name: str, default: Any = _REQUIRED) -> Any:
        value = {**(self._config.settings.get("vars") or {}), **self._values}.get(name, default)
        if value is _REQUIRED:
            raise IncrementalError(
                f"var({name!r}) has no value.", f"Pass vars={{{name!r}: ...}}, or give var() a default."
            )
        return value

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
        raise IncrementalError("is_incremental is a function, and as such always true.", "Write is_incremental().")


@dataclass(frozen=True)
class Batch:
    """dbt's ``model.batch``."""

    id: str
    event_time_start: datetime
    event_time_end: datetime


class ModelFacts:
    """dbt's ``model``, which notes whether its batch was asked for."""

    def __init__(self, name: str, window: Window | None) -> None:
        self.name = name
        self._window = window
        self.batch_used = False

    @property
    def batch(self) -> Batch | None:
        self.batch_used = True
        return Batch(self._window.id, self._window.start, self._window.end) if self._window else None


class Elsewhere:
    """Stands for a table of the target's database in a query that runs on another."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __str__(self) -> str:
        raise IncrementalError(
            f"{self._name} is in the target's database, but with source_conn_id the query runs on another.",
            "To read only new rows, set checkpoint_column, and use {{ checkpoint }} for a filter of your own.",
        )

    def __getattr__(self, attribute: str) -> str:
        if attribute in ("schema", "name", "identifier", "table", "database"):
            return str(self)
        raise AttributeError(attribute)


class Checkpoint:
    """``{{ checkpoint }}``, which notes whether it was printed."""

    def __init__(self, sql: str | None) -> None:
        self._sql = sql
        self.used = False

    def __str__(self) -> str:
        if self._sql is None:
            raise IncrementalError(
                "checkpoint has a value only in an incremental run of a model with a checkpoint_column.",
                "Set checkpoint_column, and put the filter inside {% if is_incremental() %}.",
            )
        self.used = True
        return self._sql
