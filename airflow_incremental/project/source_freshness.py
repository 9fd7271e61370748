"""A source's ``freshness``, as dbt writes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model import documents
from airflow_incremental.model.options.values import lowered
from airflow_incremental.project.node import Node

_LIMITS = ("warn_after", "error_after")
_KEYS = (*_LIMITS, "filter")
_LOADED_AT = ("loaded_at_field", "loaded_at_query")
_PERIODS = ("minute", "hour", "day")


@dataclass(frozen=True)
class SourceFreshness:
    """How old a source's table may get, and either the ``field`` that dates its rows or the ``query`` that dates it."""

    warn_after: timedelta | None
    error_after: timedelta | None
    field: str | None
    filter: str | None
    query: str | None

    @classmethod
    def read(cls, source: Node) -> SourceFreshness:
        written, place = source.config["freshness"], _place(source)
        if not isinstance(written, dict):
            raise IncrementalError(f"freshness at {place} cannot be {written!r}.", "Give warn_after or error_after.")
        for key in written.keys() - set(_KEYS):
            raise IncrementalError(f"freshness at {place} has the unknown key {key!r}.", did_you_mean(str(key), _KEYS))
        field, query = map(source.config.get, _LOADED_AT)
        if bool(field) == bool(query):
            raise IncrementalError(
                f"freshness at {place} needs either loaded_at_field or loaded_at_query.",
                "Give the table one of them, or freshness: null.",
            )
        warn_after, error_after = (_limit(written.get(key), f"{key} at {place}") for key in _LIMITS)
        return cls(
            warn_after, error_after, field, None if written.get("filter") == "" else written.get("filter"), query
        )


def is_asked_for(node: Node) -> bool:
    """Whether it is a source with a limit, or with a mistake where one should be."""
    return node.kind == "source" and _has_limit(node.config.get("freshness"))


def _has_limit(written: Any) -> bool:
    if not isinstance(written, dict):
        return bool(written)
    return any(_set_parts(value) for key, value in written.items() if key != "filter")


def declared(source: Node, inherited: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
    """
    The config that comes of what its YAML says, beside or under ``config``, for the source and for the table.

    :param inherited: gives the config from dbt_project.yml, whose limits count if the YAML has none.
    """
    found: dict[str, Any] = {}
    for entry in (source.properties["source"], source.properties):
        config = documents.section(entry, "config", source.file.label)
        for holder in (entry, config):
            if "freshness" in holder:
                found["freshness"] = _merged(found.get("freshness"), holder["freshness"])
        # A table's field also displaces its source's query, and the other way round.
        own = {key: entry.get(key) or config.get(key) for key in _LOADED_AT}
        if any(own.values()):
            found |= own
    if isinstance(written := found.get("freshness"), dict) and not _has_limit(written):
        found["freshness"] = _merged(inherited().get("freshness"), written)
    return found


def _merged(base: Any, update: Any) -> Any:
    """As in dbt, null removes the whole or a limit, and what is not mentioned stays."""
    if not (isinstance(base, dict) and isinstance(update, dict)):
        return update
    merged = dict(base)
    for key, value in update.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = base[key] | _set_parts(value)
        elif value is not None or key in _LIMITS:
            merged[key] = value
    return merged


def _set_parts(limit: Any) -> Any:
    return {key: value for key, value in limit.items() if value is not None} if isinstance(limit, dict) else limit


def _limit(written: Any, origin: str) -> timedelta | None:
    if not _set_parts(written):
        return None
    count, period = map(written.get, ("count", "period")) if isinstance(written, Mapping) else (None, None)
    if not (str(count).isdecimal() and len(str(count)) < 9 and lowered(period) in _PERIODS):
        raise IncrementalError(
            f"{origin} cannot be {written!r}.", "Write {count: 12, period: hour}, with minute, hour or day."
        )
    return timedelta(**{f"{lowered(period)}s": int(str(count))})


def _place(source: Node) -> str:
    is_own = "freshness" in source.properties or "freshness" in (source.properties.get("config") or {})
    return source.file.place_of(*source.yaml_path[: 1 + is_own], "freshness")
