"""
Random histories in which rows show up late, by under 15 minutes. After every run the table must equal its source.

The time is made up: it starts on the evening before Los Angeles puts its clocks back.
"""

import random
from datetime import datetime, timedelta, timezone
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from airflow_incremental.engine.scopes import margin
from tests.support.margin import let_time_pass
from tests.support.search import SEED, examples

START = datetime(2024, 11, 3, 7, tzinfo=timezone.utc)
STEPS = 25
# The column's type, and its value for the row that is written as number n, with a clock that shows a given time.
STAMPS = {
    "clock": ("timestamptz", lambda n, time: time),
    "local clock": ("timestamp", lambda n, time: time.astimezone(ZoneInfo("America/Los_Angeles")).replace(tzinfo=None)),
    "day": ("date", lambda n, time: (time - timedelta(hours=8)).date()),
    "epoch": ("bigint", lambda n, time: int(time.timestamp() * 1000)),
    "id": ("int", lambda n, time: n),
    "text id": ("text", lambda n, time: f"{n:05}"),
}
MODELS = [
    {},
    {"unique_key": "id"},
    {"unique_key": "id", "incremental_strategy": "delete+insert"},
]
QUERIES = [
    "select * from src",
    "select distinct * from src",
    "select * from src {% if is_incremental() %} where at >= {{ checkpoint }} {% endif %}",
]


def play(db, run, draw, stamp):
    kind, value = STAMPS[stamp]
    db.execute(f"drop schema public cascade; create schema public; create table src (id int, at {kind}, version int)")
    options, sql = draw.choice(MODELS), draw.choice(QUERIES)
    numbers, now, on_their_way, has_history = count(1), START, [], False
    for _ in range(STEPS):
        # Each write takes its value now, and shows up later.
        for _ in range(draw.randrange(4)):
            n = next(numbers)
            key = draw.randint(1, n) if options and draw.random() < 0.3 else n
            stamped = now + timedelta(microseconds=1000 * n)
            on_their_way.append((now + timedelta(minutes=draw.choice([0, 0, 1, 5, 14])), key, value(n, stamped), n))
        wait = draw.choice([0, 1, 1, 4, 10, 20, 40])
        now += timedelta(minutes=wait)
        for _, key, at, n in sorted(write for write in on_their_way if write[0] <= now):
            db.execute("delete from src where id = %s; insert into src values (%s, %s, %s)", [key, key, at, n])
        on_their_way = [write for write in on_their_way if write[0] > now]
        if has_history:
            let_time_pass(db, wait)
        if draw.random() < 0.7:
            run(sql, checkpoint_column="at", **options)
            has_history = True
            assert db.rows("table t order by id") == db.rows("table src order by id"), (options, sql, now)


@pytest.mark.parametrize("stamp", STAMPS)
def test_rows_that_show_up_late_arrive(db, run, monkeypatch, stamp):
    # Otherwise these small tables would be compared whole.
    monkeypatch.setattr(margin, "NEWEST_COMPARED", 1)
    monkeypatch.setattr(margin, "_NEWEST_READ", 1)
    monkeypatch.setattr(margin, "MANY_ROWS", 5)
    for number in range(examples(2)):
        play(db, run, random.Random(f"{SEED} {stamp} {number}"), stamp)
