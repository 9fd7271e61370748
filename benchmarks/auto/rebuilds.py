"""Time `auto` models after small changes, beside the ways to build the same tables anew."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.auto.models import Model, header, row
from benchmarks.auto.server import Database, say
from benchmarks.peers import dbt_runner

REBUILT = "analytics.rebuilt"


def create_table_as(model: Model) -> float:
    model.database.execute(f"drop table if exists {REBUILT}")
    return _time(model.database, f"create table {REBUILT} as {model.sql}")


def refresh(model: Model) -> float:
    model.database.execute(f"""drop materialized view if exists analytics.refreshed;
        create materialized view analytics.refreshed as {model.sql} with no data""")
    seconds = _time(model.database, "refresh materialized view analytics.refreshed")
    model.database.execute("drop materialized view analytics.refreshed")
    return seconds


def dbt(model: Model) -> float:
    """The time that dbt reports for the model, without its start and parsing."""
    # It imports Airflow, which must wait for the server's settings.
    from benchmarks.engine.speed.side_by_side import run_dbt

    with tempfile.TemporaryDirectory() as folder:
        project = dbt_runner.Project(Path(folder), model.database.url, "analytics", {})
        project.write_model("by_dbt", f"{{{{ config(materialized='table') }}}}\n{model.sql}")
        seconds = model.database.measure(lambda: run_dbt(project, ["by_dbt"], full_refresh=False)).result
    model.database.execute("drop table analytics.by_dbt")
    return seconds


PEERS = {
    "create": ("CREATE TABLE AS", create_table_as),
    "refresh": ("REFRESH MATERIALIZED VIEW", refresh),
    "dbt": ("dbt's table model", dbt),
}


@dataclass(frozen=True)
class Comparison:
    """:param rebuilds: seconds by peer."""

    model: Model
    rebuilds: dict[str, float]

    def ratio(self, peer: str) -> float:
        return self.rebuilds[peer] / self.model.seconds


def compare(
    models: list[Model], change: Callable[[], int], *, repeats: int, beside: list[str], rebuilds: int, check: bool
) -> list[Comparison]:
    """Print a line for each model, and return the comparisons of those without a fault."""
    if "dbt" in beside:
        dbt_runner.install()
        say(dbt_runner.versions())
    for model in models:
        model.catch_up()
    for number in range(1, repeats + 1):
        changed = change()
        for model in models:
            model.time()
        times = ", ".join(f"{model.name} {model.costs[-1].seconds:.3f}" for model in models if not model.fault)
        say(f"Round {number}, {changed} rows changed: {times}")

    titles = (title for peer in beside for title in (f"{PEERS[peer][0]}, s", "Ratio"))
    header("Model", "Table", "Ours, s", "Range", *titles, "Method")
    found = []
    for model in models:
        if not model.costs:
            row(model.name, model.fault)
            continue
        each = Comparison(model, {peer: median(PEERS[peer][1](model) for _ in range(rebuilds)) for peer in beside})
        if check:
            model.check(REBUILT if "create" in beside else None)
        model.database.execute(f"drop table if exists {REBUILT}")
        seconds = sorted(cost.seconds for cost in model.costs)
        ours = f"{model.seconds:.3f}", f"{seconds[0]:.3f} to {seconds[-1]:.3f}"
        theirs = (cell for peer in beside for cell in (f"{each.rebuilds[peer]:.2f}", f"{each.ratio(peer):.1f}"))
        row(model.name, model.fault or ("right" if check else "not checked"), *ours, *theirs, model.method)
        found += [] if model.fault else [each]
    say()
    return found


def ratios_in_words(comparisons: list[Comparison], peer: str) -> str:
    ratios = {each.model.name: each.ratio(peer) for each in comparisons}
    lowest = min(ratios, key=ratios.__getitem__)
    mean = geometric_mean(ratios.values())
    return (
        f"{mean:.1f}x {PEERS[peer][0]} as a geometric mean of {len(ratios)}, the least {ratios[lowest]:.1f}x ({lowest})"
    )


def _time(database: Database, sql: str) -> float:
    return database.measure(lambda: database.execute(sql)).seconds
