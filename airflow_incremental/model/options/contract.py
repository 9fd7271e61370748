"""The option ``contract``, whose columns and constraints are written as in a dbt model's YAML."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from airflow_incremental.model.options.values import Lowered, Text, Texts


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)


class ConstraintOption(_Strict):
    type: Annotated[Literal["not_null", "unique", "primary_key", "foreign_key", "check", "custom"], Lowered]
    name: Text | None = None
    expression: str | None = None
    columns: Texts = []
    to: Text | None = None
    to_columns: Texts = []


class ColumnOption(_Strict):
    name: Text
    data_type: Text
    quote: bool | None = None
    constraints: list[ConstraintOption] = []


class ContractOption(_Strict):
    enforced: bool = False
    alias_types: bool = True
    columns: list[ColumnOption] = []
    constraints: list[ConstraintOption] = []

    @model_validator(mode="after")
    def _has_columns(self) -> ContractOption:
        if self.enforced and not self.columns:
            raise ValueError("expected columns, each with a name and a data_type")
        return self
