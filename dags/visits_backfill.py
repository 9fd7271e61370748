"""Spreads a backfill of `analytics.visits_by_day` over Airflow's workers, one task for each month."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, Param, task

from airflow_incremental import IncrementalOperator, backfill_windows

# These take the place of the form's own two dates, so each task keeps its month.
SPAN = {
    "backfill_start": Param("2025-01-01", type="string", title="Backfill from", description="A date, in UTC."),
    "backfill_end": Param("2025-04-01", type="string", title="Backfill up to", description="This day is left out."),
}

with DAG("visits_backfill", schedule=None, params=SPAN, default_args={"conn_id": "warehouse"}, doc_md=__doc__):
    create_source = SQLExecuteQueryOperator(task_id="create_source", sql="sql/create_raw_visits.sql")

    @task
    def months(params):
        return backfill_windows(params["backfill_start"], params["backfill_end"], "month")

    create_source >> IncrementalOperator.partial(
        task_id="visits_by_day", target="analytics.visits_by_day", sql="sql/visits_by_day.sql"
    ).expand(backfill=months())
