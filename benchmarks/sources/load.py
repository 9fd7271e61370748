"""
One measured load, in a process of its own: `python load.py TOOL SOURCE_URL TARGET_URL TABLE FOLDER warm|cold`.

When warm, a tiny load comes first, so that neither tool's imports count as time or as memory. When cold they count,
as they do in a task; Airflow itself, which a task finds loaded, does not.
"""

import os
import sys
from importlib import import_module

from benchmarks.sources.timing import report

tool, source_url, target_url, measured, folder, start = sys.argv[1:]
os.environ.update(AIRFLOW_HOME=folder, AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")


def provider(table: str) -> None:
    os.environ.update(AIRFLOW_CONN_APP=source_url, AIRFLOW_CONN_WAREHOUSE=target_url)
    from airflow_incremental import IncrementalHook

    options = {"source_conn_id": "app", "unique_key": "id", "checkpoint_column": "updated_at"}
    IncrementalHook("warehouse").materialize(sql=f"select * from {table}", target=f"provider.{table}", **options)


def dlt(table: str) -> None:
    os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", DO_NOT_TRACK="1", DLT_DATA_DIR=folder)
    import dlt
    from dlt.sources.sql_database import sql_table

    pipeline = dlt.pipeline(table, destination=dlt.destinations.postgres(target_url), dataset_name="dlt")
    rows = sql_table(
        source_url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg2:"),
        table,
        backend="connectorx",
        backend_kwargs={"conn": source_url},
        incremental=dlt.sources.incremental("updated_at"),
    )
    # A first load by merge would take it far longer.
    disposition = "append" if pipeline.first_run else "merge"
    pipeline.run(rows, write_disposition=disposition, primary_key="id", loader_file_format="csv")


load = {"provider": provider, "dlt": dlt}[tool]
if start == "warm":
    load("tiny")
elif tool == "provider":
    import_module("airflow.sdk.execution_time.task_runner")
report(lambda: load(measured))
