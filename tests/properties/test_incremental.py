"""
Random histories of a source and its target. After every run the target must be what `tests/support/promises.py` says.

To search further than the suite does:

    INCREMENTAL_TEST_SEED=7 INCREMENTAL_TEST_EXAMPLES=100 python scripts/test.py tests/properties

Add INCREMENTAL_TEST_SHRINK=1 to cut a failing history of this file down to the steps that matter.
"""

import os
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import cycle

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from airflow_incremental import IncrementalError
from airflow_incremental.engine.sources import watermarks
from tests.support import promises
from tests.support.search import FAULTS, SEED, examples
from tests.support.source import STAMPS, Source

SETTINGS = settings(
    max_examples=examples(5),
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    # Shrinking takes minutes, so it is left to whoever looks into a failure.
    phases=[Phase.generate, Phase.shrink] if os.environ.get("INCREMENTAL_TEST_SHRINK") else [Phase.generate],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)

# Few keys, so that they meet.
keys = st.tuples(st.sampled_from([1, 2, 3, 4, 5, None]), st.sampled_from(["eu", "us", None]))
modes = st.sampled_from(["append_new_columns", "sync_all_columns", "ignore", "fail", "full_refresh"])
picks = st.integers(0, 15)
flags = st.booleans()
# Hypothesis switches rules off at random, so a history could pass with no run at all if running were only a rule.
next_runs = st.none() | modes


def pick(items, number):
    items = list(items)
    return items[-1 - number % len(items)]


class History(RuleBasedStateMachine):
    def __init__(self, db, hook, strategy, stamp, is_without_margin):
        super().__init__()
        db.execute("drop schema public cascade; create schema public; grant all on schema public to public")
        self.db, self.hook, self.strategy = db, hook, strategy
        self.source = Source(db, stamp)
        self.is_without_margin = is_without_margin
        self.target = None
        self.backup = None
        self.has_view = False

    def teardown(self):
        self.source.close()

    @initialize(rows=st.lists(keys, max_size=4), then_run=next_runs)
    def start(self, rows, then_run):
        for key in rows:
            self.write(key)
        self.run(then_run)

    # The source's rows

    @rule(rows=st.lists(keys, min_size=1, max_size=3), widest=flags, then_run=next_runs)
    def insert(self, rows, widest, then_run):
        for key in rows:
            self.write(key, widest)
        self.run(then_run)

    @precondition(lambda self: self.source.newest_at)
    @rule(key=keys, then_run=next_runs)
    def insert_tie(self, key, then_run):
        self.insert_as_is(self.source.new_row(key, self.source.newest_at, widest=True))
        self.run(then_run)

    @precondition(lambda self: self.rows_that_may_have_twins())
    @rule(number=picks, then_run=next_runs)
    def insert_twin(self, number, then_run):
        self.insert_as_is(pick(self.rows_that_may_have_twins(), number))
        self.run(then_run)

    @rule(key=keys, then_run=next_runs)
    def insert_without_stamp(self, key, then_run):
        # Whether two such rows conflict under merge depends on whether a stamped row of their key is read with them.
        if self.strategy != "merge" or all((row.key, row.at) != (key, None) for row in self.source.committed.values()):
            self.insert_as_is(self.source.new_row(key, None, widest=True))
        self.run(then_run)

    @precondition(lambda self: self.source.stamp.future)
    @rule(key=keys, then_run=next_runs)
    def insert_from_the_future(self, key, then_run):
        self.insert_as_is(self.source.new_row(key, self.source.future_at(), widest=True))
        self.run(then_run)

    @precondition(lambda self: self.source.unlocked())
    @rule(number=picks, then_run=next_runs)
    def update(self, number, then_run):
        with self.committing() as transaction:
            self.restamp(transaction, number)
        self.run(then_run)

    @precondition(lambda self: self.source.unlocked())
    @rule(number=picks, then_run=next_runs)
    def delete_key(self, number, then_run):
        # All of a key's rows or none: no promise says when the loss of only some reaches the target.
        key = pick(self.source.unlocked().values(), number).key
        places = {place for place, row in self.source.committed.items() if row.key == key}
        if places <= self.source.unlocked().keys():
            with self.committing() as transaction:
                for place in places:
                    self.source.put(transaction, place, None)
        self.run(then_run)

    # Late commits

    @precondition(lambda self: len(self.source.open) < 3)
    @rule(key=st.none() | keys, overtaken_by=keys, then_run=next_runs)
    def begin(self, key, overtaken_by, then_run):
        transaction = self.source.begin()
        if key:
            self.source.insert(transaction, self.source.new_row(key, transaction.at, widest=True))
        self.write(overtaken_by)
        self.run(then_run)

    @precondition(lambda self: self.source.open and self.source.unlocked())
    @rule(which=picks, number=picks, then_run=next_runs)
    def update_late(self, which, number, then_run):
        self.restamp(pick(self.source.open, which), number)
        self.run(then_run)

    @precondition(lambda self: self.source.open)
    @rule(which=picks, key=keys, then_run=next_runs)
    def commit(self, which, key, then_run):
        self.finish(pick(self.source.open, which), key)
        self.run(then_run)

    @precondition(lambda self: self.source.open)
    @rule(which=picks, then_run=next_runs)
    def roll_back(self, which, then_run):
        self.source.roll_back(pick(self.source.open, which))
        self.run(then_run)

    @rule(key=keys, overtaken_by=keys, writes_first=flags, rebuild=flags, mode=modes)
    def commit_after_a_run(self, key, overtaken_by, writes_first, rebuild, mode):
        """A whole late commit, which the rules above only come to in a long history."""
        self.begin(key if writes_first else None, overtaken_by, then_run=None)
        self.run(mode, full_refresh=rebuild)
        self.finish(self.source.open[-1], key)
        self.run(mode)

    # The source's columns

    @rule(column=st.sampled_from(["extra_1", "extra_0", "extra_2"]), then_run=next_runs)
    def add_column(self, column, then_run):
        """Few names, so that a removed column comes back."""
        self.source.add_column(column)
        self.run(then_run)

    @precondition(lambda self: self.removable_columns())
    @rule(number=picks, then_run=next_runs)
    def remove_column(self, number, then_run):
        self.source.remove_column(pick(self.removable_columns(), number))
        self.run(then_run)

    @precondition(lambda self: self.removable_columns())
    @rule(number=picks, key=keys, mode=modes)
    def remove_column_for_one_run(self, number, key, mode):
        column = pick(self.removable_columns(), number)
        self.source.remove_column(column)
        self.insert([key], widest=True, then_run=mode)
        self.add_column(column, then_run=mode)

    @rule(column=st.sampled_from(list(promises.WIDENINGS)), key=keys, widest=flags, then_run=next_runs)
    def widen_column(self, column, key, widest, then_run):
        self.source.widen(column)
        self.write(key, widest)
        self.run(then_run)

    # The target

    @precondition(lambda self: self.target)
    @rule(how_many=st.integers(1, 4), spare_future=flags, then_run=next_runs)
    def delete_newest_rows(self, how_many, spare_future, then_run):
        stamped = {stored.row for stored in self.target.rows if stored.row.at is not None}
        candidates = [row for row in stamped if not (spare_future and self.source.is_future(row.at))]
        doomed = sorted(candidates, key=lambda row: (row.at, row.serial))[-how_many:]
        self.db.execute("delete from t where serial = any(%s)", [[row.serial for row in doomed]])
        self.target = replace(self.target, rows=[stored for stored in self.target.rows if stored.row not in doomed])
        self.run(then_run)

    @precondition(lambda self: self.target)
    @rule(then_run=next_runs)
    def truncate(self, then_run):
        self.db.execute("truncate t")
        self.target = replace(self.target, rows=[])
        self.run(then_run)

    @precondition(lambda self: self.target)
    @rule(then_run=next_runs)
    def lose_history(self, then_run):
        self.db.execute("drop table if exists _incremental_runs")
        self.run(then_run)

    @precondition(lambda self: self.target)
    @rule(then_run=next_runs)
    def back_up(self, then_run):
        self.db.execute("drop table if exists backup; create table backup as table t")
        self.backup = self.target
        self.run(then_run)

    @precondition(lambda self: self.backup)
    @rule(then_run=next_runs)
    def restore(self, then_run):
        """The table alone goes back in time, and the history stays."""
        owner = self.owner()
        self.db.execute(f"drop table t cascade; create table t as table backup; alter table t owner to {owner}")
        self.target, self.has_view = self.backup, False
        self.run(then_run)

    @precondition(lambda self: self.target)
    @rule(key=keys, overtaken_by=keys, mode=modes)
    def restore_from_before_a_late_commit(self, key, overtaken_by, mode):
        """The backup lacks a row although it has a newer one."""
        self.begin(key, overtaken_by, then_run=mode)
        self.back_up(then_run=None)
        self.finish(self.source.open[-1], key)
        self.run(mode)
        self.restore(then_run=mode)

    @precondition(lambda self: self.target)
    @rule(has_view=flags, mode=modes)
    def rebuild(self, has_view, mode):
        """A view makes it a refill and not a swap. It stays, in the way of columns that must widen."""
        self.db.execute("drop view if exists reader")
        if has_view:
            self.db.execute("create view reader as select serial, amount, label from t")
            self.db.execute(f"alter view reader owner to {self.owner()}")
        self.has_view = has_view
        self.run(mode, full_refresh=True)

    @rule(fault=st.sampled_from(list(FAULTS)), mode=modes, full_refresh=flags)
    def fail(self, fault, mode, full_refresh):
        self.assert_fails(None, on_schema_change=mode, full_refresh=full_refresh, **FAULTS[fault])

    # Running and checking

    def run(self, mode, full_refresh=False):
        if mode is None:
            return
        rows, options = list(self.source.committed.values()), {"on_schema_change": mode, "full_refresh": full_refresh}
        try:
            promised, rebuilds = promises.after_run(self.target, rows, self.source.types, self.strategy, **options)
        except promises.Refused as refusal:
            self.assert_fails(str(refusal), **options)
            return
        table_before = self.table_oid()
        result = self.materialize(**options)
        assert self.db.types() == promised.types
        found = [dict(zip(promised.types, row, strict=True)) for row in self.stored(", ".join(promised.types))]
        assert promised.differences(found) == []
        tables = [table for table in self.db.tables() if table != "backup"]
        assert tables == ["_incremental_runs", "raw", *["reader"] * self.has_view, "src", "t"]
        if self.target:
            assert result.mode == ("full_refresh" if rebuilds else "incremental" if self.target.rows else "create")
            assert (self.table_oid() != table_before) == (rebuilds and not self.has_view)
        self.target = promised

    def assert_fails(self, message, **options):
        before = self.state()
        with pytest.raises(IncrementalError, match=message):
            self.materialize(**options)
        assert self.state() == before

    def materialize(self, sql="select * from src", **options):
        key = {} if self.strategy == "append" else {"unique_key": ["id", "region"]}
        # The margin would hide the loss of a late commit, so every other history goes without.
        options |= {"lookback": 0} if self.is_without_margin else {}
        return self.hook.materialize(
            sql=sql, target="t", checkpoint_column="at", incremental_strategy=self.strategy, **key, **options
        )

    def state(self):
        tables = set(self.db.tables()) - {"_incremental_runs"}
        return tables, self.target and (self.table_oid(), self.db.types(), self.stored("*"))

    def stored(self, columns):
        return self.db.rows(f"select {columns} from t order by ctid")

    def owner(self):
        return self.db.value("select tableowner from pg_tables where tablename = 't'")

    def table_oid(self):
        return self.db.value("select to_regclass('t')::oid")

    # Writing

    @contextmanager
    def committing(self):
        transaction = self.source.begin()
        yield transaction
        self.source.commit(transaction)

    def write(self, key, widest=True):
        with self.committing() as transaction:
            self.source.insert(transaction, self.source.new_row(key, transaction.at, widest))

    def insert_as_is(self, row):
        with self.committing() as transaction:
            self.source.insert(transaction, row)

    def restamp(self, transaction, number):
        place, row = pick(self.source.unlocked().items(), number)
        self.source.put(transaction, place, self.source.new_row(row.key, transaction.at, widest=True))

    def finish(self, transaction, key):
        if not transaction.changes:
            self.source.insert(transaction, self.source.new_row(key, transaction.at, widest=True))
        self.source.commit(transaction)

    def rows_that_may_have_twins(self):
        """The twin of an older row would be stamped in the past, and only lookback promises to find that."""
        source = self.source
        return [
            row for row in source.committed.values() if row.at in (None, source.newest_at) or source.is_future(row.at)
        ]

    def removable_columns(self):
        return [column for column in self.source.types if column.startswith("extra_")]


@pytest.mark.parametrize(
    ("stamp", "role"),
    # A plain role is not shown when other roles' transactions began.
    [("sequence", "plain role"), ("clock", "superuser"), ("UTC clock", "plain role")],
)
@pytest.mark.parametrize("strategy", promises.STRATEGIES)
def test_the_target_is_what_the_promises_say(db, hook, make_role, monkeypatch, strategy, stamp, role):
    if role == "plain role":
        monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(make_role()))
    monkeypatch.setenv("PGOPTIONS", "-c timezone=Asia/Kathmandu")
    # No transaction ends during a run here, so waiting for one is idle, and a margin of time would hide lost rows.
    monkeypatch.setattr(watermarks, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(watermarks, "_FULL_READ_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(watermarks, "_BUSY_MARGIN", timedelta(0))

    without_margin = cycle([True, False])

    @seed(f"{SEED} {strategy} {stamp}")
    def history():
        return History(db, hook, strategy, STAMPS[stamp], next(without_margin))

    run_state_machine_as_test(history, settings=SETTINGS)
