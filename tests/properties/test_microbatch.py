"""Random lives of a microbatch model, with pauses, failed batches, backfills, shared keys, zones and checks."""

from collections import Counter
from datetime import datetime, timedelta, timezone
from random import Random
from zoneinfo import ZoneInfo

import pytest

from airflow_incremental.engine.scopes import schedule
from tests.support.life import BY_DAY, CHECKS, FIRST_DAY, Life, Row, fails_checks
from tests.support.search import SEED, examples

DAILY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "day", "begin": str(FIRST_DAY)}
IN_BATCH = "at >= '{{ model.batch.event_time_start }}' and at < '{{ model.batch.event_time_end }}'"
DATED, BY_BATCH = "select * from src where at is not null", f"select * from src where {IN_BATCH}"
MODELS = {
    "no key": {"checks": CHECKS, "batch_timezone": "Europe/Berlin"},
    "key": {"unique_key": "id", "checks": CHECKS, "lookback": 2, **BY_DAY},
    "shared keys": {"unique_key": "id", "sql": BY_BATCH},
    "side by side": {"concurrent_batches": 3, "batch_timezone": "Europe/Berlin", **BY_DAY},
}
FAILING = DATED + " and 1 / ('{{{{ model.batch.id }}}}' <> '{:%Y%m%d}')::int = 1"
ZONES = ["Pacific/Pago_Pago", "America/Los_Angeles", "UTC", "Europe/Berlin", "Asia/Kathmandu", "Pacific/Kiritimati"]
# Shortly before the clocks go back in Berlin and in Los Angeles, and before they go forward there.
NIGHTS = ["2024-10-26 23:00", "2024-11-03 07:00", "2024-03-30 23:00", "2024-03-10 08:00"]


class Batches(Life):
    """
    :ivar settled: the first day that the next run must load, whatever its lookback.
    :ivar surely_settled: it must load no earlier day. Less only after batches failed side by side.
    """

    steps = 10
    now = None

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.target = []
        self.settled = self.surely_settled = 0

    def step(self):
        self.today += self.random.choice([0, 0, 0, 1, 1, 3])
        Batches.now = self.midnight(self.today) + timedelta(hours=self.random.choice([0, 22]))
        if self.target and self.chance(0.1):
            self.delete_newest_rows()
        if not self.target:
            self.unsettle(0)
        spoilt = [self.spoil(self.target)] if "checks" in self.options and self.chance(0.3) else []
        self.random.choices([self.catch_up, self.backfill, self.rebuild], [6, 2, 1])[0]()
        assert Counter(self.stored()) == Counter(self.target)
        for key in spoilt:
            self.write(key)

    def write(self, key, **values):
        super().write(key, **values)
        if key and self.options["sql"] == BY_BATCH:
            row = self.source[key]
            self.source[key] = row._replace(id=key % 3, at=row.at and row.at + timedelta(seconds=key))

    def delete_newest_rows(self):
        cut = self.random.choice(self.target).at
        print("the target loses its rows from", cut)
        self.db.execute("delete from t where at >= %s", [cut])
        self.target = [row for row in self.target if row.at < cut]
        self.unsettle(max(map(self.day_of, self.target), default=0))

    def unsettle(self, day):
        self.settled, self.surely_settled = min(self.settled, day), min(self.surely_settled, day)

    @property
    def open_from(self):
        return max(0, self.today - self.options.get("lookback", 1))

    def catch_up(self):
        first = min(self.settled, self.open_from)
        failed = self.load(range(first, self.today + 1), optional=range(self.surely_settled, first))
        if failed != first:
            self.settled = self.open_from if failed is None else min(failed, self.open_from)
        if failed is None or "concurrent_batches" not in self.options:
            self.surely_settled = self.settled

    def backfill(self):
        start = self.random.randint(0, self.today)
        end = min(start + self.random.randint(1, 3), self.today + 1)
        first = self.midnight(start) + timedelta(hours=self.random.choice([0, 1]))
        span = first, self.midnight(end) - timedelta(hours=self.random.choice([0, 0, 13]))
        self.load(range(start, end), backfill=span, allow_empty=self.chance(0.5))

    def rebuild(self):
        if not self.stored():
            return
        rows = self.in_days(self.source.values(), 0, self.today + 1)
        rows = newest(rows) if "unique_key" in self.options else rows
        if not rows:
            self.assert_changes_nothing("allow_empty", full_refresh=True)
        elif "checks" in self.options and fails_checks(rows):
            self.assert_changes_nothing("checks? failed", full_refresh=True)
        elif self.chance(0.3):
            self.assert_changes_nothing("division", full_refresh=True, sql=self.failing_on(self.today))
        else:
            self.run(full_refresh=True)
            self.target, self.settled, self.surely_settled = rows, self.open_from, self.open_from

    def load(self, days, optional=(), **options):
        """Returns the day that failed, if one did."""
        # A batch with a key may run the queries of others too, so only the checks make it fail.
        broken = self.random.choice(days) if "unique_key" not in self.options and self.chance(0.25) else None
        failed = refusal = None
        span = options.get("backfill")
        for day in days:
            rows = self.replaced(self.target, day, span)
            empties = self.of_day(self.target, day, span) and not self.of_day(self.source.values(), day, span)
            if span and empties and day != broken and not options["allow_empty"]:
                failed, refusal = day, "division|allow_empty"
                break
            if day == broken or ("checks" in self.options and fails_checks(rows)):
                failed, refusal = day, "division" if day == broken else "checks? failed"
                break
            self.target = rows
        self.run(refusal, **options, **({} if broken is None else {"sql": self.failing_on(broken)}))
        if failed is not None and "concurrent_batches" in self.options:
            optional = [*optional, *range(failed + 1, days.stop)]
        found = [Row(*row) for row in self.stored()]
        for day in optional:
            if set(self.of_day(found, day, span)) == set(self.replaced([], day, span)):
                self.target = self.replaced(self.target, day, span)
        return failed

    def replaced(self, target, day, span=None):
        read, stored = self.of_day(self.source.values(), day, span), self.of_day(target, day, span)
        if "unique_key" not in self.options:
            return [row for row in target if row not in stored] + read
        by_key, here = {row.id: row for row in target}, {row.id: row for row in newest(read)}
        anywhere = {row.id: row for row in newest(self.in_days(self.source.values(), 0, self.today + 1))}
        for key in {*here, *(row.id for row in stored)}:
            old = by_key.pop(key, None)
            is_stored_later = old and old not in stored and old.at > here[key].at
            new = anywhere.get(key) if is_stored_later or key not in here else here[key]
            stays_outside = old and new and not is_within(old, span) and not is_within(new, span)
            if new:
                by_key[key] = old if stays_outside else new
        return list(by_key.values())

    def of_day(self, rows, day, span=None):
        return [row for row in self.in_days(rows, day, day + 1) if is_within(row, span)]

    def in_days(self, rows, first, end):
        return [row for row in rows if row.at and first <= self.day_of(row) < end]

    def failing_on(self, day):
        return FAILING.format(FIRST_DAY + timedelta(day))


def newest(rows):
    return list({row.id: row for row in sorted(rows, key=lambda row: row.at)}.values())


def is_within(row, span):
    return span is None or span[0] <= row.at < span[1]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    # Days must pass, and the server's clock cannot be set.
    due = schedule.due
    monkeypatch.setattr(schedule, "due", lambda run, decision, _: due(run, decision, Batches.now))


@pytest.mark.parametrize("model", MODELS)
def test_each_due_window_is_replaced_whole_and_no_other(db, run, model):
    Batches.live(db, run, DAILY | {"sql": DATED} | MODELS[model])


@pytest.mark.parametrize(("kind", "size"), [("timestamp", "hour"), ("date", "day")])
def test_a_row_arrives_whichever_clock_stamped_it(db, run, kind, size):
    for number in range(examples(2)):
        random = Random(f"{SEED} {number} {kind}")
        Batches.now = datetime.fromisoformat(random.choice(NIGHTS)).replace(tzinfo=timezone.utc)
        zones = random.sample(ZONES, random.choice([1, 1, 2]))
        options = {"batch_size": size, "batch_timezone": random.choice(ZONES), "lookback": random.choice([0, None])}

        def local(moment, zone):
            return moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)

        options["begin"] = min(local(Batches.now, zone) for zone in [*zones, options["batch_timezone"]])
        db.execute(f"drop schema public cascade; create schema public; create table src (at {kind})")
        for _ in range(5):
            shown = Batches.now + timedelta(minutes=15 * (not db.rows("table src")))
            stamp = local(shown - timedelta(minutes=random.choice([0, 15])), random.choice(zones))
            db.execute("insert into src values (%s)", [stamp])
            Batches.now = shown + timedelta(minutes=random.choice([1, 10, 50, 70, 200]))
            print(f"History {number}, {options}: stamped {stamp}, run at {Batches.now}")
            run(**DAILY | options)
            assert db.rows("table t order by 1") == db.rows("table src order by 1")
