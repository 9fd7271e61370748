"""Hourly DAGs of ten tables each. The targets have no schema, so the page must find them in the tasks' results."""

import os

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

for number in range(int(os.environ["PAGE_LOAD_DAGS"])):
    with DAG(f"load_{number}", schedule="@hourly", is_paused_upon_creation=True):
        for table in range(10):
            IncrementalOperator(
                task_id=f"table_{table}",
                conn_id="warehouse",
                target=f"load_{number}_table_{table}",
                sql="select n as id, now() - interval '1 hour' as updated_at from generate_series(1, 1000) n",
                unique_key="id",
                checkpoint_column="updated_at",
            )
