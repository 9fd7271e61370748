"""
What templates leave in ``graph`` for each other. In dbt they share one object; here it goes from task to task as text.

The elementary package sets up its notes in ``on-run-start``, adds to them in its tests, and stores them at the end.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from jinja2 import Undefined

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.relations import TableReference

_TAG = "a value of the type"
_READERS: dict[str, Callable[[Any], Any]] = {
    "relation": lambda parts: TableReference.create(*parts),
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "timedelta": lambda seconds: timedelta(seconds=seconds),
    "decimal": Decimal,
}


def dump(notes: Mapping[str, Any], redact: Callable[[str], str]) -> str:
    """Secrets are hidden in each text by itself, since JSON escapes some of their characters."""
    return json.dumps(_redacted(json.loads(json.dumps(notes, default=_plain)), redact)) if notes else ""


def load(text: str) -> dict[str, Any]:
    notes: dict[str, Any] = json.loads(text or "{}", object_hook=_typed)
    return notes


def merge(start: str, changed: Iterable[str]) -> dict[str, Any]:
    """The notes of ``on-run-start``, with what each later task has added to its own copy of them."""
    base, merged = load(start), load(start)
    for text in changed:
        _add(merged, base, load(text))
    return merged


def _add(merged: dict[str, Any], base: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    for key, value in own.items():
        present, before = merged.get(key), base.get(key)
        if isinstance(value, dict) and isinstance(present, dict):
            _add(present, before if isinstance(before, dict) else {}, value)
        elif isinstance(value, list) and isinstance(present, list):
            present += value[len(before) if isinstance(before, list) else 0 :]
        elif key not in base or value != before:
            merged[key] = value


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_redacted(each, redact) for each in value]
    # A relation must stay usable where the password is also the database's name, as it often is in development.
    if isinstance(value, dict) and _TAG not in value:
        return {redact(key): _redacted(each, redact) for key, each in value.items()}
    return redact(value) if isinstance(value, str) else value


def _plain(value: Any) -> Any:
    match value:
        case Undefined():
            return None
        case TableReference():
            return {_TAG: "relation", "is": [value.database, value.schema, value.identifier, value.type]}
        case date():
            return {_TAG: "datetime" if isinstance(value, datetime) else "date", "is": value.isoformat()}
        case timedelta():
            return {_TAG: "timedelta", "is": value.total_seconds()}
        case Decimal():
            return {_TAG: "decimal", "is": str(value)}
        case Mapping():
            return dict(value)
        case Iterable():
            return list(value)
    raise IncrementalError(
        f"a template has put a {type(value).__name__} into {{{{ graph }}}}, which cannot be passed on to later tasks.",
        "Keep only text, numbers, times, relations, lists and mappings there.",
    )


def _typed(found: dict[str, Any]) -> Any:
    return _READERS[found[_TAG]](found["is"]) if _TAG in found else found
