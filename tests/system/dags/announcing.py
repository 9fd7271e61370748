"""Targets that become assets in different ways, and a DAG that waits for one that only a run can name."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

from airflow_incremental import IncrementalOperator

DEFAULTS = {"conn_id": "announcing", "sql": "select 1 as id", "unique_key": "id", "retry_delay": 0}


def fail_after_the_first_commit(context, result):
    if result["mode"] == "create":
        raise ConnectionError("The worker failed after the commit.")


def set_a_time_of_one_s_own(context):
    context["outlet_events"][Asset("announcing/a.own")].extra = {"committed_at": "just now"}


with DAG("announcing", default_args=DEFAULTS, params={"table": "templated"}):
    IncrementalOperator(task_id="plain", target="a.plain", checkpoint_column="id", outlets=[Asset("the user's own")])
    IncrementalOperator(task_id="templated", target="{{ params.table }}", sql="{{ config(schema='a') }} select 1 as id")
    IncrementalOperator.partial(task_id="mapped", target="a.plain", outlets=[Asset("the user's other")]).expand(
        conn_id=["announcing_too"]
    )
    IncrementalOperator(task_id="listed", target="a.listed", outlets=[Asset("announcing/a.listed")])
    IncrementalOperator(
        task_id="overwritten", target="a.own", outlets=[Asset("announcing/a.own")], pre_execute=set_a_time_of_one_s_own
    )
    IncrementalOperator(task_id="retried", target="a.retried", post_execute=fail_after_the_first_commit, retries=1)
    IncrementalOperator(task_id="given_up", target="a.given_up", post_execute=fail_after_the_first_commit)

with DAG("listening", schedule=[Asset("announcing/a.templated")]):
    EmptyOperator(task_id="heard")
