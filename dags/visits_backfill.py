"""Spreads a backfill of `analytics.visits_by_day` over Airflow's workers, one task for each month."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, task

from airflow_incremental import IncrementalOperator, backfill_windows

SPAN = {"start": "2025-01-01", "end": "2025-04-01"}

with DAG("visits_backfill", schedule=None, params=SPAN, default_args={"conn_id": "warehouse"}, doc_md=__doc__):
    create_source = SQLExecuteQueryOperator(task_id="create_source", sql="sql/create_raw_visits.sql")

    @task
    def months(params):
        return backfill_windows(params["start"], params["end"], "month")

    create_source >> IncrementalOperator.partial(
        task_id="visits_by_day", target="analytics.visits_by_day", sql="sql/visits_by_day.sql"
    ).expand(backfill=months())
