"""Random lives of a snapshot: every key has the versions that it should, with no overlap and no gap."""

from collections import defaultdict
from datetime import datetime, timezone
from itertools import zip_longest
from typing import NamedTuple

import pytest

from tests.support.life import BY_DAY, Life, Row
from tests.support.search import FAULTS

SNAPSHOT = {"materialized": "snapshot", "unique_key": "id"}
STRATEGIES = {
    "timestamp": {"strategy": "timestamp", "updated_at": "at"},
    "check": {"strategy": "check", "check_cols": ["amount", "gone"]},
}
HARD_DELETES = {"ignore": BY_DAY, "invalidate": {}, "new_record": {"dbt_valid_to_current": "'9999-12-31'"}}


class Version(NamedTuple):
    """:param has_left: it was closed because its key left the source, and not by another version."""

    row: Row
    is_deletion: bool = False
    has_left: bool = False


class Period(NamedTuple):
    start: datetime
    end: datetime | None
    scd_id: str


class Snapshots(Life):
    steps = 12

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.versions = defaultdict(list)
        self.periods = {}

    def write(self, key, **values):
        """Few amounts, so that a value returns to an earlier one."""
        super().write(key, amount=self.random.choice([None, 1, 2]), **values)

    def step(self):
        self.today += self.random.randint(0, 2)
        live = {key: each[-1].row for key, each in self.versions.items() if each[-1] == Version(each[-1].row)}
        refusal = self.options["hard_deletes"] != "ignore" and self.loss_refusal(live)
        if refusal:
            self.assert_changes_nothing(refusal)
        elif self.source and self.chance(0.1):
            rows = list(self.source.values())
            self.assert_changes_nothing("more than once", source=[*rows, self.random.choice(rows)])
        elif self.chance(0.1):
            self.assert_changes_nothing(".", **FAULTS[self.random.choice(list(FAULTS))])
        else:
            self.record(live)
            self.run(full_refresh=self.chance(0.1))
            self.compare()

    def record(self, live):
        for key, row in self.source.items():
            if key not in live or self.has_changed(live[key], row):
                self.versions[key].append(Version(row))
        for key in live.keys() - self.source.keys():
            if self.options["hard_deletes"] == "new_record":
                self.versions[key].append(Version(live[key], is_deletion=True))
            elif self.options["hard_deletes"] == "invalidate":
                self.versions[key][-1] = Version(live[key], has_left=True)

    def has_changed(self, stored, row):
        if self.options["strategy"] == "check":
            return (stored.amount, stored.gone) != (row.amount, row.gone)
        return row.at != stored.at

    def compare(self):
        found, periods = defaultdict(list), defaultdict(list)
        dated = self.stored("to_jsonb(t) ->> 'dbt_is_deleted'", "dbt_valid_from", "dbt_valid_to", "dbt_scd_id")
        for *row, is_deleted, start, end, scd_id in sorted(dated, key=lambda each: each[-3]):
            found[row[0]].append((Row(*row), is_deleted == "True"))
            periods[row[0]].append(Period(in_utc(start), in_utc(end) if end and end.year < 9999 else None, scd_id))
        assert found == {key: [version[:2] for version in each] for key, each in self.versions.items()}
        assert len({row[-1] for row in dated}) == len(dated)
        for key, each in periods.items():
            self.assert_unbroken(self.versions[key], each)
            # What was recorded stays, but for the end of what was current.
            for before, after in zip(self.periods.get(key, []), each, strict=False):
                assert before in (after, after._replace(end=None))
        self.periods = periods

    def assert_unbroken(self, versions, periods):
        free_from = None
        for version, period, following in zip_longest(versions, periods, periods[1:]):
            if version.has_left:
                assert period.start < period.end <= (following.start if following else period.end)
            else:
                assert period.end == (following and following.start)
            assert period.end is None or period.start < period.end
            at = version.row.at if "updated_at" in self.options and not version.is_deletion else None
            if at and (free_from is None or at > free_from):
                assert period.start == at
            free_from = period.end if version.has_left else period.start


def in_utc(moment):
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc)


@pytest.mark.parametrize("hard_deletes", HARD_DELETES)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_key_has_an_unbroken_history(db, run, strategy, hard_deletes):
    Snapshots.live(
        db, run, {**SNAPSHOT, **STRATEGIES[strategy], "hard_deletes": hard_deletes, **HARD_DELETES[hard_deletes]}
    )
