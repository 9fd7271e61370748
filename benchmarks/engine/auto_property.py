"""The property test of `auto` at length, in several processes. It carries on after a failure, and fails at the end."""

import itertools
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import closing

from harness.postgres import throwaway_postgres

# Airflow reads its settings when it is first imported, and must not find the user's own.
_airflow_home = tempfile.TemporaryDirectory(prefix="airflow-home-")
for _name in [name for name in os.environ if name.startswith("AIRFLOW")]:
    del os.environ[_name]
os.environ.update(AIRFLOW_HOME=_airflow_home.name, AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")

from airflow_incremental import IncrementalHook  # noqa: E402
from tests.properties.auto import history  # noqa: E402
from tests.support.database import Database, Server  # noqa: E402

STEPS_PER_SEED = 20
# Dropped tables leave dead rows in the catalog, which a new database is rid of.
SEEDS_PER_DATABASE = 10
SETTINGS = {"synchronous_commit": "off", "full_page_writes": "off", "wal_level": "minimal", "max_wal_senders": "0"}

Outcome = tuple[Counter[str], dict[int, str]]


def main(steps: int, first_seed: int, seeds: list[int], processes: int, minutes: float) -> int:
    if steps < 1 or processes < 0 or minutes < 0:
        sys.exit("--steps must be at least 1, and --processes and --minutes at least 0.")
    processes = processes or os.cpu_count() or 1
    began = time.monotonic()
    deadline = began + minutes * 60 if minutes else float("inf")
    tally: Counter[str] = Counter()
    failed: list[int] = []
    with throwaway_postgres(SETTINGS) as server:
        with closing(Database(server.url)) as db:
            print(f"Postgres {db.value('show server_version')}, {processes} processes", flush=True)
        waiting = iter(seeds) if seeds else itertools.count(first_seed)
        for counts, failures in outcomes(server.url, waiting, steps, processes, deadline):
            earlier = tally["steps"]
            tally += counts
            failed += failures
            for report in failures.values():
                print(f"\n{report}\n", flush=True)
            if tally["steps"] // 2000 > earlier // 2000:
                print(
                    f"  {tally['steps']:,} steps, {len(failed)} failures, {time.monotonic() - began:.0f} s", flush=True
                )
    print(f"\n{tally.pop('steps', 0):,} steps from {tally.pop('seeds', 0):,} seeds in {time.monotonic() - began:.0f} s")
    for name, count in sorted(tally.items()):
        print(f"{count:>10,}  {name}")
    if time.monotonic() > deadline:
        print("The time limit was reached.")
    print(f"FAILED with seeds {' '.join(map(str, sorted(failed)))}" if failed else "Passed")
    return 1 if failed else 0


def outcomes(url: str, seeds: Iterator[int], steps: int, processes: int, deadline: float) -> Iterator[Outcome]:
    """Hand out seeds until the steps are taken. A history that ends early is made up for by a later one."""
    running: dict[Future[Outcome], int] = {}
    # Ctrl-C is for the parent, whose server then stops under the workers.
    pool = ProcessPoolExecutor(
        processes, multiprocessing.get_context("fork"), signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )
    try:
        while True:
            while len(running) < processes and time.monotonic() < deadline:
                needed = -((sum(running.values()) - steps) // STEPS_PER_SEED)
                if not (batch := list(itertools.islice(seeds, max(0, min(needed, SEEDS_PER_DATABASE))))):
                    break
                running[pool.submit(play, url, batch, deadline)] = len(batch) * STEPS_PER_SEED
            if not running:
                return
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                del running[done]
                # Seeds that all fail before their first step must not be handed out for ever.
                steps -= done.result()[0]["steps"] or SEEDS_PER_DATABASE * STEPS_PER_SEED
                yield done.result()
    finally:
        pool.shutdown(wait=not running, cancel_futures=True)


def play(url: str, seeds: list[int], deadline: float) -> Outcome:
    tally: Counter[str] = Counter()
    failures = {}
    with Server(url).database() as db:
        os.environ["AIRFLOW_CONN_WAREHOUSE"] = history.prepare(db)
        hook = IncrementalHook("warehouse")
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds):
            tally["seeds"] += 1
            try:
                history.play(db, hook, seed, STEPS_PER_SEED, tally)
            except history.Failure as failure:
                failures[seed] = str(failure)
    return tally, failures


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
