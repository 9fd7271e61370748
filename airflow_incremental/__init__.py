"""An Apache Airflow provider that keeps Postgres tables up to date from a SELECT."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_incremental.engine.result import FreshnessError, Result, SchemaDiff
    from airflow_incremental.engine.verification import Verification
    from airflow_incremental.errors import IncrementalError
    from airflow_incremental.hooks.incremental import IncrementalHook
    from airflow_incremental.model.windows import backfill_windows
    from airflow_incremental.operators.group import IncrementalTaskGroup
    from airflow_incremental.operators.incremental import IncrementalOperator
    from airflow_incremental.operators.replicate import ReplicateSchemaOperator
    from airflow_incremental.operators.schema_diff import SchemaDiffOperator
    from airflow_incremental.operators.verify import VerifyOperator

__all__ = [
    "FreshnessError",
    "IncrementalError",
    "IncrementalHook",
    "IncrementalOperator",
    "IncrementalTaskGroup",
    "ReplicateSchemaOperator",
    "Result",
    "SchemaDiff",
    "SchemaDiffOperator",
    "Verification",
    "VerifyOperator",
    "backfill_windows",
]

# Airflow imports this package while it discovers providers, when importing Airflow back would be a cycle.
_HOMES = {
    "FreshnessError": "engine.result",
    "IncrementalError": "errors",
    "IncrementalHook": "hooks.incremental",
    "IncrementalOperator": "operators.incremental",
    "IncrementalTaskGroup": "operators.group",
    "ReplicateSchemaOperator": "operators.replicate",
    "Result": "engine.result",
    "SchemaDiff": "engine.result",
    "SchemaDiffOperator": "operators.schema_diff",
    "Verification": "engine.verification",
    "VerifyOperator": "operators.verify",
    "backfill_windows": "model.windows",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
