"""The ways to apply a batch to a table, one to a file."""

from __future__ import annotations

from airflow_incremental.engine.context import Run
from airflow_incremental.engine.strategies.append import Append
from airflow_incremental.engine.strategies.batch import Strategy
from airflow_incremental.engine.strategies.delete_insert import DeleteInsert
from airflow_incremental.engine.strategies.merge import Merge
from airflow_incremental.engine.strategies.snapshot import Snapshot

_BY_NAME = {"append": Append(), "merge": Merge(), "delete+insert": DeleteInsert(), "snapshot": Snapshot()}


def of(run: Run) -> Strategy:
    if run.options.strategy == "microbatch":
        return _BY_NAME["merge" if run.options.merges else "append"]
    return _BY_NAME[run.options.strategy]
