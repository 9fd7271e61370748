"""The two tools behind one interface. Each has a database of its own, so that all names are the same in both."""

import json
import os
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Protocol
from uuid import uuid4

from benchmarks.engine.differential.case import Case, Difference
from benchmarks.peers import dbt_runner

Errors = dict[str, str | None]


class Tool(Protocol):
    label: str
    url: str

    def first_model(self, case: Case) -> str: ...

    def write_model(self, name: str, sql: str) -> None: ...

    def describe(self, name: str, properties: dict[str, object]) -> None: ...

    def run(self, models: list[str], full_refresh: bool, backfill: tuple[str, str] | None = None) -> Errors: ...


class Dbt:
    label = "dbt"

    def __init__(self, folder: Path, url: str, sources: Iterable[str]) -> None:
        self.url = url
        self._project = dbt_runner.Project(folder, url, "analytics", {"raw": sources}, event_time="at")

    def first_model(self, case: Case) -> str:
        return case.model

    def write_model(self, name: str, sql: str) -> None:
        self._project.write_model(name, sql)

    def describe(self, name: str, properties: dict[str, object]) -> None:
        content = {"models": [{"name": name, **properties}]}
        (self._project.folder / "models" / f"{name}.yml").write_text(json.dumps(content))

    def run(self, models: list[str], full_refresh: bool, backfill: tuple[str, str] | None = None) -> Errors:
        runs = self._project.run(
            models, verb="build", full_refresh=full_refresh, backfill=backfill, target_path=f"target-{uuid4().hex}"
        )
        return {name: run.error for name, run in runs.items()}


class Ours:
    label = "ours"

    def __init__(self, folder: Path, url: str, cases: Iterable[Case]) -> None:
        self.url = url
        self._folder = folder
        self._contracts: dict[str, dict[str, object]] = {}
        self._in_project = [case.name for case in cases if case.in_project]
        folder.mkdir()
        sources = {"raw": self._in_project}
        self._project = dbt_runner.Project(folder / "project", url, "analytics", sources, event_time="at")
        # Airflow reads these when it is first imported.
        os.environ["AIRFLOW_HOME"] = str(folder / "airflow")
        os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
        os.environ["AIRFLOW_CONN_DIFFERENTIAL"] = f"{url}?options=-csearch_path%3Danalytics"

    def first_model(self, case: Case) -> str:
        return (isinstance(case, Difference) and case.our_model) or case.model

    def write_model(self, name: str, sql: str) -> None:
        if name in self._in_project:
            self._project.write_model(name, sql)
        else:
            (self._folder / f"{name}.sql").write_text(sql)

    def describe(self, name: str, properties: dict[str, object]) -> None:
        self._contracts[name] = {"enforced": True, **properties}

    def run(self, models: list[str], full_refresh: bool, backfill: tuple[str, str] | None = None) -> Errors:
        from airflow_incremental import IncrementalError, IncrementalHook

        hook, errors = IncrementalHook(conn_id="differential"), dict.fromkeys(models)
        for name in models:
            if name in self._in_project:
                errors[name] = self._run_in_project(name, full_refresh, backfill)
                continue
            try:
                hook.materialize(
                    sql=self._folder / f"{name}.sql",
                    target=name,
                    full_refresh=full_refresh,
                    backfill=backfill,
                    contract=self._contracts.get(name),
                )
            except IncrementalError as error:
                errors[name] = str(error)
        return errors

    def _run_in_project(self, name: str, full_refresh: bool, backfill: tuple[str, str] | None) -> str | None:
        from airflow.cli.cli_parser import get_parser

        line = ["incremental", "run", "--project-dir", str(self._project.folder), "--select", name]
        line += ["--conn-id", "differential", "--schema", "analytics", *["--full-refresh"] * full_refresh]
        line += ["--backfill-start", backfill[0], "--backfill-end", backfill[1]] if backfill else []
        arguments, printed = get_parser().parse_args(line), StringIO()
        try:
            with redirect_stdout(printed), redirect_stderr(printed):
                arguments.func(arguments)
        except SystemExit as stop:
            return f"{stop.code} {printed.getvalue()}" if stop.code else None
        return None
