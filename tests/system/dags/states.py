"""Tables whose states only Airflow's metadata can tell. A test breaks this file, so no other test may use its DAGs."""

import os
from pathlib import Path
from textwrap import dedent

from airflow.sdk import DAG

from airflow_incremental import IncrementalOperator, IncrementalTaskGroup

FILES = {
    "dbt_project.yml": "name: till",
    "seeds/rates.csv": "rate\n2\n",
    "models/sales.sql": "select null::int as id, rate from {{ source('raw', 'old') }}, {{ ref('rates') }}",
    "models/takings.sql": "select * from {{ ref('sales') }}",
    "models/tested.sql": "select 1 as n",
    "models/all.yml": """
        models: [{name: sales, columns: [{name: id, tests: [not_null]}]}]
        seeds: [{name: rates, columns: [{name: rate, tests: [{accepted_values: {values: [1], severity: warn}}]}]}]
        unit_tests: [{name: two, model: tested, given: [], expect: {rows: [{n: 2}]}}]
        sources:
        - name: raw
          schema: public
          freshness: {error_after: {count: 1, period: day}}
          tables: [{name: old, loaded_at_field: at}, {name: copied, loaded_at_query: select now()}]""",
}

# A seed is read when its task runs, so the folder has to last.
folder = Path(os.environ["AIRFLOW_HOME"], "till")
if not folder.exists():
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))

with DAG("states_project", default_args={"conn_id": "states"}):
    IncrementalTaskGroup("till", project_dir=folder, schema="till")

with DAG("states_copy", default_args={"conn_id": "states", "unique_key": "id", "checkpoint_column": "at"}):
    copied = IncrementalOperator(
        task_id="copied",
        target="public.copied",
        source_conn_id="{{ dag_run.conf.get('source', 'states_source') }}",
        sql="select * from old",
    )
    copied >> IncrementalOperator(task_id="held", target="public.held", sql="select * from copied")
