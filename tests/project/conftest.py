"""Running a folder through `airflow incremental --project-dir`."""

import json
import shlex
from types import SimpleNamespace

import pytest

from tests.support.cli import incremental
from tests.support.projects import write


@pytest.fixture
def cli(db, tmp_path, capfd):
    db.execute("create schema raw; create table raw.events as select 1 as id, 'a' as kind, now() as at")

    def call(files=(), line="", command="run"):
        common = ["--project-dir", str(write(tmp_path, dict(files))), "--conn-id", "warehouse", "--schema", "dw"]
        done = incremental(capfd, command, *common, "--output", "json", *shlex.split(line))
        results = {row["target"].partition(".")[2]: row for row in json.loads(done.out or "[]")}
        return SimpleNamespace(results=results, log=f"{done.err}{done.code or ''}", failed=bool(done.code))

    return call


@pytest.fixture
def build(cli):
    def call(files=(), line=""):
        done = cli(files, line)
        assert not done.failed, done.log
        return done.results

    return call
