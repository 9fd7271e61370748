"""Each model holds 'rebuilt' alone after a first load or a rebuild, and gains 'appended' on an incremental run."""

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

SQL = "select {% if is_incremental() %} 'appended' {% else %} 'rebuilt' {% endif %}::text as origin"

with DAG("three_models", schedule=None, default_args={"conn_id": "warehouse"}):
    parent, child, unrelated = (
        IncrementalOperator(task_id=name, target=f"public.{name}", sql=SQL) for name in ("parent", "child", "unrelated")
    )
    parent >> child
