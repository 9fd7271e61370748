"""Reading a model's options: from dbt's spellings and the arguments to a validated ``Options``."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import ValidationError

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.options.fields import OPTION_NAMES as OPTION_NAMES
from airflow_incremental.model.options.fields import CheckOption as CheckOption
from airflow_incremental.model.options.fields import HardDeletesOption as HardDeletesOption
from airflow_incremental.model.options.fields import HookOption as HookOption
from airflow_incremental.model.options.fields import IndexOption as IndexOption
from airflow_incremental.model.options.fields import MetaColumn as MetaColumn
from airflow_incremental.model.options.fields import OnSchemaChange as OnSchemaChange
from airflow_incremental.model.options.fields import Options as Options
from airflow_incremental.model.options.fields import PartitionOption as PartitionOption
from airflow_incremental.model.options.fields import Strategy as Strategy
from airflow_incremental.model.options.values import read_flag

# dbt's descriptive keys and those of its other adapters.
_INERT_KEYS = frozenset(
    """tags meta docs description group access persist_docs
    sort sort_type dist bind backup auto_refresh cluster_by automatic_clustering transient secure copy_grants query_tag
    snowflake_warehouse tmp_relation_type labels kms_key_name hours_to_expiration partition_expiration_days partitions
    require_partition_filter file_format location_root liquid_clustered_by clustered_by buckets tblproperties
    zorder target_database""".split()  # noqa: SIM905
)
_OTHER_SPELLINGS = {
    "pre-hook": "pre_hook",
    "post-hook": "post_hook",
    "predicates": "incremental_predicates",
    "target_schema": "schema",
}


def combine(config: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """``config()`` overlaid with the arguments. None means "not given"."""
    settings = _given({_OTHER_SPELLINGS.get(name, name): value for name, value in config.items()})
    # In config(), false protects the table. As an argument it only means that no rebuild is asked for.
    if "full_refresh" in settings and not read_flag("full_refresh", settings["full_refresh"]):
        settings.setdefault("allow_full_refresh", False)
    if read_flag("invalidate_hard_deletes", settings.pop("invalidate_hard_deletes", None) or False):
        settings.setdefault("hard_deletes", "invalidate")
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
    """Whether a config key of dbt's has no effect on Postgres."""
    is_bigquery_form = value is None or (isinstance(value, Mapping) and "field" in value)
    return name in _INERT_KEYS or (name == "partition_by" and is_bigquery_form)


def parse(settings: Mapping[str, Any]) -> Options:
    """Validate each option on its own. ``conflicts.check`` looks at them together."""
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
        key = inner[-1]
        return IncrementalError(f"{option} has an unknown key {key!r}.", did_you_mean(key, _keys_of(option)))
    if problem["type"] == "literal_error":
        choices = re.findall("'([^']+)'", problem["ctx"]["expected"])
        return IncrementalError(f"{option} cannot be {value!r}.", did_you_mean(str(value), choices))
    if problem["type"] == "missing":
        return IncrementalError(f"{option} lacks the key {inner[-1]!r} in {value!r}.", "Add it.")
    if problem["type"] == "model_type":
        keys = ", ".join(_keys_of(option))
        return IncrementalError(f"{option} cannot be {value!r}.", f"Expected a mapping, with keys from: {keys}.")
    reason = problem["msg"].removeprefix("Value error, ")
    return IncrementalError(f"{option} cannot be {value!r}.", f"{reason[0].upper()}{reason[1:]}.")


def _keys_of(option: str) -> list[str]:
    """The keys of a nested option, which is a list of models or an optional one."""
    return list(get_args(Options.model_fields[option].annotation)[0].model_fields)
