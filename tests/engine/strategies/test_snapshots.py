from datetime import datetime

import pytest

from airflow_incremental import IncrementalError

pytestmark = pytest.mark.repeat_remotely

SNAPSHOT = {"materialized": "snapshot", "unique_key": "id"}
BY_TIME = {**SNAPSHOT, "strategy": "timestamp", "updated_at": "updated_at"}
BY_VALUE = {**SNAPSHOT, "strategy": "check", "check_cols": ["status"]}
# Only a query that is more than a scan of one table has all its rows staged.
STAGED = {**BY_VALUE, "sql": "select distinct * from src"}
EACH_WAY = pytest.mark.parametrize("options", [BY_TIME, BY_VALUE, STAGED], ids=["timestamp", "check", "staged"])


@pytest.fixture(autouse=True)
def source(db):
    db.execute("create table src (id int, status text, updated_at timestamp)")
    db.execute("insert into src values (1, 'new', '2024-01-01'), (2, null, '2024-01-01'), (null, 'odd', '2024-01-01')")


def change(db, status, key=1):
    db.execute("update src set status = %s, updated_at = updated_at + interval '1 day' where id = %s", [status, key])


def history(db, key=1, column="status"):
    return db.column(f"select {column} from t where id = {key} order by dbt_valid_from")


def assert_unbroken(db, *, allow_absence=False):
    assert not db.rows(f"""
        select * from (select *, lead(dbt_valid_from) over (partition by id order by dbt_valid_from) as next from t) v
        where dbt_valid_to <= dbt_valid_from or next is not null and dbt_valid_to is null or dbt_valid_to > next
            or {not allow_absence} and dbt_valid_to is distinct from next""")
    assert db.value("select count(*) = count(distinct dbt_scd_id) from t")


@EACH_WAY
def test_each_change_is_a_version_also_back_to_an_earlier_value(db, run, options):
    assert run(**options).rows_inserted == 3
    for status in ("paid", None, "new"):
        change(db, status)
        result = run(**options)
        assert (result.rows_inserted, result.rows_updated, result.rows_unchanged) == (0, 1, 2)
    assert run(**options).rows_unchanged == 3
    assert history(db) == ["new", "paid", None, "new"]
    assert_unbroken(db)


def test_the_columns_and_ids_are_dbt_s(db, run):
    run(**BY_TIME)
    assert list(db.types())[3:] == ["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to"]
    start, scd_id = datetime(2024, 1, 1), db.value("select md5('1|2024-01-01 00:00:00')")
    assert db.rows("select * from t where id = 1") == [(1, "new", start, scd_id, start, start, None)]


@EACH_WAY
@pytest.mark.parametrize(("action", "versions"), [("invalidate", 2), ("new_record", 3)])
def test_a_deleted_key_comes_back_unchanged(db, run, options, action, versions):
    run(**options)
    db.execute("delete from src where id = 1")
    assert run(hard_deletes=action, **options).rows_deleted == 1
    assert run(hard_deletes=action, **options).rows_deleted == 0
    current = db.value("select count(*) from t where id = 1 and dbt_valid_to is null")
    assert current == (action == "new_record")
    db.execute("insert into src values (1, 'new', '2024-01-01')")
    assert run(hard_deletes=action, **options).rows_inserted == 1
    assert history(db) == ["new"] * versions
    if action == "new_record":
        assert history(db, column="dbt_is_deleted") == [None, "True", "False"]
    change(db, "paid")
    run(hard_deletes=action, **options)
    assert history(db)[versions:] == ["paid"]
    assert_unbroken(db, allow_absence=action == "invalidate")


@EACH_WAY
def test_a_deleted_key_stays_current_by_default_and_an_empty_source_is_refused(db, run, options):
    run(**options)
    db.execute("delete from src")
    assert run(**options).rows_deleted == 0
    with pytest.raises(IncrementalError, match="the source is empty"):
        run(hard_deletes="invalidate", **options)


def test_a_new_column_makes_a_version_only_where_it_has_a_value(db, run):
    options = {**BY_VALUE, "check_cols": "all"}
    run(**options)
    db.execute("alter table src add note json; update src set note = '{}' where id = 1")
    assert run(**options).rows_updated == 1
    assert history(db, column="note") == [None, {}]
    db.execute("alter table src drop status")
    assert run(**options).rows_updated == 0
    assert_unbroken(db)


@EACH_WAY
@pytest.mark.parametrize("column_type", ["timestamp", "timestamptz", "date"])
def test_the_session_s_zone_does_not_matter(db, run, options, column_type):
    db.execute(f"alter table src alter updated_at type {column_type}")
    for zone in ("Pacific/Auckland", "America/Los_Angeles", "Asia/Tokyo"):
        db.execute(f"alter database {db.value('select current_database()')} set timezone = '{zone}'")
        change(db, zone)
        run(hard_deletes="new_record", **options)
    db.execute("delete from src where id = 1")
    run(hard_deletes="new_record", **options)
    assert len(history(db)) == 4
    assert_unbroken(db)
    db.execute("set timezone = 'UTC'")
    assert db.value("select max(dbt_valid_from) between now() - interval '1 hour' and now() from t")


def test_a_missing_or_future_time_breaks_no_history(db, run):
    db.execute("update src set updated_at = case id when 1 then null else timestamp '2090-01-01' end")
    run(hard_deletes="new_record", **BY_TIME)
    assert run(hard_deletes="new_record", **BY_TIME).rows_unchanged == 3
    db.execute("update src set updated_at = '2020-01-01', status = 'dated' where id = 1; delete from src where id = 2")
    run(hard_deletes="new_record", **BY_TIME)
    assert (history(db), history(db, 2, "dbt_is_deleted")) == (["new", "dated"], ["False", "True"])
    assert_unbroken(db)


@EACH_WAY
@pytest.mark.parametrize("is_first", [True, False])
def test_duplicate_keys_fail(db, run, options, is_first):
    if not is_first:
        run(**options)
    db.execute("insert into src values (1, 'twin', '2024-02-01')")
    with pytest.raises(IncrementalError, match=r"(?s)1 key occurs more than once.*id=1"):
        run(**options)
    assert ("t" in db.tables()) != is_first


def test_a_table_begun_elsewhere_in_a_zone_ahead_of_utc_carries_on(db, run):
    db.execute("""
        create table t as select *, md5(id::text) as dbt_scd_id, ahead as dbt_updated_at, ahead as dbt_valid_from,
            null::timestamp as dbt_valid_to from src, timezone('Asia/Tokyo', now()) ahead;
        alter table t drop ahead""")
    change(db, "paid")
    assert run(**BY_VALUE).rows_updated == 1
    assert history(db) == ["new", "paid"]
    assert db.value("select count(*) from t where dbt_valid_to <= dbt_valid_from") == 0


def test_other_names_and_an_open_end(db, run):
    options = {**BY_TIME, "snapshot_meta_column_names": {"dbt_valid_to": "until"}}
    run(dbt_valid_to_current="'9999-12-31'", **options)
    change(db, "paid")
    with pytest.raises(IncrementalError, match="set dbt_valid_to_current"):
        run(**options)
    run(dbt_valid_to_current="'9999-12-31'", **options)
    assert history(db, column="until") == [datetime(2024, 1, 2), datetime(9999, 12, 31)]


@EACH_WAY
def test_a_full_refresh_keeps_the_history(db, run, options):
    run(**options)
    change(db, "paid")
    assert run(full_refresh=True, **options).mode == "incremental"
    assert history(db) == ["new", "paid"]


def test_checks_see_the_current_rows(db, run):
    run(checks={"unique": "id"}, **BY_TIME)
    change(db, "paid")
    assert run(checks={"unique": "id"}, **BY_TIME).rows_updated == 1


def test_an_ordinary_table_is_not_taken_for_a_snapshot(run):
    run(materialized="table")
    with pytest.raises(IncrementalError, match="is not a snapshot"):
        run(**BY_TIME)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (SNAPSHOT, "a snapshot needs the option strategy"),
        ({**SNAPSHOT, "strategy": "timestamp"}, "needs the option updated_at"),
        ({**SNAPSHOT, "strategy": "check"}, "needs the option check_cols"),
        ({**BY_TIME, "updated_at": "id"}, "Cast it to a timestamp"),
        ({**BY_TIME, "hard_deletes": "delete"}, "Use 'invalidate' or 'new_record'"),
        ({**BY_TIME, "on_schema_change": "sync_all_columns"}, "would throw away"),
        ({"strategy": "timestamp"}, "use materialized='snapshot'"),
    ],
)
def test_a_bad_option(run, options, expected):
    with pytest.raises(IncrementalError, match=expected):
        run(**options)


def test_a_nearer_open_end_is_not_taken_for_a_closed_row(db, run):
    sql = "select *, 1 as was_live, 2 as free_from from src"
    run(sql, dbt_valid_to_current="'2099-12-31'", **BY_TIME)
    with pytest.raises(IncrementalError, match="set dbt_valid_to_current"):
        run(sql, **BY_TIME)


@pytest.mark.parametrize("stamp", ["'2023-06-01'", "null"])
@pytest.mark.parametrize("sql", ["select * from src", STAGED["sql"]])
def test_a_change_whose_stamp_steps_back_is_a_version(db, run, sql, stamp):
    run(sql, **BY_TIME)
    db.execute(f"update src set status = 'restored', updated_at = {stamp} where id = 1")
    assert [run(sql, **BY_TIME).rows_updated for _ in range(2)] == [1, 0]
    db.execute("update src set status = 'paid', updated_at = '2023-07-01' where id = 1")
    assert [run(sql, **BY_TIME).rows_updated for _ in range(2)] == [1, 0]
    assert history(db) == ["new", "restored", "paid"]
    assert_unbroken(db)


def test_versions_that_were_dated_by_their_runs_are_not_taken_for_stamps_that_stepped_back(run):
    run(**BY_VALUE)
    assert run(**BY_TIME).rows_unchanged == 3
