"""Play each scene with both tools in turn, check that the tables are equal, and print the medians."""

import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

from airflow_incremental import IncrementalHook
from airflow_incremental.engine.result import Result
from benchmarks.engine.speed.feature_cases import Scene
from benchmarks.engine.speed.models import SQL
from benchmarks.engine.speed.side_by_side import check_equal, seconds_of
from benchmarks.engine.speed.warehouse import Source, Warehouse
from benchmarks.peers.dbt_runner import Project

ROUNDS = 3
HEADER = "| Case | Ours, s | Beside | Its own time, s | Ratio | Our last run by step, s |\n|---|---|---|---|---|---|"


def measure(warehouse: Warehouse, scenes: list[Scene]) -> None:
    print(HEADER)
    for scene in scenes:
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder), warehouse.url, "analytics", {"raw": ["src"]}, event_time="updated_at")
            for name, sql in scene.dbt.items():
                project.write_model(name, sql)
            for name, tests in scene.tests.items():
                project.write_tests(name, tests)
            _Play(warehouse, scene, project).compare()


class _Play:
    def __init__(self, warehouse: Warehouse, scene: Scene, project: Project) -> None:
        self._warehouse, self._scene, self._project = warehouse, scene, project
        self._source = Source(warehouse, scene.source)
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._last: dict[str, Result] = {}

    def compare(self) -> None:
        turns = [self._time_ours, self._time_dbt]
        if not self._scene.step.is_first_load:
            for turn in turns:
                turn()
            self._seconds.clear()
        for number in range(ROUNDS):
            self._prepare(number)
            for turn in turns:
                turn()
            turns.reverse()
        for name, contest in self._scene.contests.items():
            tables = [f"(select {contest.compared} from analytics.{each})" for each in (name, contest.rival)]
            check_equal(self._warehouse, tables)
            self._print(name)

    def _prepare(self, number: int) -> None:
        scene, execute = self._scene, self._warehouse.execute
        self._source.change(scene.step)
        if scene.change:
            execute(scene.change.format(round=number))
        if scene.step.is_first_load:
            execute("drop schema analytics cascade; create schema analytics")
        execute("vacuum analyze")

    def _time_ours(self) -> None:
        run = partial(IncrementalHook("warehouse").materialize, sql=SQL, backfill=self._scene.backfill)
        for name, contest in self._scene.contests.items():
            cost = self._warehouse.measure(partial(run, target=f"analytics.{name}", **contest.options))
            self._seconds[name].append(cost.seconds)
            self._last[name] = cost.result

    def _time_dbt(self) -> None:
        """One command builds all the models, one after another. A model's time includes that of its tests."""
        build = partial(self._project.run, self._scene.dbt, verb="build", backfill=self._scene.backfill)
        nodes = seconds_of(self._warehouse.measure(build).result)
        for name in self._scene.dbt:
            self._seconds[name].append(sum(seconds for node, seconds in nodes.items() if name in node))

    def _print(self, name: str) -> None:
        scene, contest = self._scene, self._scene.contests[name]
        ours, theirs = median(self._seconds[name]), median(self._seconds[contest.rival])
        rival = contest.rival.replace("_", " ") if contest.rival in scene.dbt else f"ours, {contest.rival}"
        steps = ", ".join(f"{step} {took:.2f}" for step, took in self._last[name].timings.items() if took >= 0.005)
        print(
            f"| {scene.name}: {contest.title}; {scene.step.name} | {ours:.3f} | {rival} | {theirs:.2f} "
            f"| {theirs / ours:.1f} | {steps} |",
            flush=True,
        )
