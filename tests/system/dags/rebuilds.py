"""Models whose rows tell which DAG run wrote them, and whether that run was incremental."""

from datetime import datetime

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, TaskGroup

from airflow_incremental import IncrementalOperator

DEFAULTS = {
    "conn_id": "warehouse",
    "sql": "select '{{ run_id }}' as run_id, {{ is_incremental() }} as appended",
    "retries": 1,
    "retry_delay": 0,
}


def fail_the_first_try(context, result):
    if context["ti"].try_number == 1:
        raise ConnectionError("The worker failed after the commit.")


with DAG("rebuilds", default_args=DEFAULTS):
    orders = IncrementalOperator(task_id="orders", target="orders")
    IncrementalOperator(task_id="customers", target="customers")
    with TaskGroup("marts") as marts:
        IncrementalOperator.partial(task_id="each").expand(target=["totals"])
        IncrementalOperator(task_id="ledger", target="ledger", allow_full_refresh=False)
    orders >> EmptyOperator(task_id="between") >> marts

with DAG("retried", default_args={**DEFAULTS, "post_execute": fail_the_first_try}):
    IncrementalOperator(task_id="appended", target="appended")
    IncrementalOperator(task_id="rebuilt", target="rebuilt", unique_key="run_id", full_refresh=True)

# Its dates are all past, so only a backfill runs it.
with DAG(
    "backfilled",
    default_args=DEFAULTS,
    schedule="@daily",
    start_date=datetime(2024, 1, 1),
    end_date=datetime(2024, 1, 31),
    catchup=False,
):
    IncrementalOperator(task_id="days", target="days")
