"""Times verify beside reladiff, `auto` beside a full copy and a schema's copy beside dlt, and measures memory."""

import json
import os
import sys
import tempfile
from pathlib import Path

from harness.postgres import throwaway_postgres

from benchmarks.compare import schema, tables
from benchmarks.compare.bench import HEADING, PEERS, Bench
from benchmarks.sources import sources
from benchmarks.sources.tools import Tools

JOBS = {"auto": ["auto", "bytes"], "verify": ["verify", "reladiff"]}
PARTS = ["schema", "memory", *JOBS]


def main(parts: list[str], rows: int, few: int, schema_rows: int, rounds: int) -> None:
    parts = parts or PARTS
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {PARTS}.")
    if few > rows // 10 or rows < 100:
        sys.exit("--rows must be at least 100, and ten times --few.")
    with (
        tempfile.TemporaryDirectory() as name,
        throwaway_postgres({"fsync": "on", "autovacuum": "off"}) as target,
        sources.postgres() as source,
    ):
        bench = Bench(source, Tools(target, Path(name), PEERS))
        print(f"Postgres {bench.warehouse.execute('show server_version')}, {os.cpu_count()} cores\n\n{HEADING}")
        if "schema" in parts:
            schema.measure(bench, schema_rows, rounds)
        if "memory" in parts:
            tables.measure(bench, "fewer", rows // 10, max(1, few // 10), 1, ["auto", "verify"])
        if jobs := [job for part in parts for job in JOBS.get(part, ())]:
            tables.measure(bench, "orders", rows, few, rounds, jobs)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
