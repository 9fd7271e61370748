"""
Times TPC-H's 22 queries as `auto` models. These are not TPC-H results, as the standard's rules are not followed.

The data comes from tpchgen-cli, and the queries from DuckDB's extension, less their outermost ORDER BY and LIMIT. The
tables have their primary keys, and an index for each foreign key. A round changes 1,000 rows, drawn anew each time:

    350   70 new orders with 4 lines each, which is the average, copied from others
    350   70 orders deleted with their 4 lines
    100   lines: 60 in quantity and price, 40 in their dates
     50   orders: 25 in date, 25 in priority
     50   customers: 40 in balance, 10 in nation
     50   rows of partsupp, in stock and cost
     40   parts, in size
     10   suppliers: 9 in balance, 1 in nation

Our time is the whole `materialize` call, connecting included, as the median of the rounds. After the last one each
query is rebuilt, and the model is right if its table has the same count and sum of row hashes. It counts as `partial`
only if every round was.
"""

import json
import sys
from functools import partial

from benchmarks.auto.models import Model, chosen, exit_on_faults
from benchmarks.auto.rebuilds import compare, ratios_in_words
from benchmarks.auto.server import loaded, say, serving
from benchmarks.auto.tpch.data import Tpch, change


def main(
    *,
    scale: float,
    only: list[str],
    repeats: int,
    rebuilds: int,
    beside: list[str],
    check: bool,
    timings: bool,
    timeout: int,
    fresh: bool,
    server: str | None,
) -> None:
    if scale < 0.01:
        sys.exit("The changes need a scale of at least 0.01.")
    tpch = Tpch(scale)
    queries = chosen(tpch.queries, only)
    with serving(server) as url:
        database = loaded(url, f"tpch_{scale:g}".replace(".", "_"), tpch.load)
        database.execute("set search_path = raw")
        database.limit_runs(timeout)
        if fresh:
            database.forget_models()
        models = [Model(database, name, sql, timings) for name, sql in queries.items()]
        found = compare(
            models, partial(change, database), repeats=repeats, beside=beside, rebuilds=rebuilds, check=check
        )

    partials = sum(set(each.model.methods) == {"partial"} for each in found)
    say(
        f"Of {len(models)} queries, {len(found)} {'are right' if check else 'ran'} and {partials} of those are partial."
    )
    for peer in beside:
        if slow := [each for each in found if each.rebuilds[peer] > 1]:
            tenfold = sum(each.ratio(peer) >= 10 for each in slow)
            say(f"Where the rebuild takes over a second: {ratios_in_words(slow, peer)}; {tenfold} reach 10x.")
    exit_on_faults(models)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
