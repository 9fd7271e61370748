import pytest

from airflow_incremental import IncrementalError

pytestmark = pytest.mark.repeat_remotely

MONTHLY = {"partition_by": {"column": "at", "interval": "month"}}
KEYED = {**MONTHLY, "unique_key": "id", "checkpoint_column": "v"}


@pytest.fixture(autouse=True)
def source(db):
    db.execute("create table src (id int, at timestamptz, note varchar(5), v int)")
    db.execute("insert into src values (1, '2024-01-31 23:00Z', 'a', 1), (2, '2024-03-01 00:00Z', 'b', 2)")
    db.execute(f"alter database {db.value('select current_database()')} set timezone = 'Asia/Tokyo'")


def homes(db):
    return dict(db.rows("select id, tableoid::regclass::text from t"))


def assert_mirrored(db):
    assert db.rows("select * from t order by id") == db.rows("select * from src order by id")


@pytest.mark.parametrize(
    "options", [KEYED, {**KEYED, "incremental_strategy": "delete+insert"}, {**MONTHLY, "checkpoint_column": "v"}]
)
def test_partitions_appear_as_rows_need_them(db, run, options):
    run(**options)
    assert homes(db) == {1: "t_202401", 2: "t_202403"}
    db.execute("insert into src values (3, null, 'c', 3), (4, 'infinity', 'd', 4), (5, '1999-12-01Z', 'e', 5)")
    assert run(**options).rows_inserted == 3
    db.execute("insert into src values (6, '2024-02-01Z', 'f', 6)")
    run(**options)
    assert list(homes(db).values()).count("t_default") == 2
    assert (homes(db)[5], homes(db)[6]) == ("t_199912", "t_202402")
    assert_mirrored(db)


def test_a_row_moves_and_the_other_partitions_are_not_written(db, run):
    run(**KEYED)
    untouched = db.rows("select xmin::text, ctid from t where id = 2")
    for version, moment in enumerate(["2024-05-05", None, "2024-01-05"], start=3):
        db.execute("update src set at = %s, v = %s where id = 1", [moment, version])
        result = run(**KEYED)
        assert (result.rows_inserted, result.rows_updated) == (0, 1)
        assert_mirrored(db)
    assert db.rows("select xmin::text, ctid from t where id = 2") == untouched


def test_schema_changes_and_indexes_reach_every_partition(db, run):
    run(**KEYED)
    db.execute("alter table src add extra int, alter note type text")
    db.execute("insert into src values (3, '2024-04-02', 'far too long', 3, 1)")
    run(on_schema_change="sync_all_columns", indexes=[{"columns": ["extra"]}], **KEYED)
    assert_mirrored(db)
    assert db.value("select count(*) from pg_indexes where indexdef like '%(extra)'") == 4


def test_a_full_refresh_keeps_the_table_partitioned(db, run):
    run(**KEYED)
    db.execute("create view on_t as select id from t; alter table src add extra int; delete from src where id = 1")
    db.execute("update src set at = '2023-01-05'; insert into src values (3, null, 'c', 0)")
    assert run(full_refresh=True, **KEYED).mode == "full_refresh"
    assert homes(db) == {2: "t_202301", 3: "t_default"}
    assert_mirrored(db)


def test_a_full_refresh_partitions_a_plain_table(db, run, make_role):
    reader = make_role()
    run(**{**KEYED, "partition_by": None})
    db.execute(f"create view on_t as select id from t; create index own on t (note); grant select on t to {reader}")
    with pytest.raises(IncrementalError, match="Rebuild it with full_refresh"):
        run(**KEYED)
    run(full_refresh=True, **KEYED)
    assert homes(db) == {1: "t_202401", 2: "t_202403"}
    assert db.column("select id from on_t order by 1") == [1, 2]
    assert db.value(f"select has_table_privilege('{reader}', 't', 'select') and to_regclass('own') is not null")


def test_a_table_with_a_trigger_is_not_partitioned_at_its_cost(db, run):
    run(incremental_strategy="append")
    db.execute(
        "create trigger kept before update on t for each row execute function suppress_redundant_updates_trigger()"
    )
    with pytest.raises(IncrementalError, match="would lose trigger kept"):
        run(full_refresh=True, **MONTHLY)


def test_a_partition_is_no_way_round_the_table_s_grants(db, run, make_role):
    outsider = make_role()
    db.execute(f"alter default privileges grant select on tables to {outsider}")
    run(grants={"select": []}, **KEYED)
    assert not db.value(f"select has_table_privilege('{outsider}', 't_202401', 'select')")


@pytest.mark.parametrize("column_type", ["timestamptz", "timestamp", "date"])
def test_another_interval_fills_in_around_the_partitions_there_are(db, run, column_type):
    db.execute(f"alter table src alter at type {column_type}; create table t_2024 ()")
    run(**KEYED)
    db.execute("insert into src values (3, '2024-02-10', 'c', 3), (4, '2024-12-10', 'd', 4), (5, '2024-01-10', 'e', 5)")
    run(**{**KEYED, "partition_by": {"column": "at", "interval": "year"}})
    assert_mirrored(db)
    assert len(set(homes(db).values())) == 4


def test_a_reader_of_other_partitions_does_not_hold_up_a_new_one(db, run):
    run(**KEYED)
    db.begin("select * from t")
    db.execute("insert into src values (3, '2024-04-02', 'c', 3)")
    assert run(lock_wait=0, **KEYED).rows_inserted == 1


def test_microbatch_snapshots_and_deletes_work_on_partitions(db, run):
    batched = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "month", "begin": "2024-01-01"}
    models = {
        "batched": {**MONTHLY, **batched, "concurrent_batches": 2, "backfill": ("2024-01-01", "2024-06-01")},
        "dated": {**MONTHLY, "materialized": "snapshot", "unique_key": "id", "strategy": "check", "check_cols": "all"},
        "pruned": {**KEYED, "hard_deletes": "delete"},
    }
    for change in ("select", "delete from src where id = 1; update src set at = '2024-05-05', v = 3"):
        db.execute(change)
        for target, options in models.items():
            run(target=target, allow_empty=True, **options)
    assert db.rows("select * from batched") == db.rows("select * from pruned") == db.rows("select * from src")
    assert db.value("select count(*) from dated") == 3


@pytest.mark.parametrize(
    ("sql", "partition_by", "expected"),
    [
        ("select * from src", {"column": "id"}, "cannot be cut into windows"),
        ("select * from src", {"column": "at", "interval": "monthly"}, "Did you mean 'month'"),
        ("select * from src", "at", "keys from: column, interval"),
        ("select current_date + generate_series(0, 1000) as at", {"column": "at", "interval": "day"}, "than 1,000"),
    ],
)
def test_a_bad_option(run, sql, partition_by, expected):
    with pytest.raises(IncrementalError, match=expected):
        run(sql, partition_by=partition_by, incremental_strategy="append")
