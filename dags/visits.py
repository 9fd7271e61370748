"""Loads `analytics.visits` into monthly partitions, and counts it by day, one month at a time.

To repair a window, change old rows of `raw.visits` and fill in the backfill fields of the Trigger form.
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

with DAG("visits", schedule=None, max_active_runs=1, default_args={"conn_id": "warehouse"}, doc_md=__doc__):
    create_source = SQLExecuteQueryOperator(task_id="create_source", sql="sql/create_raw_visits.sql")

    partitioned = IncrementalOperator(
        task_id="visits",
        target="analytics.visits",
        sql="select * from raw.visits",
        unique_key="visit_id",
        checkpoint_column="visit_id",
        event_time="visited_at",
        partition_by={"column": "visited_at", "interval": "month"},
    )

    microbatch = IncrementalOperator(
        task_id="visits_by_day", target="analytics.visits_by_day", sql="sql/visits_by_day.sql", concurrent_batches=2
    )

    create_source >> [partitioned, microbatch]
