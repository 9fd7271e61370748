"""Keeps `analytics.mirrored_orders` equal to `raw.orders` in another database, deletes included, with no timestamp.

Add the connection `app` first: Postgres, MySQL, MariaDB or SQLite. A user who can only read is enough.
"""

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

with DAG("app_mirror", schedule=None, max_active_runs=1, doc_md=__doc__):
    IncrementalOperator(
        task_id="mirrored_orders",
        source_conn_id="app",
        sql="select * from raw.orders",
        conn_id="warehouse",
        target="analytics.mirrored_orders",
        incremental_strategy="auto",
    )
