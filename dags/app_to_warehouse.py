"""Keeps `analytics.app_orders` up to date from `raw.orders` in another database, the connection `app`.

Add that connection first: Postgres, MySQL, MariaDB or SQLite. A user who can only read is enough.
"""

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

with DAG("app_to_warehouse", schedule=None, max_active_runs=1, doc_md=__doc__):
    IncrementalOperator(
        task_id="app_orders",
        source_conn_id="app",
        sql="select * from raw.orders",
        conn_id="warehouse",
        target="analytics.app_orders",
        unique_key="order_id",
        checkpoint_column="updated_at",
    )
