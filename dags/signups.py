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
    # The event only wakes this DAG. A table of its own tells who is new, also after signups was rebuilt.
    welcomed = IncrementalOperator(
        task_id="welcomed",
        conn_id="warehouse",
        target="analytics.welcomed",
        sql="select user_id from analytics.signups",
        unique_key="user_id",
        allow_full_refresh=False,
    )

    @task
    def count_new_users(result):
        return result["rows_inserted"]

    count_new_users(welcomed.output)
