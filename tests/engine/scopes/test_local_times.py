"""Microbatch on event times that late rows, or the clocks of other zones, put outside the lookback."""

from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from airflow_incremental.engine.scopes import schedule

# An hour before the clocks in Los Angeles go back, from 02:00 to 01:00.
NIGHT = datetime(2024, 11, 3, 8, tzinfo=timezone.utc)
HOURLY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "hour", "begin": "2024-11-02 22:00"}
IN_BATCH = "at >= '{{ model.batch.event_time_start }}' and at < '{{ model.batch.event_time_end }}'"


class Clock:
    now = NIGHT


@pytest.fixture
def clock(monkeypatch):
    """The time of the next run, since the server's clock cannot be set."""
    clock, due = Clock(), schedule.due
    monkeypatch.setattr(schedule, "due", lambda run, decision, _: due(run, decision, clock.now))
    return clock


def stamp(db, moment, zone):
    db.execute("insert into src (at) values (%s)", [moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)])


def test_the_default_of_a_server_in_los_angeles(db, run):
    db.execute("set timezone = 'America/Los_Angeles'; create table src (id serial, at timestamp default now())")
    options = {**HOURLY, "begin": str(datetime.now(timezone.utc) - timedelta(hours=10))}
    for total in (100, 200):
        db.execute("insert into src select from generate_series(1, 100)")
        run(**options)
        assert db.value("select count(*) from t") == total


@pytest.mark.repeat_remotely
@pytest.mark.parametrize(
    ("zone", "batches"),
    [("America/Los_Angeles", "UTC"), ("Asia/Kolkata", "UTC"), ("America/Los_Angeles", "America/Los_Angeles")],
)
def test_hourly_totals_keep_up_through_the_night_the_clocks_go_back(db, run, clock, zone, batches):
    db.execute("create table src (at timestamp)")
    sql = f"select date_trunc('hour', at) as at, count(*) from src where {IN_BATCH} group by 1"
    for minutes in (20, 50, 80, 130):
        clock.now = NIGHT + timedelta(minutes=minutes)
        stamp(db, clock.now, zone)
        run(sql, batch_timezone=batches, **HOURLY)
        assert db.value("select sum(count) from t") == db.value("select count(*) from src")


@pytest.mark.repeat_remotely
def test_a_total_that_is_dated_by_its_batch_does_not_pass_for_the_source_s_clock(db, run, clock):
    db.execute("create table src (at timestamp)")
    sql = f"select '{{{{ model.batch.event_time_start }}}}'::timestamp as at, count(*) from src where {IN_BATCH}"
    for total in (1, 2):
        stamp(db, clock.now, "America/Los_Angeles")
        run(sql, **HOURLY)
        assert db.value("select sum(count) from t") == total


@pytest.mark.repeat_remotely
def test_a_query_need_not_work_for_a_batch_that_is_yet_to_come(db, run, clock):
    db.execute("create table src as select generate_series(timestamp '2024-11-02 20:00', '2024-11-03 08:00', '1h') at")
    sql = f"select min(at) as at, 100 / count(*) as share from src where {IN_BATCH}"
    assert [run(sql, **HOURLY).rows_inserted for _ in range(2)] == [11, 0]


def test_one_column_may_hold_the_times_of_several_zones(db, run, clock):
    db.execute("create table src (at timestamp)")
    for hours in (0, 1, 14):
        stamp(db, clock.now, "Pacific/Honolulu")
        clock.now = NIGHT + timedelta(hours=hours)
        stamp(db, clock.now, "UTC")
        run(**HOURLY)
        assert db.rows("table t order by 1") == db.rows("table src order by 1")


@pytest.mark.parametrize(("zone", "hour"), [("Pacific/Honolulu", 8), ("Pacific/Auckland", 15)])
def test_a_date_of_another_zone(db, run, clock, zone, hour):
    db.execute("create table src (at date)")
    clock.now = NIGHT.replace(hour=hour)
    for total in (1, 2):
        stamp(db, clock.now, zone)
        run(**{**HOURLY, "batch_size": "day"}, lookback=0)
        assert db.value("select count(*) from t") == total


def test_a_column_in_the_batches_zone_has_no_more_windows_replaced(db, run, clock):
    db.execute("create table src (at timestamp, note text default 'old')")
    for hours in range(5):
        stamp(db, NIGHT - timedelta(hours=hours), "UTC")
    clock.now += timedelta(minutes=30)
    run(**HOURLY)
    db.execute("update src set note = 'new'; delete from src where at < '2024-11-03 06:00'")
    assert run(**HOURLY).rows_read == 2
    assert db.column("select note from t order by at") == ["old"] * 3 + ["new"] * 2


def test_a_row_may_show_up_a_quarter_of_an_hour_late_without_a_lookback(db, run, clock):
    db.execute("create table src (at timestamptz); insert into src values (%s)", [NIGHT])
    clock.now += timedelta(minutes=13)
    run(lookback=0, **HOURLY)
    db.execute("insert into src values (%s)", [NIGHT - timedelta(minutes=1)])
    clock.now += timedelta(minutes=30)
    assert run(lookback=0, **HOURLY).rows_inserted == 1
    assert run(lookback=0, **HOURLY).rows_read == 1


def test_a_day_that_starts_after_midnight_is_a_whole_day(db, run, clock):
    db.execute("create table src as select date '2024-09-08' as at")
    clock.now = datetime(2024, 9, 9, 12, tzinfo=timezone.utc)
    options = {**HOURLY, "batch_size": "day", "begin": "2024-09-07", "batch_timezone": "America/Santiago"}
    assert run(**options).rows_inserted == 1
