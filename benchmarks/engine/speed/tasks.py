"""Whole tasks under a running Airflow, and what the package adds to parsing a DAG."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from harness.airflow_api import AirflowApi
from harness.airflow_server import running_airflow

from airflow_incremental import IncrementalHook
from benchmarks.engine.speed import models, side_by_side
from benchmarks.engine.speed.cases import HEADLINE, Case
from benchmarks.engine.speed.warehouse import Source, Warehouse
from benchmarks.peers import dbt_runner

ROUNDS = 5
PARSE = """
import time
from airflow.sdk import DAG, BaseOperator
with DAG("first"):
    BaseOperator(task_id="loads_what_any_dag_loads")
started = time.perf_counter()
from airflow_incremental import IncrementalOperator, SchemaDiffOperator
imported = time.perf_counter()
with DAG("many"):
    for n in range(500):
        sql = "{{ config(unique_key='id') }} select * from {{ ref('m%d') }}"
        sql += "{%% if is_incremental() %%} where true {%% endif %%}"
        IncrementalOperator(task_id=f"m{n}", target=f"shop.m{n}", sql=sql % n, checkpoint_column="updated_at")
print(imported - started, time.perf_counter() - imported)
"""


def measure(warehouse: Warehouse, breadth: list[Case]) -> None:
    parses = [subprocess.check_output([sys.executable, "-c", PARSE], text=True).split()[-2:] for _ in range(ROUNDS)]
    importing, building = (median(map(float, column)) for column in zip(*parses, strict=True))
    print(f"Importing the package takes {importing:.3f} s, and building 500 operators {building:.3f} s.\n", flush=True)
    with running_airflow([Path(__file__).with_name("dag.py")]) as airflow:
        airflow.api.set_postgres_connection("warehouse", warehouse.url)
        print("| Task | Seconds |\n|---|---|")
        _beside_dbt(warehouse, airflow.api)
        print("\n| Case, through the operator | Whole task, s | Of that the run, s |\n|---|---|---|")
        for case in breadth:
            source = Source(warehouse, case)
            IncrementalHook("warehouse").materialize(**models.ours(case))
            if case.has_trigger:
                warehouse.execute(side_by_side.TRIGGER)
            tasks, runs = [], []
            for step in case.steps:
                source.change(step)
                with side_by_side.surroundings(warehouse, case):
                    tasks.append(_duration(airflow.api, "timed_model", {"model": models.ours(case, step)}))
                runs.append(warehouse.execute("select duration from analytics._incremental_runs order by id desc"))
            sizes = ", ".join(step.name for step in case.steps)
            print(f"| {case.name}: {sizes} | {_listed(tasks)} | {_listed(runs)} |", flush=True)


def _beside_dbt(warehouse: Warehouse, api: AirflowApi) -> None:
    source, step = Source(warehouse, HEADLINE), HEADLINE.steps[1]
    with tempfile.TemporaryDirectory() as folder:
        project = dbt_runner.Project(Path(folder), warehouse.url, "analytics", {"raw": ["src"]})
        name = side_by_side.write_models(project, HEADLINE, step)[0]
        side_by_side.run_dbt(project, [name], full_refresh=False)
        IncrementalHook("warehouse").materialize(**models.ours(HEADLINE))
        command = [str(dbt_runner.ENVIRONMENT / "bin" / "dbt"), "run", "--select", name, "--project-dir", folder]
        command += ["--profiles-dir", folder, "--no-send-anonymous-usage-stats", "--no-version-check"]
        tasks: dict[str, tuple[str, dict[str, Any]]] = {
            f"IncrementalOperator, {step.name}": ("timed_model", {"model": models.ours(HEADLINE)}),
            f"`dbt run` in a BashOperator, {step.name}": ("timed_dbt", {"command": shlex.join(command)}),
            "SchemaDiffOperator": ("timed_guard", {}),
            "A Python task that does nothing": ("timed_nothing", {}),
        }
        rounds = [source.change(step) or [_duration(api, *task) for task in tasks.values()] for _ in range(ROUNDS)]
        side_by_side.check_equal(warehouse, ["raw.src", "analytics.ours", f"analytics.{name}"])
    for title, durations in zip(tasks, zip(*rounds, strict=True), strict=True):
        print(f"| {title} | {median(durations):.2f} |", flush=True)


def _duration(api: AirflowApi, dag_id: str, conf: dict[str, Any]) -> float:
    instances = api.get(f"{api.run(dag_id, conf).path}/taskInstances")["task_instances"]
    return next(instance["duration"] for instance in instances if instance["task_id"] == "timed")


def _listed(seconds: list[float]) -> str:
    return ", ".join(f"{each:.2f}" for each in seconds)
