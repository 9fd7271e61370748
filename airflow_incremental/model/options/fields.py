"""Every option of a model, whether it comes from an operator, the hook or ``config()``."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from airflow_incremental.model.options import values
from airflow_incremental.model.options.values import Distinct, Lowered, Text, Texts
from airflow_incremental.model.windows import BatchSize, Grid, Unit, read_moment, read_zone

Strategy = Literal["append", "merge", "delete+insert", "microbatch"]
OnSchemaChange = Literal["ignore", "fail", "append_new_columns", "sync_all_columns", "full_refresh"]
Privilege = Literal["select", "insert", "update", "delete", "truncate", "references", "trigger"]
MetaColumn = Literal["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted"]

# What dbt's concurrent_batches=true means here, where there is no count of threads to go by.
_DEFAULT_CONCURRENCY = 4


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


class Options(_Strict):
    materialized: Annotated[Literal["incremental", "table", "view", "snapshot"], Lowered] = "incremental"
    incremental_strategy: Annotated[Strategy | None, Lowered] = None
    unique_key: Distinct = []
    checkpoint_column: Text | None = None
    lookback: Annotated[timedelta | Decimal | None, BeforeValidator(values.span)] = None
    merge_update_columns: Distinct | None = None
    merge_exclude_columns: Distinct = []
    incremental_predicates: Texts = []
    on_schema_change: Annotated[OnSchemaChange, Lowered] = "ignore"
    allow_full_refresh: bool = True
    full_refresh: bool = False
    batch_timestamp_column: Text | None = None
    indexes: Annotated[list[IndexOption], BeforeValidator(values.listed)] = []
    grants: Annotated[dict[Privilege, Texts], BeforeValidator(_grants)] = {}
    pre_hook: Annotated[list[HookOption], BeforeValidator(values.sql_items)] = []
    post_hook: Annotated[list[HookOption], BeforeValidator(values.sql_items)] = []
    unlogged: bool | None = None
    # pydantic's own base class has a `schema`.
    default_schema: Text | None = Field(None, alias="schema")
    lock_wait: Annotated[timedelta, BeforeValidator(values.duration)] = timedelta(minutes=5)
    vars: dict[str, Any] = {}
    source_conn_id: Text | None = None
    checks: Annotated[list[CheckOption], BeforeValidator(values.sql_items)] = []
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
    def merges(self) -> bool:
        return self.strategy == "merge" or (self.strategy == "microbatch" and bool(self.unique_key))

    @property
    def keeps_rows(self) -> bool:
        """Whether a run builds on what the table holds."""
        return self.materialized in ("incremental", "snapshot")

    @property
    def schema_policy(self) -> OnSchemaChange:
        """The ``on_schema_change`` in force. As in dbt, a snapshot takes up new columns unless told otherwise."""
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
