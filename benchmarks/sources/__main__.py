"""Times loads from another database beside dlt and `psql | psql`, and measures memory."""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness.postgres import throwaway_postgres

from benchmarks.sources import sources
from benchmarks.sources.sources import Source
from benchmarks.sources.tools import Cost, Tools

PARTS = ["postgres", "mariadb", "memory"]
CHANGED = 1000
MEGABYTE = "repeat(md5(concat(n)), 32768)"


def checked(tools: Tools, tool: str, source: Source, table: str, start: str = "warm") -> Cost:
    cost = tools.load(tool, source.url, table, start)
    if tools.warehouse.execute(sources.digest(f"{tool}.{table}")) != source.digest(table):
        sys.exit(f"{tool} left other rows in {table} than the source has.")
    return cost


def first_load(tools: Tools, names: list[str], source: Source, table: str, times: int) -> dict[str, list[Cost]]:
    costs: dict[str, list[Cost]] = {tool: [] for tool in names}
    for _ in range(times):
        for tool in names:
            tools.reset(tool)
            costs[tool].append(checked(tools, tool, source, table))
    return costs


def changes(tools: Tools, source: Source, start: str, rows: int, rounds: int) -> dict[str, list[Cost]]:
    costs: dict[str, list[Cost]] = {"provider": [], "dlt": []}
    for _ in range(rounds):
        source.change("orders", rows, CHANGED)
        for tool, found in costs.items():
            found.append(checked(tools, tool, source, "orders", start))
    return costs


def show(case: str, costs: dict[str, list[Cost]]) -> None:
    ours = median(cost.seconds for cost in costs["provider"])
    for tool, found in costs.items():
        seconds, peaks = [cost.seconds for cost in found], [c.megabytes for c in found if c.megabytes is not None]
        figures = f"{median(seconds):.3f} | {min(seconds):.3f} to {max(seconds):.3f} | {median(seconds) / ours:.2f}"
        print(f"| {case} | {tool} | {figures} | {f'{max(peaks):.0f}' if peaks else ''} |", flush=True)


def measure(tools: Tools, engine: str, source: Source, parts: list[str], rows: int, rounds: int) -> None:
    if engine.lower() in parts:
        source.create("orders", rows)
        names = ["provider", "dlt", *["psql"] * (engine == "Postgres")]
        show(f"{engine}, first load of {rows:,} rows", first_load(tools, names, source, "orders", rounds))
        if engine == "Postgres":
            tools.index("dlt", "orders")
            tools.warehouse.execute("vacuum analyze")
            show(f"{engine}, {CHANGED:,} changed rows", changes(tools, source, "warm", rows, rounds))
            show("The same, with each tool's imports", changes(tools, source, "cold", rows, rounds))
    if "memory" in parts:
        source.create("many", rows * 10)
        show(f"{engine}, first load of {rows * 10:,} rows", first_load(tools, ["provider"], source, "many", 1))
        source.create("large", rows // 2000, note=MEGABYTE)
        show(f"{engine}, {rows // 2000:,} values of 1 MB", first_load(tools, ["provider"], source, "large", 1))


def main(parts: list[str], rows: int, rounds: int) -> None:
    parts = parts or PARTS
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {PARTS}.")
    with tempfile.TemporaryDirectory() as name, throwaway_postgres({"fsync": "on", "autovacuum": "off"}) as target:
        tools = Tools(target, Path(name))
        print(f"Postgres {tools.warehouse.execute('show server_version')}, {os.cpu_count()} cores\n")
        print("| Case | Tool | Median s | Range | Times the provider's | MB above idle |\n|---|---|---|---|---|---|")
        for title, start in {"Postgres": sources.postgres, "MariaDB": sources.mariadb}.items():
            if {title.lower(), "memory"} & set(parts):
                with start() as running:
                    measure(tools, title, running, parts, rows, rounds)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
