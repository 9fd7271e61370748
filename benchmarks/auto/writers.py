"""
Times what a capture costs the writers of a source, and counts how often they wait for a run.

Two equal tables have five columns and a primary key, and an `auto` model reads every column of one. Each kind of write
goes to both in turn, the order alternating, and the figures are medians of the rounds. The model runs after each, so
that the log never reaches its cap, where it would stop costing anything. Commits do not wait for the disk, which
would hide the cost.

One-row statements are sent over loopback and commit one by one. They are also timed in a PL/pgSQL loop within one
transaction, which leaves out the round trip, the planning and the commit, and so shows the trigger at its dearest.

Then a writer inserts, updates and deletes without pause while the model runs, with a `lock_timeout` of 1 ms, so that
any longer wait for a lock fails its statement and is counted.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import median
from threading import Event
from time import perf_counter

import psycopg2
from psycopg2.errors import LockNotAvailable

from benchmarks.auto.models import Model, exit_on_faults, header, row
from benchmarks.auto.server import Database, loaded, say, serving

TABLES = ["plain", "captured"]
STATEMENTS = 2000
TURN = 50
VALUES = "{n}, {n} % 50000, 'paid', {n} % 9999 / 10.0, now()"
# What the first inserts, the last deletes, so that the tables keep their size.
ONE_ROW = {
    "INSERT": f"insert into raw.{{table}} values ({VALUES})",
    "UPDATE": "update raw.{table} set amount = amount + 1 where id = {n}",
    "DELETE": "delete from raw.{table} where id = {n}",
}
BULK = {
    "INSERT": f"insert into raw.{{table}} select {VALUES.format(n='n')} from generate_series({{first}}, {{last}}) n",
    "UPDATE": "update raw.{table} set amount = amount + 1 where id between {first} and {last}",
    "DELETE": "delete from raw.{table} where id between {first} and {last}",
}


def load(rows: int, database: Database) -> None:
    database.execute_all(
        f"""create table raw.{table} (id bigint, customer_id int, status text, amount numeric(10, 2), at timestamptz);
        {BULK["INSERT"].format(table=table, first=1, last=rows)}; alter table raw.{table} add primary key (id)"""
        for table in TABLES
    )


def one_by_one(verb: str, table: str, ids: range) -> list[str]:
    return [ONE_ROW[verb].format(table=table, n=n) for n in ids]


def in_a_loop(verb: str, table: str, ids: range) -> list[str]:
    return [
        f"do $$ begin for n in {ids[0]}..{ids[-1]} loop {ONE_ROW[verb].format(table=table, n='n')}; end loop; end $$"
    ]


def in_bulk(verb: str, table: str, ids: range) -> list[str]:
    return [BULK[verb].format(table=table, first=ids[0], last=ids[-1])]


def time_in_turns(database: Database, statements: dict[str, list[str]]) -> dict[str, float]:
    """Seconds by table. The turns are short, so that a slow moment of the machine falls on both."""
    seconds = dict.fromkeys(statements, 0.0)
    database.execute("checkpoint")
    for first in range(0, len(statements["plain"]), TURN):
        for table, own in statements.items():
            started = perf_counter()
            for statement in own[first : first + TURN]:
                database.execute(statement)
            seconds[table] += perf_counter() - started
    return seconds


def compare(model: Model, title: str, write: Callable[[str, str, range], list[str]], ids: range, repeats: int) -> None:
    database = model.database
    seconds: dict[tuple[str, str], list[float]] = {(verb, table): [] for verb in ONE_ROW for table in TABLES}
    seen = {}
    for number in range(repeats):
        for verb in ONE_ROW:
            turns = {table: write(verb, table, ids) for table in sorted(TABLES, reverse=number % 2 == 1)}
            for table, taken in time_in_turns(database, turns).items():
                seconds[verb, table].append(taken)
            seen[verb] = ", ".join(map(str, model.materialize().source_changes.values()))
        database.vacuum()
    for verb in ONE_ROW:
        plain, captured = (median(seconds[verb, table]) / len(ids) * 1e6 for table in TABLES)
        row(f"{verb}, {title}", f"{plain:.1f}", f"{captured:.1f}", f"{captured / plain:.2f}", len(ids), seen[verb])


@contextmanager
def writing(database: Database, first_id: int) -> Iterator[Counter[str]]:
    """Keep writing to the captured table, and count the statements that were `done` and those that `waited`."""
    tally: Counter[str] = Counter()
    has_begun, stop = Event(), Event()

    def write() -> None:
        with closing(psycopg2.connect(database.url, options="-c lock_timeout=1ms")) as connection:
            connection.autocommit = True
            for n in count(first_id):
                for statement in ONE_ROW.values():
                    try:
                        connection.cursor().execute(statement.format(table="captured", n=n))
                        tally["done"] += 1
                    except LockNotAvailable:
                        tally["waited"] += 1
                has_begun.set()
                if stop.is_set():
                    return

    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(write)
        writer.add_done_callback(lambda _: has_begun.set())
        try:
            has_begun.wait()
            yield tally
        finally:
            stop.set()
            writer.result()


def count_waits(model: Model, rows: int) -> None:
    database = model.database
    update = partial(BULK["UPDATE"].format, table="captured", first=1)
    header("During", "The run, s", "Statements", "Waited for a lock", "Method")
    database.forget_models()
    for title, changed, options in [
        ("A first load, which installs the capture", 0, {}),
        ("A run after 0.1% changed", rows // 1000, {}),
        ("A run after 50% changed", rows // 2, {}),
        ("A full refresh", 0, {"full_refresh": True}),
    ]:
        database.execute(update(last=changed))
        with writing(database, database.execute("select max(id) + 1 from raw.captured")) as tally:
            cost = database.measure(partial(model.materialize, **options))
        row(title, f"{cost.seconds:.2f}", tally.total(), tally["waited"], replace(model, costs=[cost]).method)


def main(*, rows: int, repeats: int, server: str | None) -> None:
    if rows < 1000:
        sys.exit("The tables need at least 1000 rows.")
    with serving(server) as url:
        database = loaded(url, f"writers_{rows}", partial(load, rows))
        try:
            model = Model(database, "copied", "select * from raw.captured")
            model.materialize()
            header("Statement", "Plain, µs a row", "Captured", "Ratio", "Rows", "Changes that the next run saw")
            few, many = range(rows + 1, rows + 1 + STATEMENTS), range(rows + 1, rows + 1 + rows // 5)
            compare(model, "one row", one_by_one, few, repeats)
            compare(model, "one row in a loop", in_a_loop, few, repeats)
            compare(model, "bulk", in_bulk, many, repeats)
            count_waits(model, rows)
            model.materialize()
            model.check()
            say(f"\n{model.fault or 'The table equals its query.'}")
        finally:
            # The two tables are no longer alike.
            database.discard()
    exit_on_faults([model])


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
