"""Keeps `analytics.orders` up to date from `raw.orders`, reading only what changed.

Change some rows of `raw.orders`, with their `updated_at`, and trigger the DAG again. To rebuild the table, turn on
`full_refresh` in the Trigger form.
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator, SchemaDiffOperator

with DAG("shop", schedule=None, max_active_runs=1, default_args={"conn_id": "warehouse"}, doc_md=__doc__):
    create_source = SQLExecuteQueryOperator(task_id="create_source", sql="sql/create_raw_orders.sql")

    orders = IncrementalOperator(
        task_id="orders",
        target="analytics.orders",
        sql="select * from raw.orders",
        unique_key="order_id",
        checkpoint_column="updated_at",
        on_schema_change="append_new_columns",
    )

    # New columns are welcome. A column that is gone or has another type stops the DAG before the load.
    orders_schema = SchemaDiffOperator(task_id="orders_schema", model=orders, fail_on=["removed", "changed"])

    create_source >> orders_schema >> orders
