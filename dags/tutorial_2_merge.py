"""Merges on `order_id` into `analytics.orders_merge`.

The first run loads Alice and Bob. The second replaces Bob with Charlie and adds Diana.
"""

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

ORDERS = """
{{ config(materialized='incremental', incremental_strategy='merge', unique_key='order_id') }}

{% if is_incremental() %}
  select 2 as order_id, 'Charlie' as customer union all select 3, 'Diana'
{% else %}
  select 1 as order_id, 'Alice' as customer union all select 2, 'Bob'
{% endif %}
"""

with DAG("tutorial_2_merge", schedule=None, doc_md=__doc__):
    IncrementalOperator(task_id="orders", conn_id="warehouse", target="analytics.orders_merge", sql=ORDERS)
