"""The first copy of a schema, beside dlt."""

from benchmarks.compare.bench import Bench, show
from benchmarks.sources.tools import Cost

TABLES = 50


def measure(bench: Bench, rows: int, rounds: int) -> None:
    # As in an application, a few tables have most of the rows.
    shares = {f"part_{number:02}": 1 / number**2 for number in range(1, TABLES + 1)}
    sizes = {name: max(1, round(rows * share / sum(shares.values()))) for name, share in shares.items()}
    for name, size in sizes.items():
        bench.source.create(name, size)
    costs: dict[str, list[Cost]] = {"replicate": [], "dlt": []}
    for _ in range(rounds):
        for job, tool in (("replicate", "provider"), ("dlt", "dlt")):
            costs[job].append(bench.run(job, tables=list(sizes)))
            for name in sizes:
                bench.check_copy(name, f"{tool}.{name}")
            bench.tools.reset(tool)
    show(f"First copy of {TABLES} tables of {min(sizes.values()):,} to {max(sizes.values()):,} rows", costs)
    bench.source.execute(f"drop table {', '.join(sizes)}")
