"""The state of a table that has `freshness`, also long after its last run."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from airflow_incremental import FreshnessError
from airflow_incremental.engine.history import reader
from airflow_incremental.engine.task import Task
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from airflow_incremental.monitoring import databases
from airflow_incremental.monitoring.dags import Dag
from airflow_incremental.monitoring.health import Table
from airflow_incremental.monitoring.targets import Target
from airflow_incremental.monitoring.writers import Writer
from tests.monitoring.test_monitoring import instance, timetable

MODEL = {"checkpoint_column": "at", "freshness": {"warn_after": "2 hours", "error_after": "1 day"}}


def table(hours_later=0, task=None):
    """The table `t` as the overview reads it."""
    target = Target("warehouse", "public", "t")
    answers = databases.ask([target], lambda session, found: reader.latest(session, found, reader.Audience(), 20))
    writers = [Writer(Dag("dag", timetable(None), []), "task", task, None, False, [])]
    now = datetime.now(timezone.utc) + timedelta(hours=hours_later)
    return Table("public.t", target, now, answers.values[target], None, writers)


def test_a_table_grows_old_with_no_run_until_the_option_is_taken_off(db, run):
    db.execute("create table src as select now() - interval '1 hour' as at")
    run(**MODEL)
    run(checkpoint_column="at", backfill=("2020-01-01", "2020-01-02"))
    assert [(table(hours).health, table(hours).too_old) for hours in (0, 2, 47)] == [
        ("healthy", None),
        ("warning", "The newest at is 3 hours old, and warn_after is 2 hours."),
        ("stale", "The newest at is 2 days old, and error_after is 1 day."),
    ]
    run(checkpoint_column="at")
    assert table(47).health == "healthy"


def test_a_task_that_failed_for_the_age_says_so_and_a_later_failure_does_not(db, hook):
    db.execute("create table src as select now() - interval '2 days' as at")
    with pytest.raises(FreshnessError):
        hook.run(Definition(Template.load("table src"), "t", MODEL), Task("dag", "run", "task", -1, 1, "key", "key"))
    failed = instance("failed", datetime.now(timezone.utc))
    assert "older than error_after" in table(task=failed).failure.message
    assert "recorded no error" in table(task=replace(failed, try_number=2)).failure.message
