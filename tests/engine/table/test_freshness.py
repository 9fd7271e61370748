"""`freshness`: the rows commit, and then the age of the newest one warns or fails."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest
from airflow.sdk import DAG

from airflow_incremental import FreshnessError, IncrementalError, IncrementalOperator
from airflow_incremental.engine.table import freshness
from airflow_incremental.engine.task import Task
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from airflow_incremental.project.settings import as_dbt_reads, table_as_auto
from tests.support.docs import code_blocks

LIMITS = {"warn_after": "2 hours", "error_after": "1 day"}
MODEL = {"unique_key": "id", "checkpoint_column": "at", "freshness": LIMITS}
TASK = Task("dag", "run", "task", -1, 1, "key", "key")
NOW = datetime(2024, 3, 1, 20, tzinfo=timezone.utc)


@pytest.fixture
def add(db):
    """Give `src` a row of each age."""
    db.execute("create table src (id int generated always as identity, at timestamptz)")

    def rows(*ages):
        for age in ages:
            db.execute(f"insert into src (at) values (now() - interval '{age}')")

    return rows


def define(**options):
    return Definition(Template.load("select * from src"), "t", options)


@pytest.mark.parametrize(
    "options",
    [
        {"checkpoint_column": "at"},
        {"checkpoint_column": "at", "source_conn_id": "app"},
        {"checkpoint_column": "at", "partition_by": {"column": "at"}},
        {"checkpoint_column": "id", "event_time": "at"},
        {"incremental_strategy": "auto", "event_time": "at"},
        {"incremental_strategy": "auto", "event_time": "at", "source_conn_id": "app"},
        {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": "2024-01-01"},
        {"materialized": "table", "event_time": "at"},
        {"materialized": "snapshot", "unique_key": "id", "strategy": "check", "check_cols": "all", "event_time": "at"},
    ],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_the_rows_commit_and_then_the_run_fails_warns_or_passes(db, run, add, monkeypatch, options):
    monkeypatch.setenv("AIRFLOW_CONN_APP", db.url)
    add("30 hours")
    with pytest.raises(FreshnessError, match=r"committed, but the newest at is 1 day 6 hours old") as failed:
        run(freshness=LIMITS, **options)
    assert (failed.value.result.rows_inserted, db.value("select count(*) from t")) == (1, 1)
    assert db.column("select status from _incremental_runs") == ["success"]
    add("3 hours")
    assert run(freshness=LIMITS, **options).warnings == [
        "Freshness: the newest at is 3 hours old, and warn_after is 2 hours"
    ]
    add("1 hour")
    result = run(freshness=LIMITS, **options)
    assert (result.warnings, result.to_json()["freshness"]["status"]) == ([], "pass")


def test_a_run_that_failed_for_its_age_has_moved_the_checkpoint(run, add):
    add("50 hours", "40 hours", "30 hours")
    with pytest.raises(FreshnessError):
        run(**MODEL)
    add("0 hours")
    assert run(**MODEL).rows_read == 2


@pytest.mark.parametrize("ages", [[], ["-1 year"]])
def test_a_table_with_no_row_in_the_past_is_older_than_any_limit(run, add, ages):
    add(*ages)
    with pytest.raises(FreshnessError, match="no row whose at is in the past"):
        run(**MODEL)
    assert run(**{**MODEL, "freshness": {"warn_after": "1 week"}}).freshness.status == "warn"


def test_rows_in_the_future_hide_nothing_unless_a_clock_is_a_little_fast(db, run, add):
    add("3 hours", "-2 days")
    db.execute("insert into src (at) values (null), ('infinity'), ('-infinity'), ('0100-01-01 BC')")
    assert run(**MODEL).freshness.status == "warn"
    add("-5 minutes")
    assert run(**MODEL).freshness.age == timedelta(0)


@pytest.mark.parametrize(
    ("values", "zone", "expected"),
    [
        ("timestamp '2024-03-01 17:00'", "UTC", "03-01 17:00"),
        ("timestamp '2024-03-01 14:00'), ('2024-03-01 17:00'", "America/New_York", "03-01 19:00"),
        ("timestamp '2024-03-02 04:00'", "Asia/Tokyo", "03-01 19:00"),
        ("timestamptz '2024-03-01 17:00Z'", "Asia/Tokyo", "03-01 17:00"),
        ("date '2024-03-01'), ('2024-03-02'", "UTC", "03-02 00:00"),
        ("date '2024-03-01'), ('2024-03-02'", "Asia/Tokyo", "03-02 15:00"),
    ],
)
def test_times_without_a_zone_are_local_and_a_date_lasts_all_day(hook, values, zone, expected):
    with hook._session() as session:
        session.execute("set timezone = 'Pacific/Honolulu'")
        found = freshness.newest(session, f"(values ({values}))", "column1", zone, NOW)
    assert f"{found:%m-%d %H:%M}" == expected


def test_a_checkpoint_that_is_held_back_does_not_make_the_table_old(db, run, add):
    db.execute("create table other (n int)")
    add("30 hours")
    run(unique_key="id", checkpoint_column="at")
    add("1 hour")
    db.begin("insert into other values (1)")
    result = run(**MODEL)
    assert result.freshness.newest - result.checkpoint_after > timedelta(days=1)
    assert result.warnings == []


def test_backfills_are_not_judged(hook, run, add):
    add("30 hours")
    in_airflow_s = hook.run(define(**MODEL), replace(TASK, rebuild_key="a backfill's"))
    assert (in_airflow_s.warnings, in_airflow_s.freshness.status) == ([], "error")
    assert run(backfill=("2020-01-01", "2020-01-02"), **MODEL).freshness is None


def test_a_repair_is_not_judged(db, hook, run, add):
    add("40 hours", "30 hours")
    run(unique_key="id", checkpoint_column="at")
    db.execute("delete from t where id = 1")
    assert hook.verify(sql="select * from src", target="t", repair=True, **MODEL).repaired == 1


def test_a_retry_appends_nothing_is_judged_again_and_leaves_the_rows_to_be_announced(db, hook, add):
    add("30 hours")
    blind = define(incremental_strategy="append", event_time="at", freshness=LIMITS)
    for number in (1, 2):
        with pytest.raises(FreshnessError) as failed:
            hook.run(blind, replace(TASK, try_number=number))
        assert failed.value.retryable
    assert db.value("select count(*) from t") == 1
    assert hook.changes_since(None, replace(TASK, run_key="later")).counts["rows_inserted"] == 1


def test_a_model_that_gains_the_option_carries_on_and_gets_an_index(db, run, add):
    add("1 hour")
    run(incremental_strategy="auto")
    options = {"incremental_strategy": "auto", "event_time": "at", "freshness": LIMITS}
    assert run(**options).method == "skipped"
    assert db.value("select count(*) from pg_indexes where tablename = 't' and indexdef like '%(at)'") == 1


def test_a_plan_gives_the_rule_and_refuses_a_column_that_is_no_time(hook, add):
    assert "newest at warns at 2 hours and fails at 1 day" in hook.dry_run(define(**MODEL)).also[-1]
    failure = hook.dry_run(define(checkpoint_column="id", freshness=LIMITS)).failure
    assert "freshness needs a date or a timestamp, and id is integer" in failure


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freshness": "2 hours"}, "Expected a mapping, with keys from: warn_after, error_after"),
        ({"freshness": {}}, "Expected warn_after, error_after or both"),
        ({"freshness": {"warn_afer": "1 day"}}, "Did you mean 'warn_after'"),
        ({"freshness": {"warn_after": 2}}, "text such as '2 hours'"),
        ({"freshness": {"warn_after": "1 month"}}, "seconds to weeks"),
        ({"freshness": {"error_after": timedelta(0)}}, "a second or more"),
        ({"freshness": {"warn_after": "2 days", "error_after": "1 day"}}, "no longer than error_after"),
        ({"checkpoint_column": None}, "freshness needs a column that dates the rows"),
        ({"materialized": "view", "checkpoint_column": None, "unique_key": None}, "freshness cannot be used with"),
    ],
)
def test_a_bad_value_fails_when_the_dag_is_parsed(options, message):
    with DAG("shop"), pytest.raises(IncrementalError, match=message):
        IncrementalOperator(task_id="t", target="t", sql="table src", **{**MODEL, **options})


def test_in_a_project_a_table_keeps_its_event_time_for_it_and_a_view_drops_both():
    given = {"event_time": "at", "freshness": LIMITS}
    assert table_as_auto(as_dbt_reads({"materialized": "table", **given})).items() > given.items()
    assert as_dbt_reads(dict(given)) == {"materialized": "view"}


def test_the_example_in_the_docs(db, run):
    db.execute("create schema raw; create table raw.orders as select 1 order_id, now() - interval '3 hours' updated_at")
    [warning] = run(code_blocks("docs/freshness.md", "sql")[0]).warnings
    assert warning in code_blocks("docs/freshness.md", "text")[0]
