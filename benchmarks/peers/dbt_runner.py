"""Real dbt-postgres, in an environment of its own: it is a yardstick, never a dependency of the product."""

import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from harness import environment
from harness.paths import LOCAL

ENVIRONMENT = LOCAL / "venv-dbt"


@dataclass(frozen=True)
class ModelRun:
    """:param seconds: the model's own time, without dbt's start and parsing."""

    error: str | None
    seconds: float


def install() -> None:
    environment.prepare_peer("dbt")


def versions() -> str:
    # Not `dbt --version`, which asks the package index for newer releases.
    script = "from importlib.metadata import version as v; print('dbt-core', v('dbt-core'), end=', ');"
    script += "print('dbt-postgres', v('dbt-postgres'), end='')"
    return subprocess.check_output([ENVIRONMENT / "bin" / "python", "-c", script], text=True)


class Project:
    """
    A dbt project in an empty folder, whose models are built in one schema of the database at `url`.

    :param sources: the tables that `source()` can name, by schema.
    :param event_time: the column by which a microbatch model filters each of them.
    """

    def __init__(
        self, folder: Path, url: str, schema: str, sources: Mapping[str, Iterable[str]], event_time: str | None = None
    ) -> None:
        self.folder = folder
        address = urlsplit(url)
        output = {
            "type": "postgres",
            "host": address.hostname,
            "port": address.port,
            "user": unquote(address.username or ""),
            "password": unquote(address.password or ""),
            "dbname": address.path.lstrip("/"),
            "schema": schema,
            "threads": 1,
        }
        declared = [
            {"name": name, "tables": [{"name": table, "config": {"event_time": event_time}} for table in each]}
            for name, each in sources.items()
        ]
        files = {
            "dbt_project.yml": {"name": "benchmark", "profile": "benchmark"},
            "profiles.yml": {"benchmark": {"target": "local", "outputs": {"local": output}}},
            "models/sources.yml": {"version": 2, "sources": declared},
        }
        for kind in ("models", "snapshots"):
            (folder / kind).mkdir(parents=True)
        for name, content in files.items():
            # JSON is also YAML.
            (folder / name).write_text(json.dumps(content))

    def write_model(self, name: str, sql: str) -> None:
        if "materialized='snapshot'" in sql:
            (self.folder / "snapshots" / f"{name}.sql").write_text(f"{{% snapshot {name} %}}{sql}{{% endsnapshot %}}")
        else:
            (self.folder / "models" / f"{name}.sql").write_text(sql)

    def write_tests(self, model: str, tests: Mapping[str, list[object]]) -> None:
        """:param tests: by column."""
        columns = [{"name": column, "data_tests": each} for column, each in tests.items()]
        content = {"version": 2, "models": [{"name": model, "columns": columns}]}
        (self.folder / "models" / f"{model}.yml").write_text(json.dumps(content))

    def run(
        self,
        models: Iterable[str],
        *,
        verb: str = "run",
        full_refresh: bool = False,
        backfill: tuple[str, str] | None = None,
        target_path: str = "target",
    ) -> dict[str, ModelRun]:
        """
        One dbt command. A model that fails is reported; dbt failing as a whole is raised.

        :param verb: `build` also runs snapshots, and the models' tests.
        :param target_path: runs that overlap need one each.
        """
        results = self.folder / target_path / "run_results.json"
        results.unlink(missing_ok=True)
        command = [ENVIRONMENT / "bin" / "dbt", verb, "--no-send-anonymous-usage-stats", "--no-version-check"]
        command += ["--no-use-colors", "--target-path", target_path, *["--full-refresh"] * full_refresh]
        if backfill:
            command += ["--event-time-start", backfill[0], "--event-time-end", backfill[1]]
        # The user's own DBT_* settings could point the run at another profile.
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("DBT_", "PYTHONPATH"))}
        finished = subprocess.run(
            [*command, "--select", *models],
            cwd=self.folder,
            env={**variables, "DBT_PROFILES_DIR": str(self.folder), "DO_NOT_TRACK": "1"},
            capture_output=True,
            text=True,
        )
        if not results.exists():
            raise RuntimeError(f"dbt ran no model:\n{finished.stdout}{finished.stderr}")
        return {
            result["unique_id"].split(".")[2]: ModelRun(
                None if result["status"] in ("success", "pass") else result["message"] or result["status"],
                result["execution_time"],
            )
            for result in json.loads(results.read_text())["results"]
        }
