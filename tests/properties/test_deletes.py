"""Random lives of a keyed model with a checkpoint, under deletes, backfills, partitions and checks."""

from collections import Counter
from datetime import timedelta

import pytest

from tests.support.life import BY_DAY, CHECKS, Life, Row, fails_checks
from tests.support.search import FAULTS

KEYED = {"unique_key": "id", "checkpoint_column": "v", "event_time": "at"}
DELETE_INSERT = {"incremental_strategy": "delete+insert"}
MODELS = {
    "rows stay": {"checks": CHECKS, **BY_DAY},
    "flag": {"deleted_column": "gone"},
    "delete": {"hard_deletes": "delete", **DELETE_INSERT, **BY_DAY},
    "mark": {"hard_deletes": "mark", "checks": CHECKS},
    "flag and delete": {"deleted_column": "gone", "hard_deletes": "delete", **BY_DAY},
    "flag and mark": {"deleted_column": "gone", "hard_deletes": "mark", "checks": CHECKS, **DELETE_INSERT},
}


class Table:
    """The rows by key, as they must be. `marked` has those that are kept with a `_deleted_at`."""

    def __init__(self, options, live=(), marked=()):
        self.options, self.live, self.marked = options, dict(live), dict(marked)

    def copy(self):
        return Table(self.options, self.live, self.marked)

    def read(self, row):
        self.marked.pop(row.id, None)
        if self.is_flagged(row):
            self.live.pop(row.id, None)
        else:
            self.live[row.id] = row

    def lose(self, key):
        row = self.live.pop(key)
        if self.options.get("hard_deletes") == "mark":
            self.marked[key] = row

    def is_flagged(self, row):
        return row.gone and "deleted_column" in self.options

    def rows(self):
        return [(*row, False) for row in self.live.values()] + [(*row, True) for row in self.marked.values()]


class Deletes(Life):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.target = Table(self.options)

    def step(self):
        spoilt = [self.spoil(self.target.live.values())] if "checks" in self.options and self.chance(0.25) else []
        self.random.choices([self.increment, self.backfill, self.rebuild, self.fail], [6, 3, 1, 1])[0]()
        assert Counter(self.found()) == Counter(self.target.rows())
        for key in spoilt:
            self.write(key, v=next(self.numbers))

    def increment(self):
        table, has_hard_deletes = self.target.copy(), "hard_deletes" in self.options
        if has_hard_deletes and (refusal := self.loss_refusal(table.live)):
            self.assert_changes_nothing(refusal)
            return
        for key in table.live.keys() - self.source.keys() if has_hard_deletes else ():
            table.lose(key)
        is_first_load = not self.target.rows()
        for key, row in self.source.items():
            is_back = has_hard_deletes and key not in table.live and not table.is_flagged(row)
            is_dropped = key in table.live and table.is_flagged(row)
            if is_first_load or key in self.announced or row.v is None or is_back or is_dropped:
                table.read(row)
        if self.expect(table):
            self.announced.clear()
            self.allow_rereads()

    def allow_rereads(self):
        """No promise says whether a row behind the checkpoint is read again, so it may be old or new."""
        found = {row[0]: Row(*row[:-1]) for row in self.found()}
        for key, row in self.source.items():
            if found.get(key) == (None if self.target.is_flagged(row) else row):
                self.target.read(row)

    def backfill(self):
        start = self.midnight(self.random.randint(-1, self.today)) + timedelta(hours=self.random.choice([0, 12]))
        end, table = start + timedelta(self.random.randint(1, 3)), self.target.copy()
        options = {"backfill": (str(start), str(end)), "allow_empty": self.chance(0.7)}
        read, stored = (
            [row for row in rows.values() if row.at and start <= row.at < end] for rows in (self.source, table.live)
        )
        if stored and all(map(table.is_flagged, read)) and not options["allow_empty"]:
            self.assert_changes_nothing("allow_empty", **options)
            return
        # A stored row that has since moved out of the window is followed, not lost.
        for key in {row.id for row in (*read, *stored)}:
            old, new = table.live.get(key), self.source.get(key)
            is_later_outside = old and old not in stored and old.v and new.v and old.v > new.v
            if new is None:
                table.lose(key)
            elif "incremental_strategy" in self.options or not is_later_outside:
                table.read(new)
        self.expect(table, **options)

    def rebuild(self):
        table = Table(self.options)
        for row in self.source.values():
            table.read(row)
        if self.expect(table, full_refresh=True, allow_empty=True):
            self.announced.clear()

    def fail(self):
        fault = FAULTS[self.random.choice(list(FAULTS))]
        self.assert_changes_nothing(".", full_refresh=self.chance(0.3), **fault)

    def expect(self, table, **options):
        """Returns whether the run committed."""
        if "checks" in self.options and fails_checks(table.live.values()):
            self.assert_changes_nothing("checks? failed", **options)
            return False
        self.run(**options)
        self.target = table
        return True

    def found(self):
        return self.stored("to_jsonb(t) ->> '_deleted_at' is not null")


@pytest.mark.parametrize("model", MODELS)
def test_the_target_follows_the_source_as_far_as_the_model_says(db, run, model):
    Deletes.live(db, run, KEYED | MODELS[model])
