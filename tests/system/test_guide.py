"""The guide's files and commands, run in order as printed, against what it says they print."""

import os
import re
import subprocess
import sys

import pytest
from harness.airflow_server import variables_without_airflow
from harness.paths import ROOT
from harness.postgres import throwaway_postgres

from tests.support.database import Database

STEP = re.compile(r"(.*?)```(\w+)\n(.*?)```", re.DOTALL)
FILE = re.compile(r"(Save this as|Add this to the end of)\s+`~/(.*?)`")
# The tests' own environment stands in for a new one, and `dags test` for a scheduler.
LEFT_OUT = ("python -m venv", "~/shop/venv/bin/pip", "source ", "airflow standalone", "airflow dags unpause")


class Reader:
    def __init__(self, home, postgres):
        self.home = home
        self.server = postgres.url.rpartition("/")[0]
        self.printed = ""
        path = f"{postgres.binaries}{os.pathsep}{os.environ['PATH']}"
        self.variables = variables_without_airflow() | {"HOME": str(home), "PATH": path}

    def follow(self, text):
        for prose, language, code in STEP.findall(text):
            if file := FILE.search(prose):
                with (self.home / file[2]).open("w" if file[1] == "Save this as" else "a") as saved:
                    saved.write(code.replace("postgresql://postgres:password@localhost:5432", self.server))
            elif language == "bash":
                commands = re.split(r"\n(?! )", code.strip())
                self.printed = "".join(self.run(each) for each in commands if not each.startswith(LEFT_OUT))
            else:
                assert [line for line in code.splitlines() if line not in self.printed] == [], self.printed

    def run(self, command):
        script = f"[ -f ~/shop/env.sh ] && source ~/shop/env.sh\n{command.replace('dags trigger', 'dags test')}"
        finished = subprocess.run(["bash", "-c", script], env=self.variables, capture_output=True, text=True)
        printed = finished.stdout + finished.stderr
        assert finished.returncode == (1 if command.endswith("fails") else 0), f"{command}\n{printed}"
        return printed


@pytest.fixture
def postgres():
    """A server of its own, since the guide's databases have fixed names."""
    with throwaway_postgres() as server:
        yield server


def test_from_nothing_to_production(tmp_path, postgres):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/venv").symlink_to(sys.prefix)
    reader = Reader(tmp_path, postgres)
    steps, cleaning_up = (ROOT / "docs/guide.md").read_text(encoding="utf-8").split("## Clean up")
    reader.follow(steps)

    warehouse = Database(postgres.database_url("shop_warehouse"))
    runs = "select status, mode from analytics._incremental_runs where dag_id = 'shop' order by id"
    rebuilt = ("success", "full_refresh")
    assert warehouse.rows(runs) == [rebuilt, rebuilt, ("success", "incremental"), ("verify", None)]
    assert warehouse.rows("select * from analytics.revenue where country = 'Peru'") == [("Peru", 21, 400)]
    assert "coupon" in warehouse.types("raw.orders")
    warehouse.close()

    reader.follow(cleaning_up)
    assert not (tmp_path / "shop").exists()
