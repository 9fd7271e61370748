"""The DAG that is timed. Run as a script, it tests itself and prints the seconds that that took."""

import os
import time
from pathlib import Path

from airflow.sdk import DAG, chain

TOOL, PROJECT = os.environ["TIMED_TOOL"], Path(os.environ["TIMED_PROJECT"])

with DAG(f"chain_{TOOL}") as dag:
    if TOOL == "ours":
        from airflow_incremental import IncrementalTaskGroup

        IncrementalTaskGroup("models", project_dir=PROJECT, conn_id="warehouse", schema=TOOL)
    elif TOOL == "nothing":
        from airflow.providers.standard.operators.python import PythonOperator

        chain(*(PythonOperator(task_id=file.stem, python_callable=lambda: None) for file in PROJECT.glob("*/*.sql")))
    else:
        from cosmos import DbtTaskGroup, ExecutionConfig, ExecutionMode, ProfileConfig, ProjectConfig

        DbtTaskGroup(
            group_id="models",
            project_config=ProjectConfig(PROJECT, install_dbt_deps=False),
            profile_config=ProfileConfig("benchmark", "local", profiles_yml_filepath=PROJECT / "profiles.yml"),
            execution_config=ExecutionConfig(ExecutionMode.WATCHER if TOOL == "watcher" else ExecutionMode.LOCAL),
        )
        if TOOL == "watcher":
            # dag.test() runs one task at a time, and would wait for ever in a sensor that started before dbt.
            dag.get_task("models.dbt_producer_watcher") >> dag.get_task("models.m0_run")

if __name__ == "__main__":
    started = time.perf_counter()
    state = dag.test().state
    print("TIMED", getattr(state, "value", state), time.perf_counter() - started)
