"""A table that warns when its newest reading is 2 hours old, and fails its task when that is a day old.

Trigger it with `hours_old` at 30, then 3, then 0: each run commits its row, and it fails, warns and passes in turn.
"""

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

with DAG("readings", params={"hours_old": 3}, doc_md=__doc__):
    IncrementalOperator(
        task_id="readings",
        conn_id="warehouse",
        target="analytics.readings",
        sql="select now() - interval '{{ params.hours_old }} hours' as read_at, 21.5 as celsius",
        checkpoint_column="read_at",
        freshness={"warn_after": "2 hours", "error_after": "1 day"},
    )
