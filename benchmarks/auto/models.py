"""An `auto` model under measurement: its timed runs, what they report, and whether its table is right."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from benchmarks.auto.server import Database, say
from benchmarks.engine.speed.warehouse import Cost

AUTO = {"incremental_strategy": "auto"}


@dataclass
class Model:
    """
    :param fault: the error of a run, or that the table was wrong. It ends this model's measurement and no other's.
    :param shows_timings: print the steps of each run.
    """

    database: Database
    name: str
    sql: str
    shows_timings: bool = False
    costs: list[Cost] = field(default_factory=list)
    fault: str | None = None

    @property
    def target(self) -> str:
        return f"analytics.{self.name}"

    @property
    def seconds(self) -> float:
        return median(cost.seconds for cost in self.costs)

    @property
    def methods(self) -> Counter[str]:
        return Counter(cost.result.method for cost in self.costs)

    @property
    def method(self) -> str:
        """The method of the timed runs, with counts if they differ, and with the reason for `full`."""
        methods = self.methods
        words = ", ".join(f"{count} {method}" if len(methods) > 1 else str(method) for method, count in methods.items())
        reasons = [cost.result.reason for cost in self.costs if cost.result.method == "full"]
        return f"{words}: {' '.join(reasons[-1].split())}" if reasons else words

    def materialize(self, **options: Any) -> Any:
        return self.database.hook.materialize(sql=self.sql, target=self.target, **AUTO, **options)

    def catch_up(self) -> None:
        """A run that does not count, after which the table exists and has nothing to do."""
        if (cost := self._run("before the rounds")) and cost.result.method != "skipped":
            self.database.execute(f"vacuum analyze {self.target}")

    def time(self) -> None:
        if cost := self._run(f"round {len(self.costs) + 1}", is_quiet=True):
            self.costs.append(cost)

    def check(self, rebuilt: str | None = None) -> None:
        """Compare the count and a sum of row hashes with the query's, or with those of a table just built from it."""
        if not self.fault and self.database.digest(self.target) != self.database.digest(rebuilt or f"({self.sql})"):
            self.fault = "WRONG: the table differs from the query"

    def _run(self, occasion: str, *, is_quiet: bool = False) -> Cost | None:
        if self.fault:
            return None
        try:
            cost = self.database.measure(self.materialize)
        except Exception as error:
            self.fault = f"FAILED: {' '.join(str(error).split())[:400]}"
            say(f"  {self.name}, {occasion}: {self.fault}")
            return None
        result = cost.result
        line = f"  {self.name}, {occasion}: {cost.seconds:.3f} s, {result.method}"
        if self.shows_timings:
            steps = ", ".join(f"{step} {seconds:.3f}" for step, seconds in result.timings.items())
            written = f"+{result.rows_inserted} ~{result.rows_updated} -{result.rows_deleted}"
            say(f"{line}; read {result.rows_read}, wrote {written}; {steps}")
        elif not is_quiet and result.method != "skipped":
            say(line)
        return cost


def chosen(queries: Mapping[str, str], only: list[str]) -> dict[str, str]:
    if unknown := set(only) - set(queries):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(queries)}.")
    return {name: sql for name, sql in queries.items() if name in only or not only}


def row(*cells: object) -> None:
    say(f"| {' | '.join(str(cell).replace('|', '/') for cell in cells)} |")


def header(*titles: str) -> None:
    say()
    row(*titles)
    say("|---" * len(titles) + "|")


def exit_on_faults(models: Iterable[Model]) -> None:
    if faulty := sorted({model.name for model in models if model.fault}):
        sys.exit(f"Failed or wrong: {', '.join(faulty)}")
