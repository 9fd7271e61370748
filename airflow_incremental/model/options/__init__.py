"""Every option of a model, whether it comes from an operator, the hook or ``config()``, and reading them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from airflow_incremental.errors import IncrementalError, did_you_mean
from airflow_incremental.model.options import values
from airflow_incremental.model.options.contract import ContractOption
from airflow_incremental.model.options.values import Distinct, Lowered, Text, Texts, read_flag
from airflow_incremental.model.windows import BatchSize, Grid, Unit, read_moment, read_zone

Materialization = Literal["incremental", "table", "view", "materialized_view", "snapshot", "seed"]
Strategy = Literal["append", "merge", "delete+insert", "microbatch", "auto"]
OnSchemaChange = Literal["ignore", "fail", "append_new_columns", "sync_all_columns", "full_refresh"]
Privilege = Literal["select", "insert", "update", "delete", "truncate", "references", "trigger"]
MetaColumn = Literal["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted"]

# What dbt's concurrent_batches=true means here, where there is no count of threads to go by.
_DEFAULT_CONCURRENCY = 4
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


def _grants(value: Any) -> Any:
    # In dbt a leading + adds to inherited grants; here there are none to inherit.
    return (
        {str(key).lstrip("+").lower(): roles for key, roles in value.items()} if isinstance(value, Mapping) else value
    )


def _action(value: Any) -> Any:
    return {"action": value} if isinstance(value, str) else value


def _concurrency(value: Any) -> Any:
    return (_DEFAULT_CONCURRENCY if value else 1) if isinstance(value, bool) else value


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class IndexOption(_Strict):
    columns: Annotated[Texts, Field(min_length=1)]
    unique: bool = False
    type: Annotated[Text, Lowered] = "btree"


class HookOption(_Strict):
    sql: str
    transaction: bool = True


class CheckOption(_Strict):
    not_null: Distinct = []
    unique: Distinct = []
    sql: Text | None = None
    severity: Annotated[Literal["error", "warn"], Lowered] = "error"

    @model_validator(mode="after")
    def _is_one_check(self) -> CheckOption:
        if sum(map(bool, (self.not_null, self.unique, self.sql))) != 1:
            raise ValueError("expected exactly one of not_null, unique and sql in each check")
        return self


class HardDeletesOption(_Strict):
    action: Annotated[Literal["ignore", "delete", "mark", "invalidate", "new_record"], Lowered]
    keys_sql: Text | None = None
    max_fraction: float = Field(0.5, ge=0, le=1)


class PartitionOption(_Strict):
    column: Text
    interval: Annotated[Unit, Lowered] = "month"


class FreshnessOption(_Strict):
    warn_after: Annotated[timedelta | None, BeforeValidator(values.age)] = None
    error_after: Annotated[timedelta | None, BeforeValidator(values.age)] = None

    @model_validator(mode="after")
    def _can_take_effect(self) -> FreshnessOption:
        if not (self.warn_after or self.error_after):
            raise ValueError("expected warn_after, error_after or both")
        if self.warn_after and self.error_after and self.warn_after > self.error_after:
            raise ValueError("expected a warn_after that is no longer than error_after")
        return self


class Options(_Strict):
    materialized: Annotated[Materialization, Lowered] = "incremental"
    incremental_strategy: Annotated[Strategy | None, Lowered] = None
    unique_key: Distinct = []
    checkpoint_column: Text | None = None
    lookback: Annotated[timedelta | Decimal | None, BeforeValidator(values.span)] = None
    merge_update_columns: Distinct | None = None
    merge_exclude_columns: Distinct = []
    incremental_predicates: Texts = []
    on_schema_change: Annotated[OnSchemaChange, Lowered] = "ignore"
    on_configuration_change: Annotated[Literal["apply", "continue", "fail"], Lowered] = "apply"
    allow_full_refresh: bool = True
    full_refresh: bool = False
    allow_empty: bool = False
    batch_timestamp_column: Text | None = None
    indexes: Annotated[list[IndexOption], BeforeValidator(values.listed)] = []
    grants: Annotated[dict[Privilege, Texts], BeforeValidator(_grants)] = {}
    pre_hook: Annotated[list[HookOption], BeforeValidator(values.hook_items)] = []
    post_hook: Annotated[list[HookOption], BeforeValidator(values.hook_items)] = []
    sql_header: str | None = None
    contract: ContractOption | None = None
    unlogged: bool | None = None
    # pydantic's own base class has a `schema`.
    default_schema: Text | None = Field(None, alias="schema")
    take_over: bool = False
    lock_wait: Annotated[timedelta, BeforeValidator(values.duration)] = timedelta(minutes=5)
    vars: dict[str, Any] = {}
    source_conn_id: Text | None = None
    checks: Annotated[list[CheckOption], BeforeValidator(values.sql_items)] = []
    freshness: FreshnessOption | None = None
    deleted_column: Text | None = None
    hard_deletes: Annotated[HardDeletesOption | None, BeforeValidator(_action)] = None
    partition_by: PartitionOption | None = None
    event_time: Text | None = None
    batch_size: Annotated[BatchSize | None, Lowered] = None
    begin: Annotated[datetime | None, BeforeValidator(read_moment)] = None
    batch_timezone: Annotated[str, BeforeValidator(read_zone)] = "UTC"
    concurrent_batches: Annotated[int, BeforeValidator(_concurrency), Field(ge=1, le=64)] = 1
    snapshot_strategy: Annotated[Literal["timestamp", "check"] | None, Lowered] = Field(None, alias="strategy")
    updated_at: Text | None = None
    check_cols: Distinct = []
    dbt_valid_to_current: Text | None = None
    snapshot_meta_column_names: dict[MetaColumn, Text | None] = {}

    @property
    def strategy(self) -> Strategy | Literal["snapshot"]:
        if self.materialized == "snapshot":
            return "snapshot"
        return self.incremental_strategy or ("merge" if self.unique_key else "append")

    @property
    def has_contract(self) -> bool:
        return self.contract is not None and self.contract.enforced

    @property
    def merges(self) -> bool:
        return self.strategy == "merge" or (self.strategy in ("microbatch", "auto") and bool(self.unique_key))

    @property
    def keeps_rows(self) -> bool:
        """Whether a run builds on what the table holds."""
        return self.materialized in ("incremental", "snapshot")

    @property
    def is_view(self) -> bool:
        """Whether Postgres itself keeps the query, for a plain view or a materialized one."""
        return self.materialized in ("view", "materialized_view")

    @property
    def schema_policy(self) -> OnSchemaChange:
        """The ``on_schema_change`` in force. As in dbt, a snapshot takes up new columns unless told otherwise."""
        if self.strategy == "auto":
            return "full_refresh"
        is_unset = "on_schema_change" not in self.model_fields_set
        return "append_new_columns" if self.materialized == "snapshot" and is_unset else self.on_schema_change

    @property
    def on_hard_delete(self) -> str:
        return self.hard_deletes.action if self.hard_deletes else "ignore"

    def changes_logging(self, is_unlogged: bool) -> bool:
        return self.unlogged not in (None, is_unlogged)

    def grid(self, unit: Unit) -> Grid:
        return Grid(unit, self.batch_timezone)


OPTION_NAMES = tuple(field.alias or name for name, field in Options.model_fields.items())


def combine(config: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """``config()`` overlaid with the arguments. None means "not given"."""
    settings = _given({_OTHER_SPELLINGS.get(name, name): value for name, value in config.items()})
    if "allow_empty" in settings:
        raise IncrementalError(
            "allow_empty belongs to one run, and cannot be set in a model's config.",
            "Give it as a DAG param, as an argument of the hook or the operator, or as --allow-empty.",
        )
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
        return IncrementalError(f"the option {option} has an unknown key {key!r}.", did_you_mean(key, _keys_of(option)))
    if problem["type"] == "literal_error":
        choices = re.findall("'([^']+)'", problem["ctx"]["expected"])
        return IncrementalError(f"the option {option} cannot be {value!r}.", did_you_mean(str(value), choices))
    if problem["type"] == "missing":
        return IncrementalError(f"the option {option} lacks the key {inner[-1]!r} in {value!r}.", "Add it.")
    if problem["type"] == "model_type":
        keys = ", ".join(_keys_of(option))
        return IncrementalError(
            f"the option {option} cannot be {value!r}.", f"Expected a mapping, with keys from: {keys}."
        )
    reason = problem["msg"].removeprefix("Value error, ")
    return IncrementalError(f"the option {option} cannot be {value!r}.", f"{reason[0].upper()}{reason[1:]}.")


def _keys_of(option: str) -> list[str]:
    """The keys of a nested option, which is a list of models or an optional one."""
    return list(get_args(Options.model_fields[option].annotation)[0].model_fields)
