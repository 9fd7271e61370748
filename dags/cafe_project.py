"""Builds the dbt project in the folder `cafe`: one task for each model, and its tests after it.

Every run first adds a few sales to the source. To rebuild a model and all that depends on it, put `sales+` under
`full_refresh_models` in the Trigger form.
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_incremental import IncrementalTaskGroup

with DAG("cafe_project", schedule=None, max_active_runs=1, default_args={"conn_id": "warehouse"}, doc_md=__doc__):
    sell = SQLExecuteQueryOperator(task_id="sell", sql="sql/sell_coffee.sql")

    sell >> IncrementalTaskGroup(group_id="cafe", project_dir="cafe", schema="cafe")
