"""The tools that are compared. Each loads a table of the source into the schema that has its name."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness import environment
from harness.paths import ROOT
from harness.postgres import PostgresServer

from benchmarks.engine.speed.warehouse import Warehouse

LOAD = Path(__file__).with_name("load.py")


class Cost(NamedTuple):
    """:param megabytes: the peak above the idle process."""

    seconds: float
    megabytes: float | None = None
    found: Any = None


class Tools:
    def __init__(self, target: PostgresServer, folder: Path, peers: Sequence[str] = ("dlt",)) -> None:
        self.warehouse = Warehouse(target.url)
        self._psql = [target.binaries / "psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]
        self._folder = folder
        self._pythons = {peer: environment.prepare_peer(peer) / "python" for peer in peers}
        self._pythons["provider"] = Path(sys.executable)

    def reset(self, tool: str) -> None:
        self.warehouse.execute(f"drop schema if exists {tool}, {tool}_staging cascade; create schema {tool}")
        shutil.rmtree(self._folder / tool, ignore_errors=True)

    def load(self, tool: str, source_url: str, table: str, start: str) -> Cost:
        """:param start: warm or cold."""
        if tool == "psql":
            return self._pipe(source_url, table)
        return self.run(tool, LOAD, tool, source_url, self.warehouse.url, table, str(self._folder / tool), start)

    def run(self, tool: str, script: Path, *arguments: str) -> Cost:
        """Run a script that ends with `timing.report`, in the tool's environment and its own folder."""
        self.warehouse.execute("checkpoint")
        folder = self._folder / tool
        folder.mkdir(exist_ok=True)
        command = [str(self._pythons[tool]), str(script), *arguments]
        variables = {**os.environ, "PYTHONPATH": str(ROOT)}
        finished = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if finished.returncode:
            sys.exit(f"{tool} failed:\n{finished.stdout}{finished.stderr}")
        return Cost(*json.loads(finished.stdout.splitlines()[-1]))

    def index(self, tool: str, table: str) -> None:
        """The indexes that the provider makes by itself."""
        self.warehouse.execute(
            f"create unique index on {tool}.{table} (id); create index on {tool}.{table} (updated_at)"
        )

    def _pipe(self, source_url: str, table: str) -> Cost:
        self.warehouse.execute(f"create table psql.{table} (like provider.{table})")
        self.warehouse.execute("checkpoint")
        started = time.perf_counter()
        reading = [*self._psql, source_url, f"--command=copy {table} to stdout"]
        with subprocess.Popen(reading, stdout=subprocess.PIPE) as reader:
            writing = [*self._psql, self.warehouse.url, f"--command=copy psql.{table} from stdin"]
            subprocess.run(writing, stdin=reader.stdout, check=True)
        self.index("psql", table)
        return Cost(time.perf_counter() - started)
