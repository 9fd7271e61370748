"""Random lives of a delete+insert model in which many rows share a key. The table must equal its source's live rows."""

from collections import Counter
from itertools import count
from random import Random

import pytest

from tests.support.search import SEED, examples

SHOPS, CARTS, STEPS = [None, 1], [None, 1, 2, 3], 10
FILTERS = {
    "outer filter": "",
    "own filter on rows": "{% if is_incremental() %} where v >= {{ checkpoint }} {% endif %}",
    "own filter on keys": """{% if is_incremental() %}
        where coalesce(cart, 0) in (select coalesce(cart, 0) from src where v >= {{ checkpoint }}) {% endif %}""",
}


class Carts:
    """A source that changes only in ways which the model's options promise to follow."""

    def __init__(self, db, random, options):
        self.db, self.random, self.options, self.numbers = db, random, options, count(1)
        # Each is (shop, cart, amount, v, gone).
        self.rows, self.departed = [], []
        db.execute("drop schema public cascade; create schema public")
        db.execute("create table src (shop int, cart int, amount int, v int, gone boolean)")

    def change(self):
        changes = [self.add, self.add, self.update, self.copy]
        changes += [self.flag] * 2 * ("deleted_column" in self.options)
        for _ in range(self.random.randint(0, 4)):
            (self.random.choice(changes) if self.rows else self.add)()
        # Only one between two runs, since a row that comes back with its old stamp can hide that another has left.
        if "hard_deletes" in self.options and self.rows:
            self.random.choices([self.delete, self.delete_cart, self.bring_back, self.empty], [4, 2, 4, 1])[0]()
        print("source:", self.rows)
        self.db.execute("delete from src;" + "insert into src values %s;" * len(self.rows), self.rows)

    def add(self):
        number = next(self.numbers)
        self.rows.append((self.random.choice(SHOPS), self.random.choice(CARTS), number, number, False))

    def update(self):
        number = next(self.numbers)
        self.rows.append((*self.take()[:2], number, number, False))

    def copy(self):
        self.add()
        self.rows.append(self.rows[-1])

    def flag(self):
        row = self.take()
        self.rows.append((*row[:3], self.random.choice([row[3], next(self.numbers)]), True))

    def delete(self):
        self.departed.append(self.take())

    def delete_cart(self):
        cart = self.random.choice(self.rows)[1]
        self.departed += [row for row in self.rows if row[1] == cart]
        self.rows = [row for row in self.rows if row[1] != cart]

    def bring_back(self):
        self.rows, self.departed = self.rows + self.departed, []

    def empty(self):
        self.rows, self.departed = [], self.departed + self.rows

    def take(self):
        return self.rows.pop(self.random.randrange(len(self.rows)))


def draw_options(random):
    return {
        "incremental_strategy": "delete+insert",
        "checkpoint_column": "v",
        "unique_key": random.choice(["cart", ["shop", "cart"]]),
        **random.choice([{}, {"lookback": 3}]),
        **random.choice([{}, {"deleted_column": "gone"}]),
        **random.choice([{}, {}, {"source_conn_id": "the_source"}]),
    }


@pytest.mark.parametrize("own_filter", FILTERS)
@pytest.mark.parametrize("action", [None, "delete", "mark"])
def test_the_table_equals_the_live_rows_of_its_source(db, run, monkeypatch, own_filter, action):
    monkeypatch.setenv("AIRFLOW_CONN_THE_SOURCE", db.url)
    for number in range(examples(1)):
        random = Random(f"{SEED} {number} {own_filter} {action}")
        options = draw_options(random) | ({"hard_deletes": {"action": action, "max_fraction": 1}} if action else {})
        print(f"History {number}: {options}")
        source = Carts(db, random, options)
        for _ in range(STEPS):
            source.change()
            run(f"select * from src {FILTERS[own_filter]}", **options)
            live = db.rows("select shop, cart, amount, v, gone from t where to_jsonb(t) ->> '_deleted_at' is null")
            assert Counter(live) == Counter(row for row in source.rows if not row[-1])
