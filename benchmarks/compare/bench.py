"""The two servers, the jobs that run between them, and the differences that those have to find."""

import json
import sys
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.compare.relay import relayed
from benchmarks.engine.speed.warehouse import Warehouse
from benchmarks.sources.sources import Source
from benchmarks.sources.tools import Cost, Tools

JOB = Path(__file__).with_name("job.py")
PEERS = ("reladiff", "dlt")
HEADING = """\
| Case | Tool | Median s | Range | Times the first's | MB above idle | MB to and from the source |
|---|---|---|---|---|---|---|"""


class Bench:
    def __init__(self, source: Source, tools: Tools) -> None:
        self.source, self.tools, self.warehouse = source, tools, tools.warehouse
        self._digests: dict[str, str] = {}
        self._turns = count()

    def run(self, job: str, url: str | None = None, **arguments: Any) -> Cost:
        urls = url or self.source.url, self.warehouse.url
        return self.tools.run(job if job in PEERS else "provider", JOB, job, *urls, json.dumps(arguments))

    def traffic(self, job: str, **arguments: Any) -> tuple[Cost, int]:
        """Run a job through a relay, which slows it, and count its bytes to and from the source."""
        with relayed(self.source.url) as (url, counts):
            cost = self.run(job, url, **arguments)
        return cost, sum(counts)

    def plant(self, table: str, rows: int, differences: int) -> list[int]:
        """Spoil rows all over the provider's table. Returns how many are missing, extra and different."""
        if not differences:
            return [0, 0, 0]
        # One row of each stretch, at no fixed place in it. Every tenth goes, and as many come that the source lacks.
        stride, tenth = rows // differences, differences // 10
        chosen = f"""
            select n * {stride} + 1 + abs(hashint8extended(n, {next(self._turns)}) % {stride})
            from generate_series(0, {differences - tenth - 1}) n where (n % 9 = 0 and n < {9 * tenth})"""
        self.warehouse.execute(f"""
            with gone as (delete from provider.{table} where id in ({chosen}) returning *)
            insert into provider.{table}
            select {rows} + row_number() over (), customer_id, amount, note, updated_at from gone;
            update provider.{table} set amount = amount + 1 where id in ({chosen} is false)""")
        self.warehouse.execute(f"vacuum analyze provider.{table}")
        return [tenth, tenth, differences - 2 * tenth]

    def check_copy(self, table: str, copy: str) -> None:
        # dlt may choose a wider type.
        rows = "(select id, customer_id, amount::numeric(12, 2), note, updated_at from {})"
        if table not in self._digests:
            self._digests[table] = Warehouse(self.source.url).digest(rows.format(table))
        if self.warehouse.digest(rows.format(copy)) != self._digests[table]:
            sys.exit(f"{copy} has other rows than the source's {table}.")


def expect(job: str, cost: Cost, planted: list[int]) -> Cost:
    if cost.found != planted:
        sys.exit(f"{job} counted {cost.found} missing, extra and different rows, and there were {planted}.")
    return cost


def show(case: str, costs: dict[str, list[Cost]], traffic: dict[str, int] | None = None) -> None:
    first = median(cost.seconds for cost in next(iter(costs.values())))
    for tool, found in costs.items():
        seconds, peak = [cost.seconds for cost in found], max(cost.megabytes or 0 for cost in found)
        times = f"{median(seconds):.2f} | {min(seconds):.2f} to {max(seconds):.2f} | {median(seconds) / first:.2f}"
        sent = f"{traffic[tool] / 1e6:,.3f}" if traffic else ""
        print(f"| {case} | {tool} | {times} | {peak:.0f} | {sent} |", flush=True)
