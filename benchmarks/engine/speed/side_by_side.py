"""Run a case through both tools in turn, check that the tables are equal, and print the medians."""

import tempfile
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median

from airflow_incremental import IncrementalHook
from benchmarks.engine.speed import models
from benchmarks.engine.speed.cases import HEADLINE, Case, Step
from benchmarks.engine.speed.warehouse import Cost, Source, Warehouse
from benchmarks.peers.dbt_runner import ModelRun, Project

HEADER = """\
| Case | Ours, s | dbt's model, s | Ratio | dbt's command, s | Ratio \
| WAL, MB: ours, dbt | dbt's faster way | Plain SQL, s | Schema diff, s |
|---|---|---|---|---|---|---|---|---|---|"""
TRIGGER = """create trigger quiet before update on analytics.ours
    for each row execute function suppress_redundant_updates_trigger()"""
PLAIN_BUILD = """
    create table analytics.{table} as select * from raw.src;
    create index on analytics.{table} (id); create index on analytics.{table} (updated_at)"""
# The least that can do the job: one statement on an open connection, with no check, count or record.
PLAIN_MERGE = """
    set local enable_hashjoin = off; set local enable_mergejoin = off; set local enable_seqscan = off;
    set local jit = off;
    merge into analytics.merged t
    using (select * from raw.src
           where updated_at > (select max(updated_at) - interval '{behind}' from analytics.merged)) s
    on t.id = s.id
    when matched and t.updated_at <> s.updated_at then update set amount = s.amount, updated_at = s.updated_at
    when not matched then insert values (s.id, s.customer_id, s.status, s.amount, s.updated_at)"""


def compare(warehouse: Warehouse, case: Case, rounds: int) -> None:
    source, hook = Source(warehouse, case), IncrementalHook("warehouse")
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), warehouse.url, "analytics", {"raw": ["src"]})
        names = write_models(project, case, None)
        run_dbt(project, names, full_refresh=False)
        hook.materialize(**models.ours(case))
        if case is HEADLINE:
            warehouse.execute(PLAIN_BUILD.format(table="merged"))
        if case.has_trigger:
            warehouse.execute(TRIGGER)
        with surroundings(warehouse, case):
            for step in case.steps:
                write_models(project, case, step)
                costs: dict[str, list[Cost]] = defaultdict(list)
                for number in range(rounds):
                    source.change(step)
                    costs["diff"].append(warehouse.measure(partial(hook.diff_schema, **models.ours(case, step))))
                    turns = {name: partial(run_dbt, project, [name], step.full_refresh) for name in names}
                    turns["ours"] = partial(hook.materialize, **models.ours(case, step))
                    if step.full_refresh:
                        turns["rebuilt"] = partial(warehouse.execute, PLAIN_BUILD.format(table="rebuilt"))
                    elif case is HEADLINE:
                        behind = step.options.get("lookback", "0 days")
                        turns["merged"] = partial(warehouse.execute, PLAIN_MERGE.format(behind=behind))
                    for name in sorted(turns, reverse=number % 2 == 1):
                        if step.is_first_load:
                            warehouse.execute(f"drop table if exists analytics.{name}")
                        elif name != "rebuilt":
                            warehouse.execute(f"vacuum analyze analytics.{name}")
                        costs[name].append(warehouse.measure(turns[name]))
                    warehouse.execute("drop table if exists analytics.rebuilt")
                check_equal(warehouse, ["raw.src", "analytics.ours", *(f"analytics.{name}" for name in names)])
                _print(f"{case.name}: {step.name}", costs, names)


def surroundings(warehouse: Warehouse, case: Case) -> AbstractContextManager[None]:
    return warehouse.busy() if case.is_busy else nullcontext()


def write_models(project: Project, case: Case, step: Step | None) -> list[str]:
    written = models.for_dbt(case, step)
    for name, sql in written.items():
        project.write_model(name, sql)
    return list(written)


def run_dbt(project: Project, names: list[str], full_refresh: bool) -> float:
    return sum(seconds_of(project.run(names, full_refresh=full_refresh)).values())


def seconds_of(runs: dict[str, ModelRun]) -> dict[str, float]:
    if errors := [run.error for run in runs.values() if run.error]:
        raise SystemExit(f"dbt failed: {errors[0]}")
    return {name: run.seconds for name, run in runs.items()}


def check_equal(warehouse: Warehouse, tables: list[str]) -> None:
    digests = {table: warehouse.digest(table) for table in tables}
    if len(set(digests.values())) > 1:
        raise SystemExit(f"The tables differ: {digests}")


def _print(title: str, costs: dict[str, list[Cost]], dbt_names: list[str]) -> None:
    seconds = {name: median(cost.seconds for cost in each) for name, each in costs.items()}
    wal = {name: median(cost.wal_bytes for cost in each) / 1e6 for name, each in costs.items()}
    model, best = min((median(cost.result for cost in costs[name]), name) for name in dbt_names)
    ours, command = seconds["ours"], min(seconds[name] for name in dbt_names)
    plain = next((f"{seconds[name]:.3f}" for name in ("rebuilt", "merged") if name in seconds), "")
    print(
        f"| {title} | {ours:.3f} | {model:.2f} | {model / ours:.1f} | {command:.1f} | {command / ours:.1f} "
        f"| {wal['ours']:.1f}, {wal[best]:.1f} | {best.removeprefix('dbt_').replace('_', '+')} "
        f"| {plain} | {seconds['diff']:.3f} |",
        flush=True,
    )
