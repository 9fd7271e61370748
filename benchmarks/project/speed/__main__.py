"""Times a project under Airflow beside Cosmos, and the parsing of large projects."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from harness import environment
from harness.airflow_server import variables_without_airflow
from harness.postgres import throwaway_postgres

from benchmarks.engine.differential.play import Database
from benchmarks.project.speed import generated

TOOLS = {
    "ours": "IncrementalTaskGroup",
    "cosmos": "Cosmos, by default",
    "watcher": "Cosmos, watcher mode",
    "nothing": "As many Python tasks that do nothing",
}
QUIET = {
    "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "false",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DBT_VERSION_CHECK": "false",
    "DO_NOT_TRACK": "1",
    "SCARF_NO_ANALYTICS": "true",
}
SOURCE = """
    create schema raw;
    create table raw.src as select n as id, n as amount, now() as updated_at from generate_series(1, 10000) n"""
PARSE = """
import sys, time
from airflow.sdk import DAG, BaseOperator
with DAG("first"):
    BaseOperator(task_id="loads_what_any_dag_loads")
started = time.perf_counter()
from airflow_incremental import IncrementalTaskGroup
with DAG("large") as dag:
    IncrementalTaskGroup("models", project_dir=sys.argv[1], schema="analytics")
print("TIMED", len(dag.tasks), time.perf_counter() - started)
"""


def main(only: str, models: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory(prefix="incremental-project-speed-") as scratch:
        if only != "cosmos":
            parsing(Path(scratch), rounds)
        if only != "parsing":
            beside_cosmos(Path(scratch), models, rounds)


def parsing(scratch: Path, rounds: int) -> None:
    print("| Models | Tasks | First parse on a machine, s | Later parses, s |\n|---|---|---|---|")
    for size in (500, 5000):
        generated.large(scratch / str(size), size)
        first, later = [], []
        for _ in range(rounds):
            # The cache of compiled Jinja is in the temporary folder.
            variables = {"AIRFLOW_HOME": str(scratch / "parsing"), "TMPDIR": tempfile.mkdtemp(dir=scratch)}
            for figures in (first, later):
                tasks, seconds = _timed([sys.executable, "-c", PARSE, scratch / str(size)], variables)
                figures.append(seconds)
        print(f"| {size:,} | {int(tasks):,} | {median(first):.2f} | {median(later):.2f} |", flush=True)


def beside_cosmos(scratch: Path, models: int, rounds: int) -> None:
    python = environment.prepare_peer("cosmos", "--editable", ".") / "python"
    with throwaway_postgres() as server, closing(Database(server.url)) as database:
        database.rows(SOURCE)
        contenders = {tool: _Contender(tool, python, scratch / tool, server.url, models) for tool in TOOLS}
        # The first load, which also fills each tool's caches, is not counted.
        for number in range(rounds + 1):
            database.rows(f"update raw.src set amount = amount + 1, updated_at = now() where id % 100 = {number}")
            for contender in contenders.values():
                contender.run()
        expected = database.rows(f"select id, amount + {models}, updated_at from raw.src order by id")
        for tool in ("ours", "cosmos", "watcher"):
            if database.rows(f"select * from {tool}.m{models - 1} order by id") != expected:
                sys.exit(f"{TOOLS[tool]} left other rows than it should.")
    print(
        f"\n| {models} chained models, 100 of 10,000 rows changed | dag.test(), s | Whole process, s |\n|---|---|---|"
    )
    for tool, contender in contenders.items():
        inner, whole = (median(column) for column in zip(*contender.figures[1:], strict=True))
        print(f"| {TOOLS[tool]} | {inner:.1f} | {whole:.1f} |")


class _Contender:
    def __init__(self, tool: str, python: Path, home: Path, url: str, models: int) -> None:
        generated.chain(home / "project", url, tool, models)
        (home / "dags").mkdir()
        self._dag = shutil.copy(Path(__file__).with_name("chain_dag.py"), home / "dags")
        self._python = python
        self._variables = {
            **{"AIRFLOW_HOME": str(home), "TMPDIR": str(home), "AIRFLOW_CONN_WAREHOUSE": url},
            **{"TIMED_TOOL": tool, "TIMED_PROJECT": str(home / "project"), "PATH": f"{self._python.parent}:/usr/bin"},
        }
        self.figures: list[tuple[float, float]] = []
        _output([self._python, "-m", "airflow", "db", "migrate"], self._variables)

    def run(self) -> None:
        started = time.perf_counter()
        state, seconds = _timed([self._python, self._dag], self._variables)
        if state != "success":
            sys.exit(f"The DAG run of {self._variables['TIMED_TOOL']} ended as {state}.")
        self.figures.append((seconds, time.perf_counter() - started))


def _timed(command: list[str | Path], variables: dict[str, str]) -> tuple[str, float]:
    note, seconds = re.findall(r"TIMED (\w+) ([\d.]+)", _output(command, variables))[-1]
    return note, float(seconds)


def _output(command: list[str | Path], variables: dict[str, str]) -> str:
    own = {name: value for name, value in variables_without_airflow().items() if not name.startswith("DBT_")}
    finished = subprocess.run(command, env={**own, **QUIET, **variables}, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{finished.stdout[-4000:]}{finished.stderr[-4000:]}")
    return finished.stdout


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
