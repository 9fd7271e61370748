"""
One measured job, in a process of its own: `python job.py JOB SOURCE_URL TARGET_URL ARGUMENTS_AS_JSON`.

The same job runs on the table `tiny` first, so that no tool's imports count as time or as memory.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.sources.timing import report

job, source_url, target_url, arguments = sys.argv[1:]
folder = str(Path.cwd())
os.environ.update(AIRFLOW_HOME=folder, AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")
os.environ.update(AIRFLOW_CONN_APP=source_url, AIRFLOW_CONN_WAREHOUSE=target_url)


def hook() -> Any:
    from airflow_incremental import IncrementalHook

    return IncrementalHook("warehouse")


def model(table: str, suffix: str = "") -> dict[str, str]:
    names = {"sql": f"select * from {table}", "target": f"provider.{table}{suffix}"}
    return {**names, "source_conn_id": "app", "unique_key": "id"}


def copy(table: str) -> None:
    hook().materialize(**model(table, "_copy"), materialized="table")


def auto(table: str) -> list[int]:
    result = hook().materialize(**model(table), incremental_strategy="auto")
    return [result.rows_inserted, result.rows_deleted, result.rows_updated]


def verify(table: str) -> list[int]:
    found = hook().verify(**model(table), incremental_strategy="auto")
    return [found.missing, found.extra, found.different]


def replicate(tables: list[str]) -> None:
    hook().replicate(source_conn_id="app", source_schema="public", schema="provider", include=tables)


def reladiff(table: str, threads: int, **settings: Any) -> list[int]:
    from reladiff import connect_to_table, diff_tables

    columns = ("customer_id", "amount", "note", "updated_at")
    sides = [
        connect_to_table(url, name, "id", thread_count=threads, extra_columns=columns)
        for url, name in ((source_url, f"public.{table}"), (target_url, f"provider.{table}"))
    ]
    signs: dict[str, set[str]] = {"-": set(), "+": set()}
    with diff_tables(*sides, max_threadpool_size=2 * threads, skip_sort_results=True, **settings) as rows:
        for sign, row in rows:
            signs[sign].add(row[0])
    return [len(signs["-"] - signs["+"]), len(signs["+"] - signs["-"]), len(signs["-"] & signs["+"])]


def dlt(tables: list[str]) -> None:
    os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", DO_NOT_TRACK="1", DLT_DATA_DIR=folder)
    # The files of one table load side by side.
    os.environ["DATA_WRITER__FILE_MAX_ITEMS"] = "200000"
    import dlt
    from dlt.sources.sql_database import sql_database

    pipeline = dlt.pipeline(tables[0], destination=dlt.destinations.postgres(target_url), dataset_name="dlt")
    source = sql_database(
        source_url.replace("postgresql:", "postgresql+psycopg2:"),
        table_names=tables,
        backend="connectorx",
        backend_kwargs={"conn": source_url},
    )
    pipeline.run(source.parallelize(), write_disposition="append", loader_file_format="parquet")


jobs: list[Callable[..., object]] = [copy, auto, verify, replicate, reladiff, dlt]
work, given = next(each for each in jobs if each.__name__ == job), json.loads(arguments)
work(**given | ({"tables": ["tiny"]} if "tables" in given else {"table": "tiny"}))
report(lambda: work(**given))
