"""Times the provider beside dbt-postgres, on one server and one source."""

import json
import os
import sys
import tempfile

from harness.postgres import throwaway_postgres

from benchmarks.engine.speed.cases import BREADTH, HEADLINE
from benchmarks.engine.speed.feature_cases import SCENES
from benchmarks.engine.speed.warehouse import Warehouse
from benchmarks.peers import dbt_runner

PARTS = ["headline", "breadth", "features", "tasks", "growth"]
# Postgres's defaults, but tables are vacuumed between runs and not at random during them.
SETTINGS = {"fsync": "on", "autovacuum": "off"}


def main(parts: list[str]) -> None:
    parts = parts or PARTS
    names = [each.name for each in (*BREADTH, *SCENES)]
    if unknown := set(parts) - {*PARTS, *names}:
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {PARTS} and {names}.")
    dbt_runner.install()
    with tempfile.TemporaryDirectory() as home, throwaway_postgres(SETTINGS) as server:
        os.environ.update(AIRFLOW_HOME=home, AIRFLOW_CONN_WAREHOUSE=server.url, AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")
        # Airflow reads its settings when it is first imported.
        from benchmarks.engine.speed import features, growth, side_by_side, tasks

        warehouse = Warehouse(server.url)
        print(f"Postgres {warehouse.execute('show server_version')}, {dbt_runner.versions()}, {os.cpu_count()} cores\n")
        cases = [case for case in BREADTH if "breadth" in parts or case.name in parts]
        if cases or "headline" in parts:
            print(side_by_side.HEADER)
        if "headline" in parts:
            side_by_side.compare(warehouse, HEADLINE, rounds=5)
        for case in cases:
            side_by_side.compare(warehouse, case, rounds=3)
        if scenes := [scene for scene in SCENES if "features" in parts or scene.name in parts]:
            print()
            features.measure(warehouse, scenes)
        if "tasks" in parts:
            print()
            tasks.measure(warehouse, BREADTH)
        if "growth" in parts:
            print()
            growth.measure(warehouse)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
