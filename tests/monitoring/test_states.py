"""A table is Healthy only while nothing is known against it. The history and the table are real."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.engine.history.reader import Audience
from airflow_incremental.engine.task import Task
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from airflow_incremental.model.windows import Backfill
from airflow_incremental.monitoring import overview
from airflow_incremental.monitoring.instances import Failures, Instance
from airflow_incremental.ui import app
from tests.support.monitoring import tables, writer

JANUARY = ("2024-01-01", "2024-02-01")
MODEL = {"unique_key": "id", "checkpoint_column": "at"}


@pytest.fixture
def load(db, hook):
    """Run the model as a task would, and return the instance that Airflow would then have."""
    db.execute("create table src as select n as id, date '2024-01-15' + n * 30 as at from generate_series(0, 2) n")

    def as_task(run_id, sql="table src", task_id="task", backfill=None, **options):
        definition = Definition(Template.load(sql), "t", MODEL | options, backfill=Backfill.read(backfill))
        try:
            state, result = (
                "success",
                hook.run(definition, Task("dag", run_id, task_id, -1, 1, run_id, run_id)).to_json(),
            )
        except IncrementalError:
            state, result = "failed", {}
        return ended(state, run_id, task_id, result=result)

    return as_task


def ended(state, run_id="run", task_id="task", result=None, **more):
    return Instance("dag", task_id, run_id, -1, 1, state, datetime.now(timezone.utc), {}, result or {}, **more)


def state(*writers):
    [table] = tables({"public.t": writers})
    return table.health, *(finding.message.partition("\n")[0] for finding in table.findings)


@pytest.mark.parametrize("backfills", [1, 4])
def test_a_failed_load_stays_failing_through_backfills_until_a_load_succeeds(load, monkeypatch, backfills):
    monkeypatch.setattr(overview, "RECENT_RUNS", 3)
    load("first")
    load("second", "select nonsense from src")
    windows = [load(f"window {number}", backfill=JANUARY) for number in range(backfills)]
    health, message = state(writer(windows[-1]))
    assert (health, "nonsense" in message) == ("failing", True)
    assert state(writer(load("third"))) == ("healthy",)


def test_a_backfill_does_not_hide_a_load_that_was_killed(load):
    load("first")
    killed = ended("failed")
    assert state(writer(load("window", backfill=JANUARY), earlier=[killed]))[0] == "failing"
    assert state(writer(killed), writer(load("window", task_id="months", backfill=JANUARY)))[0] == "failing"


def test_a_backfill_that_failed_is_made_up_for_by_another(load):
    load("first")
    failed = load("window", "select nonsense from src", backfill=JANUARY)
    assert state(writer(failed))[0] == "failing"
    assert state(writer(load("again", backfill=JANUARY), earlier=[failed])) == ("healthy",)


def test_many_backfills_hide_neither_the_age_nor_the_checks_of_the_last_load(load, monkeypatch):
    monkeypatch.setattr(overview, "RECENT_RUNS", 2)
    load("first", freshness={"warn_after": "1 day"}, checks=[{"sql": "id < 2", "severity": "warn"}])
    windows = [load(f"window {number}", backfill=JANUARY) for number in range(3)]
    health, age, check = state(writer(windows[-1]))
    assert (health, "warn_after" in age, "id < 2" in check) == ("warning", True, True)


def test_a_repair_does_not_hide_the_age(load, db, hook):
    loaded = load("first", freshness={"warn_after": "1 day"})
    db.execute("delete from t where id = 0")
    assert hook.verify(sql="table src", target="t", repair=True, **MODEL).repaired == 1
    assert state(writer(loaded))[0] == "warning"


def test_one_task_s_success_does_not_hide_another_s_failure(load):
    load("first")
    failed, other = load("second", "select nonsense from src"), load("third", task_id="other")
    assert state(writer(failed), writer(other)) == (
        "warning",
        "The last run of dag / task failed. Another task has written since.",
    )
    assert state(writer(failed), writer(load("fourth", task_id="other", full_refresh=True))) == ("healthy",)


def test_a_table_that_is_not_there_is_missing_only_if_it_was_loaded(load, db):
    assert state(writer(None)) == ("new",)
    loaded = load("first")
    db.execute("drop table t")
    assert state(writer(loaded)) == (
        "missing",
        "The table has been dropped or renamed since its last run.",
    )
    assert state(writer(load("second"))) == ("healthy",)


def test_a_connection_that_leads_to_another_database(load, server, monkeypatch):
    loaded = load("first")
    with server.database() as other:
        monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", other.url)
        health, message = state(writer(loaded))
        assert (health, "neither the table nor a record of that run" in message) == ("missing", True)
        other.execute("create table t ()")
        assert state(writer(loaded))[0] == "warning"
        # The task's target has been renamed, and it has not run since.
        assert state(writer(replace(loaded, result={"target": "public.before"}))) == ("new",)


def test_a_clock_that_is_behind_airflow_s_raises_no_doubt(load):
    loaded = load("first")
    assert state(writer(replace(loaded, changed_at=loaded.changed_at + timedelta(hours=1)))) == ("healthy",)


def verdict(state, **statuses):
    outcomes = [{"test": name, "status": status, "detail": "found 1"} for name, status in statuses.items()]
    return ended(state, task_id="task.test", outcomes=outcomes)


def test_the_latest_verdict_of_each_test_counts(load):
    loaded, failed = load("first"), verdict("failed", a="fail", b="warn", c="pass")
    assert state(writer(loaded, tests=[failed])) == (
        "failing",
        "The test a failed: found 1",
        "The test b warned: found 1",
    )
    assert state(writer(loaded, tests=[failed, verdict("success", a="pass")])) == (
        "warning",
        "The test b warned: found 1",
    )
    assert "could not run its tests" in state(writer(loaded, tests=[verdict("failed")]))[1]


def test_a_table_is_blocked_by_another_table_and_failing_by_any_other_task(load):
    held = ended("upstream_failed")
    assert state(writer(held, blockers=[ended("failed", task_id="parent")], after="parent")) == (
        "blocked",
        "Held back by the failed load of public.parent.",
    )
    assert state(writer(held, blockers=[ended("failed", task_id="extract")])) == (
        "failing",
        "Held back by the failed task extract.",
    )


def test_a_failure_blocks_only_as_far_as_tasks_were_kept_from_running():
    downstream = {"a": ["b", "anyway"], "b": ["c"], "anyway": ["x"], "x": ["y"]}
    failed = [ended("failed", task_id=name) for name in ("a", "x")]
    found = Failures(failed, {("dag", name, "run") for name in "bcy"}).blockers({"dag": downstream})
    assert {key[1]: [each.task_id for each in blockers] for key, blockers in found.items()} == {
        "b": ["a"],
        "c": ["a"],
        "y": ["x"],
    }


def test_the_rows_of_committed_batches_are_counted_whether_their_run_failed_or_was_killed(load, db):
    months = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "month", "begin": "2024-01-01"}
    failed = load("first", checks=["id < 2"], unique_key=None, checkpoint_column=None, **months)

    def runs():
        found = overview.history(tables({"public.t": [writer(failed)]})[0], Audience(), 10).runs
        return [(run.status, run.batches_kept, run.rows_inserted) for run in found]

    assert (runs(), db.value("select count(*) from t")) == ([("failed", 2, 2)], 2)
    db.execute("delete from _incremental_runs where status = 'failed'")
    assert runs() == [("unfinished", 2, 2)]
    [killed] = overview.history(tables({"public.t": [writer(failed)]})[0], Audience(), 10).runs
    shown = app._templates.get_template("run.html").module.run_details(None, killed, True)
    assert "2 batches: 2 read, 2 inserted" in shown
