"""
A table's life at random: a small source that keeps changing, and a run after each few changes.

A subclass works out in Python what each run must leave. A failing test's output is the history that led to it.
"""

from collections import Counter
from datetime import datetime, timedelta, timezone
from itertools import count
from random import Random
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest

from airflow_incremental import IncrementalError
from tests.support.search import SEED, examples

# Few keys, so that they meet.
KEYS = [None, *range(1, 9)]
# The clocks in Berlin go forward on the fourth day.
FIRST_DAY = datetime(2024, 3, 28)
CHECKS = [{"not_null": "amount"}, {"unique": "amount"}, "amount > 0"]
BY_DAY = {"partition_by": {"column": "at", "interval": "day"}}
COLUMNS = "id, at, v, amount, gone, (to_jsonb(t) ->> 'extra')::int"


class Row(NamedTuple):
    """`at` is when it happened, `v` grows with each announced change, and `gone` flags it as deleted."""

    id: int | None
    at: datetime | None
    v: int | None
    amount: int | None
    gone: bool | None
    extra: int | None


def fails_checks(rows):
    amounts = [row.amount for row in rows]
    return None in amounts or len(set(amounts)) < len(amounts) or min(amounts, default=1) <= 0


class Life:
    """
    :ivar source: the rows by key.
    :ivar announced: the keys that got a new `v` since a subclass last cleared this.
    """

    steps = 22

    def __init__(self, db, run, random, options):
        self.db, self.materialize, self.random = db, run, random
        self.options = {"on_schema_change": "append_new_columns", **options}
        self.zone = ZoneInfo(options.get("batch_timezone", "UTC"))
        self.source, self.departed, self.announced = {}, {}, set()
        self.today, self.has_extra = 3, False
        self.numbers = count(1)
        db.execute("drop schema public cascade; create schema public")
        db.execute("create table src (id int, at timestamptz, v int, amount int, gone boolean)")

    @classmethod
    def live(cls, db, run, options):
        db.execute(f"alter database {db.value('select current_database()')} set timezone = 'Asia/Kathmandu'")
        for number in range(examples(2)):
            print(f"History {number}")
            life = cls(db, run, Random(f"{SEED} {number} {options}"), options)
            for key in life.random.sample(KEYS, 6):
                life.write(key)
            for _ in range(cls.steps):
                life.step()
                life.change()

    def step(self):
        raise NotImplementedError

    def chance(self, probability):
        return self.random.random() < probability

    def midnight(self, day):
        return (FIRST_DAY + timedelta(day)).replace(tzinfo=self.zone).astimezone(timezone.utc)

    def day_of(self, row):
        return row.at and (row.at.astimezone(self.zone).date() - FIRST_DAY.date()).days

    # The source

    def change(self):
        changes = [self.write, self.amend, self.flag, self.delete, self.bring_back, self.add_column, self.lose_most]
        for change in self.random.choices(changes, [8, 4, 5, 4, 3, 0.6, 1], k=self.random.randint(0, 4)):
            change(self.random.choice(KEYS))

    def write(self, key, **values):
        """An insert or an update. Its time is mostly recent, and often at the very edge of a day."""
        day = self.today - self.random.choice([-1, 0, 0, 0, 1, 1, 2, 3, 5])
        at = self.midnight(day) + self.random.choice([timedelta(0), -timedelta.resolution, timedelta(hours=12)])
        number = next(self.numbers)
        extra = number if self.has_extra and self.chance(0.7) else None
        row = Row(key, None if self.chance(0.1) else at, None if self.chance(0.1) else number, number, None, extra)
        self.source[key] = row._replace(**values)
        self.announced.add(key)

    def amend(self, key):
        """A change that neither `at` nor `v` gives away."""
        if key in self.source:
            self.source[key] = self.source[key]._replace(amount=next(self.numbers))

    def flag(self, key):
        if key in self.source and self.chance(0.7):
            self.source[key] = self.source[key]._replace(gone=not self.source[key].gone)
        else:
            self.write(key, gone=True)

    def delete(self, key):
        if key in self.source:
            self.departed[key] = self.source.pop(key)
            self.announced.discard(key)

    def lose_most(self, _):
        for key in self.random.sample(KEYS, self.random.choice([6, 6, len(KEYS)])):
            self.delete(key)

    def bring_back(self, _):
        for key in [key for key in self.departed if key not in self.source][: self.random.choice([1, len(KEYS)])]:
            self.source[key] = self.departed.pop(key)

    def add_column(self, key):
        self.db.execute("alter table src add if not exists extra int")
        self.has_extra = True
        self.write(key)

    def spoil(self, stored):
        """Write a row that a check may refuse, and return its key."""
        key = self.random.choice(KEYS)
        taken = [row.amount for row in self.source.values() if row in stored]
        self.write(key, amount=self.random.choice([None, -1, *taken[:2]]))
        return key

    # Running and checking

    def run(self, refusal=None, source=None, **options):
        """Publish the source, and run. It must fail if, and only if, `refusal` gives a pattern for the error."""
        rows = source or list(self.source.values())
        print("source:", *map(_shown, rows), f"\nrun on day {self.today}: {options}, refusal {refusal!r}")
        values = [row if self.has_extra else row[:-1] for row in rows]
        self.db.execute("delete from src;" + "insert into src values %s;" * len(rows), list(map(tuple, values)))
        if refusal:
            with pytest.raises(IncrementalError, match=refusal):
                self.materialize(**{**self.options, **options})
            return None
        result = self.materialize(**{**self.options, **options})
        assert ("extra" in self.db.types()) == self.has_extra
        if "partition_by" in self.options:
            for *row, home in self.stored("tableoid::regclass::text"):
                at = Row(*row).at
                assert home == (f"t_{at.astimezone(self.zone):%Y%m%d}" if at else "t_default")
        return result

    def assert_changes_nothing(self, refusal, **options):
        before = self.db.tables(), self.stored("t::text")
        self.run(refusal, **options)
        after = self.db.tables(), self.stored("t::text")
        assert (set(after[0]) - {"_incremental_runs"}, Counter(after[1])) == (
            set(before[0]) - {"_incremental_runs"},
            Counter(before[1]),
        )

    def stored(self, *more):
        """The target's rows, each followed by the values of these expressions."""
        exists = self.db.value("select to_regclass('t') is not null")
        return self.db.rows(f"select {', '.join([COLUMNS, *more])} from t") if exists else []

    def loss_refusal(self, live_keys):
        """Why `hard_deletes` must refuse to run, if it must."""
        lost = set(live_keys) - set(self.source)
        if lost and not self.source:
            return "the source is empty"
        return f"{len(lost)} of {len(live_keys)} rows are gone" if len(lost) > len(live_keys) / 2 else None


def _shown(row):
    return f"({', '.join(map(str, row))})"
