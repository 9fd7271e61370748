"""Runs that have much to do, beside our own `table` model: once with the indexes of auto's target, and once bare."""

from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any

from benchmarks.auto.models import Model, header, row

OPAQUE = """create or replace function raw.is_trading() returns boolean language plpgsql stable parallel safe
    as 'begin return exists (select from raw.products); end'"""
INDEXES = """
    select coalesce(json_agg(json_build_object(
        'columns', array(select pg_get_indexdef(indexrelid, n, false) from generate_series(1, indnkeyatts) n),
        'unique', indisunique, 'type', amname)), '[]')
    from pg_index join pg_class c on c.oid = indexrelid join pg_am a on a.oid = relam
    where indrelid = '{target}'::regclass"""
INDEX_NAMES = (
    "select string_agg(indexrelid::regclass::text, ', ') from pg_index where indrelid = to_regclass('{target}')"
)


def make_opaque(model: Model) -> None:
    """Have the query call, once, a function that may read any table."""
    model.database.execute(OPAQUE)
    model.sql = f"select * from ({model.sql}) mart where (select raw.is_trading())"


def compare(
    title: str, models: list[Model], prepare: Callable[[], object], *, repeats: int, bare: bool, check: bool
) -> None:
    """:param prepare: gives the models their work, before each round."""
    # The first run in a process pays for imports.
    replace(models[0], name="warm_up", sql="select 1 as n").materialize()
    kinds = ["indexed", *["bare"] * bare]
    seconds: dict[tuple[str, str], list[float]] = {(model.name, kind): [] for model in models for kind in kinds}
    titles = ["Table model with the same indexes, s", "Ours over it", *["Without them, s", "Ours over it"] * bare]
    header(title, "Table", "Ours, s", *titles, "Method")
    for number in range(1, repeats + 1):
        prepare()
        for model in models:
            model.time()
            for kind in [] if model.fault else kinds:
                seconds[model.name, kind].append(_rebuild(model, kind))
            if number < repeats:
                continue
            if check:
                model.check(f"{model.target}_indexed")
            if model.fault:
                row(model.name, model.fault)
                continue
            medians = [median(seconds[model.name, kind]) for kind in kinds]
            theirs = (cell for each in medians for cell in (f"{each:.2f}", f"{model.seconds / each:.2f}"))
            row(model.name, "right" if check else "not checked", f"{model.seconds:.2f}", *theirs, model.method)


def _rebuild(model: Model, kind: str) -> float:
    database = model.database
    options: dict[str, Any] = {"sql": model.sql, "target": f"{model.target}_{kind}", "materialized": "table"}
    if kind == "indexed":
        # A rebuild would keep those of an earlier part, which auto's target may no longer have.
        if earlier := database.execute(INDEX_NAMES.format(target=options["target"])):
            database.execute(f"drop index {earlier}")
        options["indexes"] = database.execute(INDEXES.format(target=model.target))
    return database.measure(lambda: database.hook.materialize(**options)).seconds
