"""Keeps the totals of a join up to date from a plain SELECT, with no timestamp or filter.

Insert, update or delete any rows of `raw.orders` or `raw.customers`, and trigger the DAG again. The task's log says
which changes it saw, and how much of the query it computed.
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

with DAG("shop_revenue", schedule=None, max_active_runs=1, default_args={"conn_id": "warehouse"}, doc_md=__doc__):
    create_source = SQLExecuteQueryOperator(
        task_id="create_source", sql=["sql/create_raw_orders.sql", "sql/create_raw_customers.sql"]
    )

    revenue = IncrementalOperator(
        task_id="revenue",
        target="analytics.revenue",
        incremental_strategy="auto",
        unique_key="country",  # Optional: with it, a total that changes is updated, not deleted and inserted.
        sql="""
            select c.country, count(*) as orders, sum(o.amount) as revenue
            from raw.orders o left join raw.customers c on c.name = o.customer
            group by 1""",
    )

    create_source >> revenue
