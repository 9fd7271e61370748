"""Reading the history, and judging a table by it and by Airflow's task instances."""

import json
from datetime import datetime, timedelta, timezone

import pytest
from airflow.sdk import DAG, CronDataIntervalTimetable, CronTriggerTimetable, DeltaTriggerTimetable, literal
from airflow.serialization.encoders import encode_timetable
from airflow.serialization.helpers import serialize_template_field

from airflow_incremental import IncrementalError
from airflow_incremental.engine.history import reader
from airflow_incremental.engine.history.reader import Audience
from airflow_incremental.monitoring import databases, overview, schedule, targets
from airflow_incremental.monitoring.dags import Dag, ModelTask
from airflow_incremental.monitoring.health import Table
from airflow_incremental.monitoring.instances import Instance
from airflow_incremental.monitoring.targets import Target
from airflow_incremental.monitoring.writers import Writer
from airflow_incremental.ui import charts

FRIDAY = datetime(2024, 3, 1, 17, 20, tzinfo=timezone.utc)


def timetable(given):
    return json.dumps(encode_timetable(DAG("any", schedule=given).timetable))


def instance(state, at=FRIDAY, run_id="run", map_index=-1, try_number=1, rendered=None, result=None):
    return Instance("dag", "task", run_id, map_index, try_number, state, at, rendered or {}, result or {})


@pytest.fixture
def read(db):
    """The table `t` with its past, as loaded by a task that has these instances."""
    db.execute("create table src as select n as id, timestamp '2024-03-01 17:00' as stamp from generate_series(1, 3) n")

    def table_and_past(*instances, schedule=None):
        writers = [Writer(Dag("dag", timetable(schedule), []), "task", each, None, False, []) for each in instances]
        table = Table("public.t", Target("warehouse", None, "t"), FRIDAY, [], None, writers)
        past = overview.history(table, Audience(), 100)
        table.runs = past.runs
        return table, past

    return table_and_past


def fail(run, sql="select nonsense from src", **options):
    with pytest.raises(IncrementalError):
        run(sql, **{"materialized": "incremental", **options})


def test_old_runs_are_pruned_and_the_resume_point_is_not(db, run, hook, read):
    options = {"unique_key": "id", "checkpoint_column": "id"}
    run(**options)
    run(**options)
    db.execute("update _incremental_runs set finished_at = now() - interval '1 year'")
    fail(run, **options)
    assert hook.get_checkpoint(target="t", column="id") == 3
    result = run(**options)
    assert (result.checkpoint_before, result.rows_read) == (3, 1)
    assert [record.status for record in read()[0].runs] == ["success", "failed"]
    assert hook.get_checkpoint(target="t", column="id") == 3


def test_the_batches_of_a_microbatch_are_one_run(db, run, read):
    options = {"incremental_strategy": "microbatch", "event_time": "stamp", "batch_size": "year", "begin": "2023-01-01"}
    fail(run, "select * from src", checks=["id > 1"], **options)
    assert "progress" in db.column("select status from _incremental_runs")
    assert [record.status for record in read()[0].runs] == ["failed"]
    run(**options)
    table, _ = read()
    assert ([record.rows_inserted for record in table.runs], table.lag) == ([3, 0], timedelta(minutes=20))


def test_failures_never_crowd_out_the_last_success(run, read):
    run(incremental_strategy="append")
    for _ in range(3):
        fail(run)
    target = Target("warehouse", "public", "t")
    answers = databases.ask([target], lambda session, found: reader.latest(session, found, Audience(), 2))
    assert [record.status for record in answers.values[target]] == ["failed", "failed", "success"]


def test_an_overview_opens_the_state_of_an_auto_model_s_last_success_alone(run, read):
    run(incremental_strategy="auto")
    run(incremental_strategy="auto")
    fail(run, incremental_strategy="auto")
    target = Target("warehouse", "public", "t")
    brief = databases.ask([target], lambda session, found: reader.latest(session, found, Audience(), 9)).values[target]
    assert [record.method for record in brief] == [None, "skipped", None]
    assert brief[1].source_changes == {"public.src": 0}
    assert [record.method for record in read()[0].runs] == [None, "skipped", "full"]


def test_a_history_that_the_role_may_not_read_is_that_table_s_problem(db, run, read, make_role, monkeypatch):
    run(incremental_strategy="append")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(make_role()))
    table, _ = read()
    assert table.health == "unreadable"
    assert "permission denied" in str(table.problem)
    assert read(instance("failed"))[0].failure.message == "The task failed. Its log has the cause."


def test_a_difference_that_stays_is_one_event_and_pending_until_it_is_settled(db, run, read):
    run(unique_key="id")
    db.execute("alter table src add note text")
    run(unique_key="id")
    run(unique_key="id")
    assert (read()[0].health, [change.column for change in read()[0].drift]) == ("warning", ["note"])
    run(unique_key="id", on_schema_change="append_new_columns")
    table, past = read()
    assert table.health == "healthy"
    assert [(event.change.action, event.runs) for event in past.schema_events] == [("add", 1), ("skip", 2)]


def test_lag_is_known_for_a_time_and_not_for_a_number_that_looks_like_a_date(run, read):
    run(checkpoint_column="stamp")
    assert read()[0].lag == timedelta(minutes=20)
    run("select 20240301 as id", checkpoint_column="id", full_refresh=True)
    assert (read()[0].checkpoint, read()[0].lag) == ("20240301", None)


def test_a_failed_check_shows_whether_or_not_it_stopped_the_run(run, read):
    run(checks=[{"sql": "id > 1", "severity": "warn"}], incremental_strategy="append")
    table, _ = read()
    assert (table.health, ["id > 1" in check for check in table.failed_checks]) == ("warning", [True])
    fail(run, "select * from src", checks=["id > 2"])
    table, _ = read()
    assert (table.health, ["id > 2" in check for check in table.failed_checks]) == ("failing", [True])


def test_the_drift_that_failed_a_run_is_pending(db, run, read):
    run(incremental_strategy="append")
    db.execute("alter table src drop stamp")
    fail(run, "select * from src")
    assert [(change.column, change.kind) for change in read()[0].drift] == [("stamp", "removed")]


def test_a_column_that_a_run_would_have_added_is_no_drift(db, run, read):
    run(incremental_strategy="append")
    db.execute("alter table src add note text")
    fail(run, "select * from src", on_schema_change="append_new_columns", checks=["id > 1"])
    table, _ = read()
    assert (table.health, [change.action for change in table.runs[0].changes], table.drift) == ("failing", ["add"], [])


def test_a_column_that_a_batch_added_is_in_the_schema_history_although_its_run_failed(db, run, read):
    options = {"incremental_strategy": "microbatch", "event_time": "stamp", "batch_size": "year", "begin": "2023-01-01"}
    run(**options)
    db.execute("alter table src add note text")
    options |= {"on_schema_change": "append_new_columns", "backfill": ("2023-01-01", "2025-01-01")}
    fail(run, "select * from src", checks=["id > 1"], **options)
    assert "note" in db.types()
    assert [event.change.action for event in read()[1].schema_events if event.succeeded] == ["add"]


def test_a_backfill_leaves_the_checkpoint_and_a_stale_table_stale(db, run, read):
    run(unique_key="id", checkpoint_column="stamp")
    db.execute("update _incremental_runs set finished_at = now() - interval '3 days'")
    run(unique_key="id", checkpoint_column="stamp", backfill=("2024-01-01", "2024-02-01"))
    table, _ = read(None, schedule="@daily")
    table.now = datetime.now(timezone.utc)
    assert (table.last_success.mode, table.checkpoint, table.health) == ("backfill", "2024-03-01T17:00:00", "stale")
    table, _ = read()
    del table.runs[1:]
    assert table.checkpoint == "2024-03-01T17:00:00"


def test_a_failed_window_of_a_mapped_task_is_not_hidden_by_one_that_ends_later(db, run, read):
    fail(run)
    run(incremental_strategy="append")
    db.execute("""update _incremental_runs
        set (dag_id, run_id, task_id, map_index, try_number) = ('dag', 'run', 'task', (status = 'success')::int, 1)""")
    windows = instance("failed", map_index=0), instance("success", FRIDAY + timedelta(hours=1), map_index=1)
    table, _ = read(*windows)
    assert (table.health, table.writer.instance) == ("failing", windows[0])
    assert "nonsense" in table.failure.message
    run(incremental_strategy="append")
    assert read(*windows)[0].health == "healthy"


def test_a_table_leads_to_a_task_that_can_rebuild_it(run, read):
    run(incremental_strategy="append")
    window = instance("success", FRIDAY + timedelta(hours=1), "later", rendered={"backfill": ["a", "b"]})
    assert read(window, instance("success"))[0].writer.instance.run_id == "run"


@pytest.mark.parametrize(
    ("state", "hours_later", "health"),
    [("failed", 1, "failing"), ("up_for_retry", 1, "failing"), ("failed", -1, "healthy"), ("running", 1, "healthy")],
)
def test_an_unrecorded_failure_counts_until_something_succeeds(run, read, state, hours_later, health):
    run(incremental_strategy="append")
    assert read(instance(state, datetime.now(timezone.utc) + timedelta(hours=hours_later)))[0].health == health


@pytest.mark.parametrize(("try_number", "message"), [(1, "nonsense"), (2, "recorded no error")])
def test_a_recorded_error_is_shown_only_for_its_own_try(db, run, read, try_number, message):
    fail(run)
    db.execute("""update _incremental_runs
        set (dag_id, run_id, task_id, map_index, try_number) = ('dag', 'run', 'task', -1, 1)""")
    assert message in read(instance("failed", try_number=try_number))[0].failure.message


@pytest.mark.parametrize(
    ("given", "stale_at"),
    [
        ("@hourly", "03-01 19:00"),
        (CronDataIntervalTimetable("@hourly", "UTC"), "03-01 19:00"),
        (CronTriggerTimetable("0 9-17 * * 1-5", timezone="UTC"), "03-04 10:00"),
        (CronTriggerTimetable("@daily", timezone="Asia/Tokyo"), "03-03 15:00"),
        (timedelta(hours=2), "03-01 21:20"),
        (DeltaTriggerTimetable(timedelta(hours=2)), "03-01 21:20"),
        ("@once", None),
        (None, None),
    ],
)
def test_a_table_is_stale_once_two_scheduled_runs_have_come_due(given, stale_at):
    found = schedule.stale_at(timetable(given), FRIDAY)
    assert (found and f"{found.astimezone(timezone.utc):%m-%d %H:%M}") == stale_at


@pytest.mark.parametrize("target", ["{{ params.schema }}.t", lambda context, jinja_env: "s.t", literal("s.t")])
def test_a_target_that_airflow_has_yet_to_resolve_names_no_table(target):
    task = ModelTask("task", {"conn_id": "c", "target": serialize_template_field(target, "target")})
    assert targets.loads(task, [], [])[0].target is None
    assert targets.loads(task, [instance("success", result={"target": "s.t"})], [])[0].target == Target("c", "s", "t")


def mapped_success(run_id, map_index, target):
    rendered = {"conn_id": "c", "target": target}
    return instance("success", FRIDAY, run_id, map_index, rendered=rendered, result={"target": f"s.{target}"})


@pytest.mark.parametrize(
    ("now", "labels"),
    [
        (instance("upstream_failed"), ["s.a", "s.b"]),
        (instance("failed", map_index=1), ["s.b"]),
        (instance("failed", map_index=1, rendered={"conn_id": "c", "target": "A"}), ["s.a"]),
        (instance("failed", map_index=1, rendered={"conn_id": "c", "target": "new"}), ["new"]),
        (instance("failed", map_index=1, rendered={"conn_id": "c", "target": "a", "schema": "x"}), ["x.a"]),
        (instance("failed", map_index=3), [None]),
    ],
)
def test_the_tables_of_a_mapped_task_that_reported_none(now, labels):
    earlier = [mapped_success("last", 0, "a"), mapped_success("last", 1, "b"), mapped_success("first", 2, "gone")]
    loads = targets.loads(ModelTask("task", {}), [now], earlier)
    assert [load.target and load.target.label for load in loads] == labels


def test_a_rebuild_s_bar_is_cut_so_that_ordinary_runs_show(db, run, read):
    run("select generate_series(1, 1000) as id", incremental_strategy="append")
    run("select generate_series(1, 3) as id", incremental_strategy="append")
    chart = charts.rows(read()[0].runs)
    assert chart.top == 4
    assert [[(piece.kind, piece.height) for piece in bar.pieces] for bar in chart.bars] == [
        [("inserted", 75)],
        [("inserted", 100), ("cut", 2.5)],
    ]
