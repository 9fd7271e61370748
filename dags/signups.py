"""`welcome` runs whenever `signups` has changed its table, and not when it found nothing new.

Trigger `signups` twice, then once more with a higher `count`: `welcome` runs after the first and the third.
"""

from airflow.sdk import DAG, Asset, task

from airflow_incremental import IncrementalOperator

with DAG("signups", params={"count": 3}, doc_md=__doc__):
    IncrementalOperator(
        task_id="signups",
        conn_id="warehouse",
        target="analytics.signups",
        sql="select generate_series(1, {{ params.count }}) as user_id",
        unique_key="user_id",
    )

SIGNUPS = Asset("warehouse/analytics.signups")  # conn_id/schema.table

with DAG("welcome", schedule=[SIGNUPS], doc_md=__doc__):

    @task
    def count_new_users(triggering_asset_events):
        return sum(event.extra["rows_inserted"] for event in triggering_asset_events[SIGNUPS])

    count_new_users()
