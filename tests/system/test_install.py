"""The package as a user gets it: installed into a new environment, with the checkout out of sight."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness.airflow_server import variables_without_airflow
from harness.paths import CONSTRAINTS, DAGS, ROOT

UV = (sys.executable, "-m", "uv")


def run(*command: str | Path, **options) -> str:
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def wheel(folder: Path) -> str:
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return str(built)


def git_url(folder: Path) -> str:
    """A repository of the working tree as it is now, since the checkout's own last commit may be behind it."""
    run("git", "init", "--bare", folder)
    git = ("git", "--git-dir", folder, "--work-tree", ROOT, "-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "Working tree", cwd=ROOT)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_package_is_a_provider_and_runs_the_merge_example(package, db, tmp_path):
    venv, home = tmp_path / "venv", tmp_path / "airflow"
    run(*UV, "venv", "--python", sys.executable, venv)
    shutil.copy(CONSTRAINTS, tmp_path)
    requirement = package(tmp_path / "package")
    run(*UV, "pip", "install", "--python", venv, "--constraint", CONSTRAINTS.name, requirement, cwd=tmp_path)
    (home / "dags").mkdir(parents=True)
    shutil.copy(DAGS / "tutorial_2_merge.py", home / "dags")
    variables = variables_without_airflow() | {
        "PYTHONPATH": "",
        "AIRFLOW_HOME": str(home),
        "AIRFLOW_CONN_WAREHOUSE": db.url,
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    }

    def installed(program: str, *arguments: str) -> str:
        return run(venv / "bin" / program, *arguments, cwd=home, env=variables)

    location = Path(installed("python", "-c", "import airflow_incremental as p; print(p.__path__[0])").strip())
    assert location.is_relative_to(venv)
    assert (location / "py.typed").exists()

    installed("airflow", "db", "migrate")
    providers = json.loads(installed("airflow", "providers", "list", "--output", "json").splitlines()[-1])
    assert "airflow-incremental" in [provider["package_name"] for provider in providers]

    orders = "select * from analytics.orders_merge order by order_id"
    installed("airflow", "dags", "test", "tutorial_2_merge")
    assert db.rows(orders) == [(1, "Alice"), (2, "Bob")]
    installed("airflow", "dags", "test", "tutorial_2_merge")
    assert db.rows(orders) == [(1, "Alice"), (2, "Charlie"), (3, "Diana")]
