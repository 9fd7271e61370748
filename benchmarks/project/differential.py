"""Builds a dbt project with dbt and with the provider, twice each, and compares the tables and the tests' verdicts.

The project's seeds are its data. The first round sees the first two thirds of each seed's rows, and the second all of
them, so that incremental models have something to do.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml
from harness.airflow_server import variables_without_airflow
from harness.postgres import PostgresServer, throwaway_postgres

from benchmarks.engine.differential.play import Database
from benchmarks.peers import dbt_runner

# Both tools use a database of this name in turn, since some models store it.
DATABASE = "project"
RELATIONS = """
    select oid::regclass::text, relkind from pg_class where relkind in ('r', 'p', 'v', 'm')
        and relname <> '_incremental_runs' and not relispartition
        and relnamespace::regnamespace::text not in ('pg_catalog', 'information_schema', 'held_back')"""
NO_TESTS = ["resource_type:test", "resource_type:unit_test"]

Tables = dict[str, dict[str, Any]]


class Dbt:
    def __init__(self, options: SimpleNamespace, scratch: Path, url: str) -> None:
        self._options = options
        self._scratch = scratch
        dbt_runner.Project(scratch, url, options.schema, {})
        profiles = json.loads((scratch / "profiles.yml").read_text())
        name = yaml.safe_load(Path(options.folder, "dbt_project.yml").read_text())["profile"]
        (scratch / "profiles.yml").write_text(json.dumps({name: profiles["benchmark"]}))

    def seed(self) -> None:
        self._call("seed")

    def build(self) -> None:
        self._call("build", "resource_type:seed", *NO_TESTS)

    def test(self) -> Counter[tuple[str, str]]:
        return Counter((each["unique_id"].split(".")[2], each["status"]) for each in self._call("test", NO_TESTS[1]))

    def _call(self, command: str, *excluded: str) -> list[dict[str, Any]]:
        options, results = self._options, self._scratch / "target" / "run_results.json"
        results.unlink(missing_ok=True)
        line = [
            dbt_runner.ENVIRONMENT / "bin" / "dbt",
            command,
            "--project-dir",
            options.folder,
            "--vars",
            options.vars,
        ]
        line += ["--profiles-dir", self._scratch, "--target-path", results.parent, "--log-path", self._scratch]
        line += ["--no-send-anonymous-usage-stats", "--no-version-check", "--no-use-colors"]
        line += ["--exclude", *excluded, *options.exclude] if excluded else []
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("DBT_", "PYTHONPATH"))}
        finished = subprocess.run(line, env={**variables, "DO_NOT_TRACK": "1"}, capture_output=True, text=True)
        if finished.returncode and (command != "test" or not results.exists()):
            sys.exit(f"dbt {command} failed:\n{finished.stdout[-4000:]}{finished.stderr}")
        found = json.loads(results.read_text())["results"] if results.exists() else []
        return [each for each in found if not each["unique_id"].startswith("operation.")]


class Ours:
    def __init__(self, options: SimpleNamespace, scratch: Path, url: str) -> None:
        self._options = options
        self._variables = {**variables_without_airflow(), "AIRFLOW_HOME": str(scratch), "AIRFLOW_CONN_LOCAL": url}

    def build(self) -> None:
        finished = self._call("--exclude", *NO_TESTS)
        if finished.returncode:
            sys.exit(f"airflow incremental run failed:\n{finished.stderr[-6000:]}")

    def test(self) -> Counter[tuple[str, str]]:
        log = self._call("--tests", "--exclude", NO_TESTS[1], only_tests=True).stderr
        return Counter((name, status.lower()) for status, name in re.findall(r"\b(PASS|WARN|FAIL|ERROR) (\w+)", log))

    def _call(self, *arguments: str, only_tests: bool = False) -> "subprocess.CompletedProcess[str]":
        options = self._options
        line = [sys.executable, "-m", "airflow", "incremental", "run", "--project-dir", options.folder]
        line += ["--conn-id", "local", "--schema", options.schema, "--vars", options.vars, *arguments, *options.exclude]
        line += ["--select", "resource_type:test"] * only_tests
        return subprocess.run(line, env=self._variables, capture_output=True, text=True)


def main(options: SimpleNamespace) -> int:
    dbt_runner.install()
    with throwaway_postgres() as server, tempfile.TemporaryDirectory(prefix="incremental-project-") as scratch:
        url = server.database_url(DATABASE)
        dbt, ours = Dbt(options, Path(scratch, "dbt"), url), Ours(options, Path(scratch, "airflow"), url)
        _execute(server.url, f"create database {DATABASE}")
        dbt.seed()
        seeds = list(_tables(url, []))
        held_back = [] if options.whole_seeds else seeds
        _execute(url, "create schema held_back", *(_hold_back(seed, n) for n, seed in enumerate(held_back)))
        _execute(server.url, f"create database seeded template {DATABASE}")
        theirs, their_tests = _rounds(dbt, server, held_back, options.ignore)
        _execute(server.url, f"drop database {DATABASE} with (force)", f"alter database seeded rename to {DATABASE}")
        mine, my_tests = _rounds(ours, server, held_back, options.ignore)
    print(dbt_runner.versions())
    surprises = [line for n in range(2) for line in _differences(f"round {n + 1}", theirs[n], mine[n])]
    surprises += [f"only dbt has the test {name} as {status}" for name, status in their_tests - my_tests]
    surprises += [f"only we have the test {name} as {status}" for name, status in my_tests - their_tests]
    rows = [sum(table["rows"].total() for table in tables.values()) for tables in theirs]
    print(*surprises, sep="\n")
    print(f"{len(theirs[1]) - len(seeds)} built, {len(seeds)} seeds, {rows[0]} then {rows[1]} rows")
    print(f"{their_tests.total()} tests, {len(surprises)} differences")
    return 1 if surprises else 0


def _rounds(
    tool: Dbt | Ours, server: PostgresServer, held_back: list[str], ignored: list[str]
) -> tuple[list[Tables], Counter[tuple[str, str]]]:
    url = server.database_url(DATABASE)
    tool.build()
    first = _tables(url, ignored)
    _execute(url, *(f"insert into {seed} table held_back.t{n}" for n, seed in enumerate(held_back)))
    tool.build()
    return [first, _tables(url, ignored)], tool.test()


def _hold_back(seed: str, number: int) -> str:
    return f"""
        create table held_back.t{number} (like {seed});
        with chosen as (select ctid from {seed} offset (select count(*) - count(*) / 3 from {seed})),
        later as (delete from {seed} where ctid in (table chosen) returning *)
        insert into held_back.t{number} table later"""


def _tables(url: str, ignored: list[str]) -> Tables:
    found: Tables = {}
    with closing(Database(url)) as database:
        for name, kind in database.rows(RELATIONS):
            columns = database.rows(f"""
                select quote_ident(attname), format_type(atttypid, atttypmod) from pg_attribute
                where attrelid = $${name}$$::regclass and attnum > 0 and not attisdropped order by attnum""")
            compared = [column for column, _ in columns if column not in ignored]
            rows = database.rows(f"select {', '.join(f'{column}::text' for column in compared)} from {name}")
            found[name] = {"kind": kind, "columns": columns, "rows": Counter(rows), "compared": compared}
    return found


def _differences(when: str, theirs: Tables, mine: Tables) -> list[str]:
    found = [
        f"{when}: only {'dbt has' if name in theirs else 'we have'} {name}" for name in theirs.keys() ^ mine.keys()
    ]
    for name in sorted(theirs.keys() & mine.keys()):
        a, b = theirs[name], mine[name]
        if (a["kind"], a["columns"]) != (b["kind"], b["columns"]):
            found.append(f"{when}: {name} is {a['kind']} {a['columns']} in dbt, and {b['kind']} {b['columns']} here")
        elif a["rows"] != b["rows"]:
            only = a["rows"] - b["rows"], b["rows"] - a["rows"]
            values = [[Counter(row[n] for row in rows.elements()) for n in range(len(a["compared"]))] for rows in only]
            differing = [column for column, x, y in zip(a["compared"], *values, strict=True) if x != y]
            found.append(
                f"{when}: {name} has {only[0].total()} rows only in dbt and {only[1].total()} only here: {differing}"
            )
    return found


def _execute(url: str, *statements: str) -> None:
    with closing(Database(url)) as database:
        for statement in statements:
            database.rows(statement)


if __name__ == "__main__":
    sys.exit(main(SimpleNamespace(**json.loads(sys.argv[1]))))
