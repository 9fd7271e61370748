"""Loads `analytics.verified_orders`, and then proves that it equals its query.

Delete or change some rows of `analytics.verified_orders`, and trigger the DAG again. `verify` fails, its log names the
rows, and the Incremental page shows the difference. Then trigger it with `repair` turned on.
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, Param

from airflow_incremental import IncrementalOperator, VerifyOperator

with DAG(
    "shop_verify",
    schedule=None,
    max_active_runs=1,
    default_args={"conn_id": "warehouse"},
    params={"repair": Param(False, type="boolean", description="Rewrite the rows that are wrong")},
    doc_md=__doc__,
):
    create_source = SQLExecuteQueryOperator(task_id="create_source", sql="sql/create_raw_orders.sql")

    orders = IncrementalOperator(
        task_id="orders",
        target="analytics.verified_orders",
        sql="select * from raw.orders",
        unique_key="order_id",
        checkpoint_column="updated_at",
    )

    verify = VerifyOperator(task_id="verify", model=orders, repair="{{ params.repair }}")

    create_source >> orders >> verify
