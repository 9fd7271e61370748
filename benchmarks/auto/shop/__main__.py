"""
Times six `auto` marts on a generated shop. `tables.py` has the data and its changes, and `marts.py` the queries.

Our time is the whole `materialize` call, connecting included, in a process that has made its imports. It is the median
of the rounds, each after changes of its own, which all the marts then take up in turn. The parts:

    few      200 scattered inserts, updates and deletes over all six tables. After the last round each mart is built by
             CREATE TABLE AS, by REFRESH MATERIALIZED VIEW and by dbt's `table` model. None of them builds an index or
             drops an old table, the first two have their connection already, and dbt's time is the model's own.
    idle     Nothing has changed, in turn with a merge that has nothing new.
    first    A first load, which installs the captures.
    tenth    A tenth of the rows of each table are updated.
    all      All of them are.
    opaque   The 200 changes, under queries that must be `full` because they call a PL/pgSQL function.

The last four stand beside our own `table` model. They have a copy of the shop to themselves, since large updates leave
tables bloated, which would slow the rebuilds of `few`. In the end each table is compared with its query's rows.
"""

import json
import sys
from functools import partial

from benchmarks.auto import rebuilds as small
from benchmarks.auto.models import Model, chosen, exit_on_faults
from benchmarks.auto.server import Database, loaded, say, serving
from benchmarks.auto.shop import idle, large
from benchmarks.auto.shop.marts import MARTS
from benchmarks.auto.shop.tables import LEAST_LINES, Shop

SMALL = ["few", "idle"]
LARGE = {"first": "First load", "tenth": "10% changed", "all": "100% changed", "opaque": "Must be full"}


def main(
    *,
    parts: list[str],
    lines: int,
    only: list[str],
    repeats: int,
    rebuilds: int,
    beside: list[str],
    bare: bool,
    check: bool,
    timings: bool,
    timeout: int,
    fresh: bool,
    server: str | None,
) -> None:
    parts, queries, shop = parts or [*SMALL, *LARGE], chosen(MARTS, only), Shop(lines)
    if unknown := set(parts) - {*SMALL, *LARGE}:
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join([*SMALL, *LARGE])}.")
    if lines < LEAST_LINES:
        sys.exit(f"The shop needs at least {LEAST_LINES} lines.")
    measured: list[Model] = []

    def open_shop(url: str, name: str) -> Database:
        database = loaded(url, name, shop.load)
        database.limit_runs(timeout)
        if fresh:
            database.forget_models()
        return database

    def marts(database: Database) -> list[Model]:
        models = [Model(database, name, sql, timings) for name, sql in queries.items()]
        measured.extend(models)
        return models

    with serving(server) as url:
        if set(parts) & set(SMALL):
            database = open_shop(url, f"shop_{lines}")
        if "few" in parts:
            change = partial(shop.change_a_few, database)
            found = small.compare(
                marts(database), change, repeats=repeats, beside=beside, rebuilds=rebuilds, check=check
            )
            for peer in beside if found else []:
                say(small.ratios_in_words(found, peer))
        if "idle" in parts:
            idle.compare(url, marts(database))
        if set(parts) & set(LARGE):
            database = open_shop(url, f"shop_{lines}_large")
        for part in (part for part in LARGE if part in parts):
            models = marts(database)
            for model in [] if part == "first" else models:
                if part == "opaque":
                    large.make_opaque(model)
                model.catch_up()
            prepare = {
                "first": database.forget_models,
                "tenth": partial(shop.change_many, database, 10, list(queries.values())),
                "all": partial(shop.change_many, database, 100, list(queries.values())),
                "opaque": partial(shop.change_a_few, database),
            }[part]
            large.compare(LARGE[part], models, prepare, repeats=rebuilds, bare=bare, check=check)
            database.vacuum()
    exit_on_faults(measured)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
