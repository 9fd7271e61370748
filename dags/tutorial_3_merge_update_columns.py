"""Merges into `analytics.orders_merge_update_columns`, updating only `amount`.

The second run raises order 2 to 75.00 but keeps its first `order_date`. The options are operator arguments here;
`config()` takes the same names.
"""

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

ORDERS = """
select * from (values
{% if is_incremental() %}
  (2, 75.00, date '2024-01-05'), (3, 60.00, date '2024-01-03')
{% else %}
  (1, 50.00, date '2024-01-01'), (2, 70.00, date '2024-01-01')
{% endif %}
) as orders (order_id, amount, order_date)
"""

with DAG("tutorial_3_merge_update_columns", schedule=None, doc_md=__doc__):
    IncrementalOperator(
        task_id="orders",
        conn_id="warehouse",
        target="analytics.orders_merge_update_columns",
        sql=ORDERS,
        unique_key="order_id",
        merge_update_columns=["amount"],
    )
