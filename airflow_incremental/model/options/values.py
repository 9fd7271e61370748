"""Reading option values in the forms that people write them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, StringConstraints

from airflow_incremental.errors import IncrementalError

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SPAN = re.compile(rf"(\d{{1,7}}(?:\.\d+)?)\s*({'|'.join(_SECONDS)})s?\s*")


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else value


def lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def span(value: Any) -> timedelta | Decimal:
    if isinstance(value, str) and re.fullmatch(f"(?:{_SPAN.pattern}){{1,5}}", text := lowered(value)):
        value = timedelta(seconds=sum(float(count) * _SECONDS[unit] for count, unit in _SPAN.findall(text)))
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value
    if re.fullmatch(r"\d+(\.\d+)?", str(value)):
        return Decimal(str(value))
    raise ValueError("expected a timedelta, a number or text such as '3 days' (seconds to weeks), and not negative")


def duration(value: Any) -> timedelta:
    length = span(value)
    # Postgres counts a lock timeout in milliseconds, in 32 bits.
    seconds = length.total_seconds() if isinstance(length, timedelta) else float(length)
    return timedelta(seconds=min(seconds, 24 * _SECONDS["day"]))


def age(value: Any) -> timedelta | None:
    """A length of time above zero. A bare number is refused: some would mean hours by it, and some seconds."""
    if value is None:
        return None
    with suppress(ValueError):
        if isinstance(length := span(value), timedelta) and length >= timedelta(seconds=1):
            return length
    raise ValueError("expected a timedelta or text such as '2 hours' (seconds to weeks), of a second or more")


def sql_items(value: Any) -> Any:
    """A list of mappings, in which plain text stands for ``{"sql": text}``."""
    if not isinstance(items := listed(value), list | tuple):
        return value
    return [{"sql": item} if isinstance(item, str) else item for item in items]


def hook_item(text: str) -> dict[str, Any]:
    """Read a hook, which is SQL, or the JSON that dbt's ``after_commit()`` and its like print."""
    with suppress(ValueError, RecursionError):
        if isinstance(printed := json.loads(text), dict) and isinstance(printed.get("sql"), str):
            return printed
    return {"sql": text}


def hook_items(value: Any) -> Any:
    """A list of hooks as mappings, without the ``index`` that dbt allows and has no use for."""
    if not isinstance(items := listed(value), list | tuple):
        return value
    hooks = (hook_item(item) if isinstance(item, str) else item for item in items)
    return [{key: h[key] for key in h if key != "index"} if isinstance(h, Mapping) else h for h in hooks]


def read_flag(name: str, value: Any) -> bool:
    """A yes or no that may have come through a template or a form as text."""
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "false", "0", "no"):
        raise IncrementalError(f"{name} cannot be {value!r}.", "Use true or false.")
    return word in ("true", "1", "yes")


Lowered = BeforeValidator(lowered)
Text = Annotated[str, StringConstraints(min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(listed)]
Distinct = Annotated[Texts, AfterValidator(lambda texts: list(dict.fromkeys(texts)))]
