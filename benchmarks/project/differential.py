"""Builds a dbt project with dbt and with the provider, twice each, and compares the tables and the tests' verdicts.

The project's seeds are its data, and each tool loads them. The first round sees two thirds of each seed's rows, and the
second all of them, so that incremental models have something to do. A file of SQL can fill the sources beforehand.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml
from harness.airflow_server import variables_without_airflow
from harness.postgres import throwaway_postgres

from benchmarks.engine.differential.play import Database
from benchmarks.peers import dbt_runner
from benchmarks.project import relations
from benchmarks.project.relations import Relations

SEEDS = ["resource_type:seed"]
MODELS = ["resource_type:model", "resource_type:snapshot"]
TESTS = ["resource_type:test", "resource_type:unit_test"]

Verdicts = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Outcome:
    """:param stages: the tables and views after the seeds and after each round."""

    stages: dict[str, Relations]
    verdicts: Verdicts


class Dbt:
    def __init__(self, options: SimpleNamespace, scratch: Path, url: str) -> None:
        self._options = options
        self._scratch = scratch
        dbt_runner.Project(scratch, url, options.schema, {})
        output = json.loads((scratch / "profiles.yml").read_text())["benchmark"]["outputs"]["local"]
        profile = {"target": options.target, "outputs": {options.target: output}}
        name = yaml.safe_load(Path(options.folder, "dbt_project.yml").read_text())["profile"]
        (scratch / "profiles.yml").write_text(json.dumps({name: profile}))

    def build(self, excluded: list[str]) -> None:
        self._call("build", [*excluded, *TESTS], may_fail=self._options.keep_going)

    def test(self) -> Verdicts:
        # The id of a test is test.package.name.hash, and that of a unit test unit_test.package.model.name.
        found = [(each["unique_id"].split("."), each["status"]) for each in self._call("test", [], may_fail=True)]
        return Counter((parts[2 if parts[0] == "test" else 3], status) for parts, status in found)

    def _call(self, command: str, excluded: list[str], *, may_fail: bool) -> list[dict[str, Any]]:
        options, results = self._options, self._scratch / "target" / "run_results.json"
        results.unlink(missing_ok=True)
        line = [dbt_runner.ENVIRONMENT / "bin" / "dbt", command, "--project-dir", options.folder]
        line += ["--profiles-dir", self._scratch, "--target-path", results.parent, "--log-path", self._scratch]
        line += ["--no-send-anonymous-usage-stats", "--no-version-check", "--no-use-colors"]
        line += _choices(options, excluded)
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("DBT_", "PYTHONPATH"))}
        finished = subprocess.run(line, env={**variables, "DO_NOT_TRACK": "1"}, capture_output=True, text=True)
        if finished.returncode and not (may_fail and results.exists()):
            sys.exit(f"dbt {command} failed:\n{finished.stdout[-4000:]}{finished.stderr}")
        found = json.loads(results.read_text())["results"] if results.exists() else []
        return [each for each in found if not each["unique_id"].startswith("operation.")]


class Ours:
    def __init__(self, options: SimpleNamespace, scratch: Path, url: str) -> None:
        self._options = options
        self._variables = {**variables_without_airflow(), "AIRFLOW_HOME": str(scratch), "AIRFLOW_CONN_LOCAL": url}

    def build(self, excluded: list[str]) -> None:
        finished = self._call(*_choices(self._options, [*excluded, *TESTS]))
        if finished.returncode and "the selection leaves nothing to run" not in finished.stderr:
            print(f"airflow incremental run failed:\n{finished.stderr[-6000:]}", file=sys.stderr)
            if not self._options.keep_going:
                sys.exit(1)

    def test(self) -> Verdicts:
        # One kind at a time, since a selector that matches nothing is an error.
        return Counter((name, status.lower()) for kind in TESTS for status, name in self._judge(kind, []))

    def _judge(self, kind: str, judged: list[str]) -> list[tuple[str, str]]:
        """A failed test holds back those downstream, which `dbt test` runs all the same. They get another run."""
        log = self._call("--select", kind, *_choices(self._options, judged)).stderr
        found = re.findall(r"^(?:Warning: )?(PASS|WARN|FAIL|ERROR) ([^\s:]+)", log, re.MULTILINE)
        names = [name for _, name in found if name not in judged]
        return found + (self._judge(kind, judged + names) if names and ": skipped" in log else [])

    def _call(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        options = self._options
        line = [sys.executable, "-m", "airflow", "incremental", "run", "--project-dir", options.folder]
        line += ["--conn-id", "local", "--schema", options.schema, "--target", options.target]
        line += ["--tests", *arguments, *["--auto"] * options.auto]
        return subprocess.run(line, env=self._variables, capture_output=True, text=True)


def main(options: SimpleNamespace) -> int:
    dbt_runner.install()
    theirs, ours = play(Dbt, options), play(Ours, options)
    surprises = [
        f"{stage}: {line}"
        for stage, tables in theirs.stages.items()
        for line in relations.differences(tables, ours.stages[stage])
    ]
    surprises += [f"only dbt has the test {name} as {status}" for name, status in theirs.verdicts - ours.verdicts]
    surprises += [f"only we have the test {name} as {status}" for name, status in ours.verdicts - theirs.verdicts]
    seeded, first, second = theirs.stages.values()
    rows = [sum(table.rows.total() for table in tables.values()) for tables in (first, second)]
    statuses = Counter(status for _, status in theirs.verdicts.elements())
    print(dbt_runner.versions(), *surprises, sep="\n")
    print(f"{len(seeded)} seeds and sources, {len(second) - len(seeded)} built, {rows[0]} then {rows[1]} rows")
    print(f"{statuses.total()} tests {dict(statuses)}, {len(surprises)} differences")
    return 1 if surprises else 0


def play(kind: type[Dbt | Ours], options: SimpleNamespace) -> Outcome:
    """Each tool has a server of its own, since a project may create roles, and may store the database's name."""
    with throwaway_postgres() as server, tempfile.TemporaryDirectory(prefix="incremental-project-") as scratch:
        url = server.database_url(options.database)
        _execute(server.url, f'create database "{options.database}"')
        if options.sources:
            psql = [server.binaries / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", options.sources, url]
            subprocess.run(psql, check=True, stdout=subprocess.DEVNULL)
        sources = relations.read(url, ["*"])
        tool = kind(options, Path(scratch), url)
        tool.build(excluded=MODELS)
        stages = {"seeds": relations.read(url, options.ignore)}
        held_back = [] if options.whole_seeds else sorted(stages["seeds"].keys() - sources.keys())
        _execute(url, "create schema held_back", *(_hold_back(seed, n) for n, seed in enumerate(held_back)))
        tool.build(excluded=SEEDS)
        stages["round 1"] = relations.read(url, options.ignore)
        _execute(url, *(_insert(seed, n, "not is_early") for n, seed in enumerate(held_back)))
        tool.build(excluded=SEEDS)
        verdicts = tool.test()
        # After the tests, which may store their failures.
        stages["round 2"] = relations.read(url, options.ignore)
    return Outcome(stages, verdicts)


def _choices(options: SimpleNamespace, excluded: list[str]) -> list[str]:
    """The arguments that both tools spell alike."""
    excluded = [*excluded, *options.exclude]
    return ["--vars", options.vars, *(["--exclude", *excluded] if excluded else [])]


def _hold_back(seed: str, number: int) -> str:
    # By the rows' text, since COPY and INSERT may leave one file's rows in different orders.
    return f"""
        create table held_back.t{number} as
        select content, ntile(3) over (order by content) < 3 as is_early
        from (select row(seed.*)::text as content from {seed} seed) whole;
        truncate {seed};
        {_insert(seed, number, "is_early")}"""


def _insert(seed: str, number: int, condition: str) -> str:
    return f"insert into {seed} select (content::{seed}).* from held_back.t{number} where {condition} order by content"


def _execute(url: str, *statements: str) -> None:
    with closing(Database(url)) as database:
        for statement in statements:
            database.rows(statement)


if __name__ == "__main__":
    sys.exit(main(SimpleNamespace(**json.loads(sys.argv[1]))))
