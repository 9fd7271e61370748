"""Two tables to move between. One fails with a long error, whose cause is at its end."""

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator

LONG_ERROR = "{{ exceptions.raise_compiler_error('long ' * 400 ~ 'the cause') if execute }}"

with DAG("trips", default_args={"conn_id": "trips", "incremental_strategy": "append"}):
    rides = IncrementalOperator(task_id="rides", target="trips.rides", sql="select 1 as id")
    # A failed first run is recorded only in a history that is already there.
    rides >> IncrementalOperator(task_id="fares", target="trips.fares", sql=LONG_ERROR)
