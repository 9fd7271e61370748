"""Guards of models whose source gains a column in the same DAG run."""

from airflow.sdk import DAG, task

from airflow_incremental import IncrementalOperator, SchemaDiffOperator

with DAG(
    "guards", default_args={"conn_id": "warehouse", "retries": 1, "retry_delay": 0, "materialized": "incremental"}
):
    lenient = IncrementalOperator(task_id="lenient", target="lenient", sql="select * from source")
    strict = IncrementalOperator(task_id="strict", target="strict", sql="select * from source", on_schema_change="fail")
    unbuilt = IncrementalOperator(task_id="unbuilt", target="unbuilt", sql="select * from source")

    SchemaDiffOperator(task_id="lenient_by_default", model=lenient) >> lenient
    SchemaDiffOperator(task_id="lenient_on_added", model=lenient, fail_on=["added"]) >> lenient
    SchemaDiffOperator(task_id="strict_by_default", model=strict) >> strict
    SchemaDiffOperator(task_id="strict_on_removed", model=strict, fail_on=["removed", "changed"]) >> strict
    SchemaDiffOperator(task_id="unbuilt_on_added", model=unbuilt, fail_on="added") >> unbuilt

    # Declared last, and never linked to a guard.
    source = IncrementalOperator(task_id="source", target="source", sql="select 2 as id, 3 as n", materialized="table")
    source >> [lenient, strict]
    source >> task.branch(lambda: "unbuilt", task_id="branch")() >> unbuilt
