"""Project folders written from a mapping of paths to text."""

from textwrap import dedent

from airflow.sdk import DAG

from airflow_incremental import IncrementalTaskGroup

DBT = {"dbt_project.yml": "name: shop"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
    return folder


def parse(folder, files=(), **arguments):
    with DAG("shop") as dag:
        given = {"conn_id": "warehouse", "schema": "dw", "prefix_group_id": False, **arguments}
        IncrementalTaskGroup("shop", project_dir=write(folder, dict(files)), **given)
    return dag


def waits(dag):
    """Each task's id, with the sorted ids of those that it waits for."""
    return {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}


def model(*parents, config=""):
    reads = " union ".join(f"select id from {{{{ ref('{name}') }}}}" for name in parents) or "select 1 as id"
    return f"{{{{ config({config}) }}}} {reads}"
