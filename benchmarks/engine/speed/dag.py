"""The DAGs that `tasks.py` triggers. The run's conf says what to do."""

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, task

from airflow_incremental import IncrementalOperator, SchemaDiffOperator

with DAG("timed_model"):

    @task
    def arguments(dag_run=None):
        return [dag_run.conf["model"]]

    IncrementalOperator.partial(task_id="timed", conn_id="warehouse").expand_kwargs(arguments())

with DAG("timed_guard"):
    model = IncrementalOperator(
        task_id="model",
        conn_id="warehouse",
        target="analytics.ours",
        sql="select * from {{ source('raw', 'src') }}",
        unique_key="id",
        checkpoint_column="updated_at",
    )
    SchemaDiffOperator(task_id="timed", model=model) >> model

with DAG("timed_dbt"):
    BashOperator(task_id="timed", bash_command="{{ dag_run.conf['command'] }}")

with DAG("timed_nothing"):
    PythonOperator(task_id="timed", python_callable=lambda: None)
