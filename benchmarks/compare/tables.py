"""One table with no, few and many differences: verify beside reladiff, and `auto` beside a full copy."""

from collections.abc import Collection
from typing import Any

from benchmarks.compare.bench import Bench, expect, show

THREADS = 2
# With one difference in 10,000 rows, smaller segments cost more in queries than they save in rows.
SEGMENT_ROWS = 1500


def reladiff_settings(rows: int, differences: int) -> dict[str, Any]:
    """The fastest of those that were tried. Each presumes that one knows how many differences there are."""
    if not differences:
        factor, threshold = THREADS, 16_384
    elif rows // differences > SEGMENT_ROWS:
        # One pass: a segment that differs is fetched, not hashed again in parts.
        factor = max(2, rows // SEGMENT_ROWS)
        threshold = max(factor + 1, 2 * SEGMENT_ROWS)
    else:
        # Every segment would differ, so it hashes none and fetches both tables.
        factor, threshold = THREADS, 100 * rows
    return {"threads": THREADS, "bisection_factor": factor, "bisection_threshold": threshold}


def measure(bench: Bench, table: str, rows: int, few: int, rounds: int, jobs: Collection[str]) -> None:
    """:param jobs: `auto` brings its full copy and `bytes` a run of each through the relay."""
    bench.source.create(table, rows)
    bench.run("auto", table=table)
    bench.warehouse.execute(f"vacuum analyze provider.{table}")
    copies, traffic = [], {}
    if "auto" in jobs:
        if "bytes" in jobs:
            traffic["full copy"] = bench.traffic("copy", table=table)[1]
        copies = [bench.run("copy", table=table) for _ in range(rounds)]
        bench.check_copy(table, f"provider.{table}_copy")
        bench.warehouse.execute(f"drop table provider.{table}_copy")
    for differences in (0, few, rows // 10):
        case, planted = f"{differences:,} of {rows:,} rows", bench.plant(table, rows, differences)
        if "verify" in jobs:
            costs = {"verify": [expect("verify", bench.run("verify", table=table), planted) for _ in range(rounds)]}
            if "reladiff" in jobs:
                cost = bench.run("reladiff", table=table, **reladiff_settings(rows, differences))
                costs["reladiff"] = [expect("reladiff", cost, planted)]
            show(f"Verify, {case}", costs)
        # Even where it is not measured, it puts the table right for the next case.
        runs = [expect("auto", bench.run("auto", table=table), planted)]
        if "auto" in jobs:
            for _ in range(rounds - 1):
                bench.plant(table, rows, differences)
                runs.append(expect("auto", bench.run("auto", table=table), planted))
            if "bytes" in jobs:
                bench.plant(table, rows, differences)
                cost, traffic["auto"] = bench.traffic("auto", table=table)
                expect("auto", cost, planted)
            bench.check_copy(table, f"provider.{table}")
            show(f"Update, {case}", {"auto": runs, "full copy": copies}, traffic)
