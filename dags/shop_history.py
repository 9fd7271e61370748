"""Follows deletes in `raw.orders`, stops bad rows, and keeps each order's history.

Change, cancel or delete an order and trigger the DAG again. A negative amount fails `open_orders`.
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

with DAG("shop_history", schedule=None, max_active_runs=1, default_args={"conn_id": "warehouse"}, doc_md=__doc__):
    create_source = SQLExecuteQueryOperator(task_id="create_source", sql="sql/create_raw_orders.sql")

    open_orders = IncrementalOperator(
        task_id="open_orders",
        target="analytics.open_orders",
        sql="select *, status = 'cancelled' as is_cancelled from raw.orders",
        unique_key="order_id",
        checkpoint_column="updated_at",
        deleted_column="is_cancelled",
        hard_deletes="delete",
        checks=[{"not_null": ["customer"]}, "amount >= 0", {"sql": "amount < 1000", "severity": "warn"}],
    )

    snapshot = IncrementalOperator(
        task_id="order_versions",
        target="analytics.order_versions",
        sql="select * from raw.orders",
        materialized="snapshot",
        unique_key="order_id",
        strategy="timestamp",
        updated_at="updated_at",
        hard_deletes="new_record",
    )

    create_source >> [open_orders, snapshot]
