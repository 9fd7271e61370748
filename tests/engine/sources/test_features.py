"""Windows, deletes and snapshots from MariaDB, MySQL and SQLite, whose selections are not Postgres's SQL."""

from datetime import datetime, timedelta, timezone

import pytest

from airflow_incremental import IncrementalError

pytestmark = pytest.mark.parametrize("app", ["mariadb", "mysql", "sqlite"], indirect=True)
KEYED = {"unique_key": ["id", "region"], "checkpoint_column": "at"}
TODAY = datetime.now(timezone.utc).date()


@pytest.fixture(autouse=True)
def src(app):
    app.execute("""
        create table src (id integer, region varchar(9), at datetime, gone smallint default 0);
        insert into src (id, region, at) values (1, 'a', '2024-01-01 00:00:00'), (2, null, '2024-01-01T23:59:59'),
            (3, 'it''s', '2024-01-02'), (4, 'a', '2024-01-03 12:00:00'), (5, 'a', '2024-01-04 12:00:00')""")


def ids(db):
    return db.column("select id from t order by id")


def test_microbatch_with_batches_side_by_side(db, app, pull):
    days = [TODAY - timedelta(days=n) for n in (4, 3, 2, 1)]
    for number, day in enumerate(days, start=6):
        app.execute(f"insert into src (id, at) values ({number}, '{day}'), ({number}, '{day}T23:59:59')")
    batches = {"event_time": "at", "batch_size": "day", "begin": str(days[1]), "batch_timezone": "Asia/Tokyo"}
    model = {"incremental_strategy": "microbatch", "concurrent_batches": 2, **batches}
    assert pull(**model).rows_read == 6
    assert pull(**model, full_refresh=True).rows_read == 6
    assert ids(db) == [7, 7, 8, 8, 9, 9]


@pytest.mark.parametrize(("column", "window"), [("at", ("2024-01-01", "2024-01-02")), ("id", ("1", "3"))])
def test_a_backfill_replaces_its_window(db, app, pull, column, window):
    pull(checkpoint_column=column)
    app.execute("update src set gone = 7")
    assert pull(checkpoint_column=column, backfill=window).rows_read == 2
    assert db.column("select gone from t order by id") == [7, 7, 0, 0, 0]


def test_deleted_rows_go_and_missing_keys_are_fetched(db, app, pull):
    model = {**KEYED, "hard_deletes": "delete", "deleted_column": "gone"}
    pull(**model)
    db.execute("delete from t where id in (2, 3)")
    app.execute("delete from src where id = 1;\n update src set gone = 1 where id = 4")
    pull(**model)
    assert ids(db) == [2, 3, 5]


@pytest.mark.parametrize("missing", [1000, 1001])
def test_many_missing_keys(db, app, pull, missing):
    pull(**KEYED)
    app.execute("insert into src (id, at) values " + ", ".join(f"({-n}, '2020-01-01')" for n in range(missing)))
    assert pull(**KEYED, hard_deletes="delete").rows_inserted == missing


def test_a_snapshot(db, app, pull):
    model = {"materialized": "snapshot", "unique_key": "id", "strategy": "timestamp", "updated_at": "at"}
    pull(**model, hard_deletes="invalidate")
    app.execute("update src set at = '2024-02-01' where id = 1;\n delete from src where id = 2")
    pull(**model, hard_deletes="invalidate")
    assert db.column("select id from t where dbt_valid_to is not null order by id") == [1, 2]
    assert ids(db) == [1, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_a_batch_filter_that_the_source_would_misread_is_refused(app, pull, zone):
    app.execute(f"insert into src (id, at) values (6, '{TODAY - timedelta(days=1)} 00:00:00')")
    sql = "select * from src where at >= '{{ model.batch.event_time_start }}'"
    batches = {"event_time": "at", "batch_size": "day", "begin": str(TODAY - timedelta(days=1)), "batch_timezone": zone}
    if app.kind != "sqlite" and zone == "UTC":
        assert pull(sql, incremental_strategy="microbatch", **batches).rows_inserted == 1
    else:
        with pytest.raises(IncrementalError, match=r"a time from model\.batch has a UTC offset"):
            pull(sql, incremental_strategy="microbatch", **batches)
