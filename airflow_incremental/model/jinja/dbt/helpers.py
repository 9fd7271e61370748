"""dbt's Jinja names that are the same in every rendering."""

from __future__ import annotations

import datetime
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

import yaml

from airflow_incremental.errors import IncrementalError
from airflow_incremental.model.jinja.dbt.environment import Returned
from airflow_incremental.model.jinja.dbt.relations import Column, TableReference

# Like now() in SQL, the time of the run is no change to the query.
ANY_TIME = datetime.datetime(2000, 1, 1, tzinfo=datetime.timezone.utc)


class Unsupported:
    """A name of dbt's that has no counterpart here. Any use of it fails, even as a condition."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise IncrementalError(f"dbt's {self._name} is not supported.", "Remove it, or exclude what uses it.")

    __call__ = __str__ = __bool__ = __iter__ = __len__ = __getitem__ = _refuse


class _Zone(ZoneInfo):
    def localize(self, moment: datetime.datetime) -> datetime.datetime:
        return moment.replace(tzinfo=self)


class _StoppedTime(datetime.datetime):
    @classmethod
    def now(cls, tz: datetime.tzinfo | None = None) -> Any:
        return ANY_TIME.replace(tzinfo=tz)

    utcnow = today = now


class _StoppedDate(datetime.date):
    @classmethod
    def today(cls) -> Any:
        return ANY_TIME.date()


def _members(module: ModuleType, names: str) -> dict[str, Any]:
    # Not the module itself, through whose imports a template would leave the sandbox.
    return {name: getattr(module, name) for name in names.split()}


def _return(value: Any) -> NoReturn:
    raise Returned(value)


def _hook(sql: object, inside_transaction: bool) -> str:
    """Text, so that a macro can print it."""
    return json.dumps({"sql": str(sql), "transaction": inside_transaction})


def _raise(msg: object, node: object = None) -> NoReturn:
    raise IncrementalError(str(msg).strip())


def _or_default(convert: Callable[..., Any]) -> Callable[..., Any]:
    def attempt(value: Any, default: Any = None, **keywords: Any) -> Any:
        try:
            return convert(value, **keywords)
        except (TypeError, ValueError, yaml.YAMLError):
            return default

    return attempt


def _zip(*sequences: Iterable[Any], default: Any = None) -> Any:
    return _or_default(lambda each: list(zip(*each, strict=False)))(sequences, default)


def _tojson(value: Any, sort_keys: bool = False) -> str:
    def plain(other: Any) -> Any:
        # YAML reads an unquoted date as one, where dbt's graph has its text.
        return str(other) if isinstance(other, datetime.date | TableReference) else dict(other)

    return json.dumps(value, sort_keys=sort_keys, default=plain)


def _wrong_type(relation: TableReference, expected_type: str, model: object = None) -> NoReturn:
    _raise(f"{relation} should be a {expected_type}, but is a {relation.type}.")


def _attempt(message_if_exception: str, func: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return func(*arguments, **keywords)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        _raise(message_if_exception)


def _diff_of_two_dicts(dict_a: Mapping[str, list[str]], dict_b: Mapping[str, list[str]]) -> dict[str, list[str]]:
    known = {(key.casefold(), item.casefold()) for key, items in dict_b.items() for item in items}
    left = {
        key: [item for item in items if (key.casefold(), item.casefold()) not in known] for key, items in dict_a.items()
    }
    return {key: items for key, items in left.items() if items}


_MODULES = {
    "datetime": _members(datetime, "date datetime time timedelta timezone tzinfo"),
    "itertools": _members(
        itertools,
        "accumulate chain combinations combinations_with_replacement compress count cycle islice permutations product "
        "repeat starmap tee zip_longest",
    ),
    "pytz": {"timezone": _Zone, "utc": _Zone("UTC"), "UTC": _Zone("UTC")},
    "re": _members(
        re,
        "compile escape findall finditer fullmatch match search split sub subn "
        "A ASCII DOTALL I IGNORECASE M MULTILINE S VERBOSE X",
    ),
}
STOPPED_MODULES = {**_MODULES, "datetime": {**_MODULES["datetime"], "datetime": _StoppedTime, "date": _StoppedDate}}
RAISERS: dict[str, Callable[..., Any]] = {
    **{f"raise_{kind}_error": _raise for kind in ("compiler", "database", "fail_fast", "dependency")},
    "raise_not_implemented": _raise,
    "relation_wrong_type": _wrong_type,
    "missing_relation": lambda relation, model=None: _raise(f"{relation} does not exist."),
    "missing_config": lambda model, name: _raise(f"the config {name!r} is required."),
}
HELPERS: dict[str, Any] = {
    "return": _return,
    "modules": _MODULES,
    "api": {"Relation": TableReference, "Column": Column},
    "dbt_version": "1.11.0",
    "tojson": _or_default(_tojson),
    "fromjson": _or_default(json.loads),
    "toyaml": _or_default(yaml.safe_dump),
    "fromyaml": _or_default(yaml.safe_load),
    "set": _or_default(set),
    "set_strict": set,
    "zip": _zip,
    "zip_strict": lambda *sequences: list(zip(*sequences, strict=False)),
    "local_md5": lambda value: hashlib.md5(value.encode(), usedforsecurity=False).hexdigest(),
    "diff_of_two_dicts": _diff_of_two_dicts,
    "try_or_compiler_error": _attempt,
    "get_powers_of_two": lambda upper_bound: max(1, math.ceil(math.log2(max(1, upper_bound)))),
    "sql_now": "now()",
    "make_hook_config": _hook,
    "before_begin": lambda sql: _hook(sql, False),
    "after_commit": lambda sql: _hook(sql, False),
    "in_transaction": lambda sql: _hook(sql, True),
    "set_sql_header": lambda config, caller: config.set("sql_header", caller()),
    "should_store_failures": lambda: False,
    **{name: Unsupported(name) for name in ("metric", "load_agate_table", "submit_python_job")},
}
