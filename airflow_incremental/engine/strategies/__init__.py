"""The ways to apply a change set to a table, one to a file."""

from __future__ import annotations

from airflow_incremental.engine.strategies.append import Append
from airflow_incremental.engine.strategies.auto import Auto
from airflow_incremental.engine.strategies.base import Strategy
from airflow_incremental.engine.strategies.delete_insert import DeleteInsert
from airflow_incremental.engine.strategies.merge import Merge
from airflow_incremental.engine.strategies.snapshot import Snapshot
from airflow_incremental.model.options import Options

_BY_NAME = {
    "append": Append(),
    "merge": Merge(),
    "delete+insert": DeleteInsert(),
    "snapshot": Snapshot(),
    "auto": Auto(),
}


def choose(options: Options) -> Strategy:
    # dbt calls microbatch a strategy. Here it is a scope, whose windows are merged if they have a key.
    return _BY_NAME.get(options.strategy) or _BY_NAME["merge" if options.unique_key else "append"]
