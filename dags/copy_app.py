"""Keeps a copy of every table of the connection `app` in the schema `app` of the warehouse.

Add that connection first: Postgres, MySQL, MariaDB or SQLite. A user who can only read is enough.
"""

from airflow.sdk import DAG

from airflow_incremental import ReplicateSchemaOperator

with DAG("copy_app", schedule=None, max_active_runs=1, doc_md=__doc__):
    ReplicateSchemaOperator(task_id="app", source_conn_id="app", conn_id="warehouse", schema="app", exclude="tmp_*")
