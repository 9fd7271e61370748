"""What a small run must not depend on: the size of the target, of the history and of the catalog."""

import tracemalloc
from functools import partial
from statistics import median

from airflow_incremental import IncrementalHook
from benchmarks.engine.speed import models
from benchmarks.engine.speed.cases import Case, Step
from benchmarks.engine.speed.warehouse import Source, Warehouse

STEP = Step("1k changed", 1000)
ROUNDS = 7
LONG_HISTORY = """
    insert into analytics._incremental_runs
        (format_version, attempt, target, status, materialized, applied_once, hook_objects)
    select 1, gen_random_uuid(), (array['ours', 'other'])[1 + n % 2], 'failed', 'incremental', false, '{}'
    from generate_series(1, 1000000) n"""


def measure(warehouse: Warehouse) -> None:
    print(
        "| Target | Right after the first load, s | Later, s | Python's peak in the first load, kB |\n|---|---|---|---|"
    )
    hook = IncrementalHook("warehouse")
    for rows in (30_000_000, 3_000_000, 300_000):
        case = Case("growth", rows, [STEP])
        source, load = Source(warehouse, case), partial(hook.materialize, **models.ours(case))

        def small_runs(source: Source = source, load: partial = load) -> list[float]:
            return [source.change(STEP) or warehouse.measure(load).seconds for _ in range(ROUNDS)]

        tracemalloc.start()
        load()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        first, *later = small_runs()
        print(f"| {rows:,} rows | {first:.3f} | {median(later):.3f} | {peak / 1000:.0f} |", flush=True)
    warehouse.execute(LONG_HISTORY)
    print(f"| and 1,000,000 runs in the history | | {median(small_runs()):.3f} | |", flush=True)
    for number in range(10_000):
        warehouse.execute(f"create table if not exists other_{number} (id int primary key, name text)")
    print(f"| and 10,000 other tables | | {median(small_runs()):.3f} | |", flush=True)
