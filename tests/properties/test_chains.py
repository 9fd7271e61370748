"""Random lives of three models, each of which reads the one before: none loses a row, and none has one twice."""

from datetime import datetime, timedelta, timezone
from itertools import count
from random import Random

import pytest

from airflow_incremental import IncrementalError
from tests.support.search import SEED, examples

YEAR = datetime.now(timezone.utc).year
BEGIN = f"{YEAR - 4}-01-01"
MERGE = {"unique_key": "id", "checkpoint_column": "at"}
MICROBATCH = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": BEGIN}
# These find all changes by themselves, so they can stand first.
THOROUGH = [
    {**MERGE, "lookback": "3000 days"},
    {**MICROBATCH, "lookback": 5},
    {"materialized": "table"},
    {"incremental_strategy": "auto"},
    {"unique_key": "id"},
]
RESUMING = [
    MERGE,
    {"checkpoint_column": "at"},
    {"checkpoint_column": "id"},
    {"unique_key": "id", "checkpoint_column": "id"},
    {**MERGE, "incremental_strategy": "delete+insert"},
    MICROBATCH,
    {**MICROBATCH, "concurrent_batches": 2},
]
QUERIES = [
    "select * from {}",
    "with renamed(n, t, a) as (table {}) select n as id, t::timestamptz as at, a as amount from renamed",
    "select * from {0} where id % 2 = 0 union all select * from {0} where id % 2 = 1",
]


class Chain:
    """Each table is read through a view that adds a number to the amounts, and that is edited now and then."""

    def __init__(self, db, run, random):
        self.db, self.run, self.random, self.ids = db, run, random, count(1)
        self.options = {"a": random.choice(THOROUGH), "b": random.choice(RESUMING), "c": random.choice(RESUMING)}
        self.queries = {name: random.choice(QUERIES).format(f"for_{name}") for name in self.options}
        self.reads, self.added = {"a": "src", "b": "a", "c": "b"}, dict.fromkeys(self.options, 0)
        print(self.options, self.queries)
        db.execute("create table src (id int, at timestamptz, amount int)")
        for _ in range(4):
            self.insert()
        for name in self.options:
            self.define_view(name)
            self.load(name)

    def step(self):
        for change in self.random.choices([self.insert, self.correct], k=self.random.randint(0, 3)):
            change()
        for name, options in self.options.items():
            # An append refuses an edit of rows that it has, and a microbatch applies none to its settled windows.
            if "unique_key" in options and self.random.random() < 0.15:
                self.added[name] += 100
                self.define_view(name)
            action = self.random.choices(["run", "skip", "rebuild", "backfill"], [6, 2, 1, 1])[0]
            if action == "backfill" and "at" in (options.get("checkpoint_column"), options.get("event_time")):
                year = self.random.randint(YEAR - 4, YEAR - 1)
                print(f"Backfill {name} in {year}")
                self.run(self.queries[name], name, backfill=(f"{year}-01-01", f"{year + 1}-01-01"), **options)
            elif action != "skip":
                self.load(name, full_refresh=action == "rebuild")

    def insert(self):
        at = datetime(YEAR - 4, 1, 1, tzinfo=timezone.utc) + timedelta(days=73 * self.random.randrange(20))
        self.execute(f"insert into src values ({next(self.ids)}, '{at}', 0)")

    def correct(self):
        self.execute(f"update src set amount = amount + 1 where id % 5 = {self.random.randrange(5)}")

    def define_view(self, name):
        amount = f"amount + {self.added[name]} as amount"
        self.execute(f"create or replace view for_{name} as select id, at, {amount} from {self.reads[name]}")

    def execute(self, sql):
        print(sql)
        self.db.execute(sql)

    def load(self, name, **more):
        options = self.options[name]
        try:
            print(f"Run {name} {more}:", self.run(self.queries[name], name, **options, **more).reason)
        except IncrementalError as error:
            if options.keys() != {"checkpoint_column"} or "appending could double them" not in str(error):
                raise
            print(f"Rebuild {name}, which cannot append a correction")
            self.run(self.queries[name], name, **options, full_refresh=True)
        assert sorted(self.db.rows(f"select id, at, amount from {name}")) == sorted(self.db.rows(f"table for_{name}"))


@pytest.mark.parametrize("number", range(examples(5)))
def test_after_its_run_each_table_equals_its_query(db, run, number):
    chain = Chain(db, run, Random(f"{SEED} {number}"))
    for _ in range(5):
        chain.step()
