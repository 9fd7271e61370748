"""Random lives of a microbatch model, with pauses, failed batches, backfills, partitions and checks."""

from collections import Counter
from datetime import timedelta

import pytest

from airflow_incremental.engine.scopes import schedule
from tests.support.life import BY_DAY, CHECKS, FIRST_DAY, Life, Row, fails_checks

DAILY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "day", "begin": str(FIRST_DAY)}
MODELS = {
    "no key": {"checks": CHECKS, "batch_timezone": "Europe/Berlin"},
    "key": {"unique_key": "id", "checks": CHECKS, "lookback": 2, **BY_DAY},
    "side by side": {"concurrent_batches": 3, "batch_timezone": "Europe/Berlin", **BY_DAY},
}
FAILING = "select * from src where 1 / ('{{{{ model.batch.id }}}}' <> '{:%Y%m%d}')::int = 1"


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
        # Part of a window stands for all of it.
        self.load(range(start, end), backfill=(self.midnight(start) + timedelta(hours=1), self.midnight(end)))

    def rebuild(self):
        if not self.stored():
            return
        rows = [row for day in range(self.today + 1) for row in self.replaced([], day)]
        if "checks" in self.options and fails_checks(rows):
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
        for day in days:
            rows = self.replaced(self.target, day, upcoming=range(day + 1, days.stop))
            if day == broken or ("checks" in self.options and fails_checks(rows)):
                failed, refusal = day, "division" if day == broken else "checks? failed"
                break
            self.target = rows
        self.run(refusal, **options, **({} if broken is None else {"sql": self.failing_on(broken)}))
        if failed is not None and "concurrent_batches" in self.options:
            optional = [*optional, *range(failed + 1, days.stop)]
        found = [Row(*row) for row in self.stored()]
        for day in optional:
            if set(self.of_day(found, day)) == set(self.replaced([], day)):
                self.target = self.replaced(self.target, day)
        return failed

    def replaced(self, target, day, upcoming=()):
        read, moved = self.of_day(self.source.values(), day), ()
        if "unique_key" in self.options:
            # A row on its way to a later batch of the same run is never missing in between.
            stored = {row.id for row in self.of_day(target, day)}
            read += [row for row in self.source.values() if row.id in stored and self.day_of(row) in upcoming]
            moved = {row.id for row in read}
        kept = [row for row in target if self.day_of(row) != day and row.id not in moved]
        return kept + read

    def of_day(self, rows, day):
        return [row for row in rows if self.day_of(row) == day]

    def failing_on(self, day):
        return FAILING.format(FIRST_DAY + timedelta(day))


@pytest.mark.parametrize("model", MODELS)
def test_each_due_window_is_replaced_whole_and_no_other(db, run, monkeypatch, model):
    # Days must pass, and the server's clock cannot be set.
    due = schedule.due
    monkeypatch.setattr(schedule, "due", lambda run, decision, _: due(run, decision, Batches.now))
    Batches.live(db, run, DAILY | MODELS[model])
