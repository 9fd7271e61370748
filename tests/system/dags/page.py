"""A table in every state that the page can show. Each DAG is run, the source is changed, and `watched` is run again."""

import os
import signal

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator, SchemaDiffOperator

ROWS = "select * from src"


class DoomedOperator(IncrementalOperator):
    def execute(self, context):
        if context["dag_run"].conf.get("second"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().execute(context)


class OwnGuard(SchemaDiffOperator):
    pass


with DAG("watched", default_args={"conn_id": "page", "unique_key": "id"}, params={"connection": "page"}):
    IncrementalOperator(
        task_id="shared", target="public.shared", sql="select id, stamp from src", checkpoint_column="stamp"
    )
    IncrementalOperator(
        task_id="markup",
        target='public."<img src=x onerror=alert(1)>"',
        sql='select id{{ "," if is_incremental() else " as id, 1 as" }} "</pre><script>alert(2)</script>" from src',
    )
    DoomedOperator(task_id="killed", target="killed", sql="{{ config(schema='configured') }} select id from src")
    guarded = IncrementalOperator(task_id="guarded", target="guarded", sql=ROWS, conn_id="{{ params.connection }}")
    OwnGuard(task_id="guard", model=guarded, fail_on="added") >> guarded
    IncrementalOperator.partial(task_id="mapped", sql=ROWS, schema="parts").expand_kwargs(
        [
            {"target": "ignoring", "checks": [{"sql": "id < 6", "severity": "warn"}]},
            {"target": "growing", "on_schema_change": "append_new_columns"},
        ]
    )

with DAG("watched_secret", default_args={"conn_id": "page", "incremental_strategy": "append"}):
    IncrementalOperator(task_id="secret_task", target="public.shared", sql="select secret_column from src")

# The test loads these through the hook.
with DAG("automatic", default_args={"conn_id": "page", "schema": "auto", "incremental_strategy": "auto"}):
    for name in ("partly", "wholly", "resting"):
        IncrementalOperator(task_id=name, target=name, sql=ROWS)

with DAG(
    "watched_idle", schedule="@daily", is_paused_upon_creation=True, default_args={"incremental_strategy": "append"}
):
    IncrementalOperator(task_id="stale", conn_id="page", target="idle.stale", sql=ROWS)
    IncrementalOperator(task_id="never_run", conn_id="page", target="idle.never_run", sql=ROWS)
    IncrementalOperator(task_id="far_away", conn_id="page_far_away", target="public.far_away", sql=ROWS)
