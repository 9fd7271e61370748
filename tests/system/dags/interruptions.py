"""Tasks that write their rows and then stay in one statement until something stops them."""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator, SchemaDiffOperator

STALL = "select pg_sleep(3600) as {{ task.task_id }}"
DEFAULTS = {"conn_id": "interruptions", "sql": "select 2 as id", "incremental_strategy": "append", "post_hook": STALL}

with DAG("interruptions", default_args=DEFAULTS):
    IncrementalOperator(task_id="timed_out", target="timed_out", execution_timeout=timedelta(seconds=15))
    IncrementalOperator(task_id="marked_failed", target="marked_failed", full_refresh=True)
    IncrementalOperator.partial(task_id="terminated").expand(target=["terminated"])
    guarded = IncrementalOperator(task_id="guarded", target="guarded", pre_hook=STALL)
    SchemaDiffOperator(task_id="terminated_guard", model=guarded) >> guarded
