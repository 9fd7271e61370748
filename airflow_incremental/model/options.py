"""Every option of a model, whether it comes from an operator, the hook or ``config()``."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError

from airflow_incremental.errors import IncrementalError, did_you_mean

Strategy = Literal["append", "merge", "delete+insert"]
OnSchemaChange = Literal["ignore", "fail", "append_new_columns", "sync_all_columns", "full_refresh"]
Privilege = Literal["select", "insert", "update", "delete", "truncate", "references", "trigger"]

# dbt's descriptive keys and those of its other adapters.
_INERT_KEYS = frozenset(
    """tags meta docs description group access persist_docs
    sort sort_type dist bind backup auto_refresh cluster_by automatic_clustering transient secure copy_grants query_tag
    snowflake_warehouse tmp_relation_type labels kms_key_name hours_to_expiration partition_expiration_days partitions
    require_partition_filter file_format location_root liquid_clustered_by clustered_by buckets tblproperties
    zorder""".split()  # noqa: SIM905
)
_OTHER_SPELLINGS = {"pre-hook": "pre_hook", "post-hook": "post_hook", "predicates": "incremental_predicates"}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SPAN = re.compile(rf"(\d{{1,7}}(?:\.\d+)?)\s*({'|'.join(_SECONDS)})s?\s*")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Mapping) else value


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _span(value: Any) -> timedelta | Decimal:
    if isinstance(value, str) and re.fullmatch(f"(?:{_SPAN.pattern}){{1,5}}", text := _lowered(value)):
        value = timedelta(seconds=sum(float(count) * _SECONDS[unit] for count, unit in _SPAN.findall(text)))
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value
    if re.fullmatch(r"\d+(\.\d+)?", str(value)):
        return Decimal(str(value))
    raise ValueError("expected a timedelta, a number or text such as '3 days' (seconds to weeks), and not negative")


def _duration(value: Any) -> timedelta:
    span = _span(value)
    # Postgres counts a lock timeout in milliseconds, in 32 bits.
    seconds = span.total_seconds() if isinstance(span, timedelta) else float(span)
    return timedelta(seconds=min(seconds, 24 * _SECONDS["day"]))


def _hooks(value: Any) -> Any:
    listed = _listed(value)
    return (
        [{"sql": hook} if isinstance(hook, str) else hook for hook in listed]
        if isinstance(listed, list | tuple)
        else value
    )


def _grants(value: Any) -> Any:
    # In dbt a leading + adds to inherited grants; here there are none to inherit.
    return (
        {str(key).lstrip("+").lower(): roles for key, roles in value.items()} if isinstance(value, Mapping) else value
    )


Text = Annotated[str, StringConstraints(min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]
Distinct = Annotated[Texts, AfterValidator(lambda texts: list(dict.fromkeys(texts)))]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class IndexOption(_Strict):
    columns: Annotated[Texts, Field(min_length=1)]
    unique: bool = False
    type: Annotated[Text, BeforeValidator(_lowered)] = "btree"


class HookOption(_Strict):
    sql: str
    transaction: bool = True


class Options(_Strict):
    materialized: Annotated[Literal["incremental", "table", "view"], BeforeValidator(_lowered)] = "incremental"
    incremental_strategy: Annotated[Strategy | None, BeforeValidator(_lowered)] = None
    unique_key: Distinct = []
    checkpoint_column: Text | None = None
    lookback: Annotated[timedelta | Decimal | None, BeforeValidator(_span)] = None
    merge_update_columns: Distinct | None = None
    merge_exclude_columns: Distinct = []
    incremental_predicates: Texts = []
    on_schema_change: Annotated[OnSchemaChange, BeforeValidator(_lowered)] = "ignore"
    allow_full_refresh: bool = True
    full_refresh: bool = False
    batch_timestamp_column: Text | None = None
    indexes: Annotated[list[IndexOption], BeforeValidator(_listed)] = []
    grants: Annotated[dict[Privilege, Texts], BeforeValidator(_grants)] = {}
    pre_hook: Annotated[list[HookOption], BeforeValidator(_hooks)] = []
    post_hook: Annotated[list[HookOption], BeforeValidator(_hooks)] = []
    unlogged: bool | None = None
    # pydantic's own base class has a `schema`.
    default_schema: Text | None = Field(None, alias="schema")
    lock_wait: Annotated[timedelta, BeforeValidator(_duration)] = timedelta(minutes=5)
    vars: dict[str, Any] = {}

    @property
    def strategy(self) -> Strategy:
        return self.incremental_strategy or ("merge" if self.unique_key else "append")


OPTION_NAMES = tuple(field.alias or name for name, field in Options.model_fields.items())


def combine(config: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """``config()`` overlaid with the arguments. None means "not given"."""
    settings = _given({_OTHER_SPELLINGS.get(name, name): value for name, value in config.items()})
    # In config(), false protects the table. As an argument it only means that no rebuild is asked for.
    if "full_refresh" in settings and not read_flag("full_refresh", settings["full_refresh"]):
        settings.setdefault("allow_full_refresh", False)
    given = _given(arguments)
    if isinstance(settings.get("vars"), Mapping) and isinstance(given.get("vars"), Mapping):
        given["vars"] = {**settings["vars"], **given["vars"]}
    return {**settings, **given}


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    # An unknown name stays, even without a value, so that it is reported.
    return {
        name: value
        for name, value in settings.items()
        if not is_inert(name, value) and not (value is None and name in OPTION_NAMES)
    }


def is_inert(name: str, value: Any) -> bool:
    is_bigquery_form = value is None or (isinstance(value, Mapping) and "field" in value)
    return name in _INERT_KEYS or (name == "partition_by" and is_bigquery_form)


def read_flag(name: str, value: Any) -> bool:
    """A yes or no that may have come through a template or a form as text."""
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "false", "0", "no"):
        raise IncrementalError(f"{name} cannot be {value!r}.", "Use true or false.")
    return word in ("true", "1", "yes")


def parse(settings: Mapping[str, Any]) -> Options:
    """Check each option on its own."""
    try:
        return Options.model_validate(settings)
    except ValidationError as error:
        raise _explain(error.errors()[0]) from None


def _explain(problem: Mapping[str, Any]) -> IncrementalError:
    option, *inner = (str(part) for part in problem["loc"])
    value = problem["input"]
    if problem["type"] == "extra_forbidden":
        if not inner:
            return IncrementalError(f"unknown option {option!r}.", did_you_mean(option, OPTION_NAMES))
        known = (IndexOption if option == "indexes" else HookOption).model_fields
        return IncrementalError(f"{option} has an unknown key {inner[-1]!r}.", did_you_mean(inner[-1], known))
    if problem["type"] == "literal_error":
        choices = re.findall("'([^']+)'", problem["ctx"]["expected"])
        return IncrementalError(f"{option} cannot be {value!r}.", did_you_mean(str(value), choices))
    if problem["type"] == "missing":
        return IncrementalError(f"{option} lacks the key {inner[-1]!r} in {value!r}.", "Add it.")
    reason = problem["msg"].removeprefix("Value error, ")
    return IncrementalError(f"{option} cannot be {value!r}.", f"{reason[0].upper()}{reason[1:]}.")
