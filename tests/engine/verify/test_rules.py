"""What counts as wrong, as pending and as kept on purpose, for each kind of model."""

import pytest

from airflow_incremental import IncrementalError

also_remotely = pytest.mark.repeat_remotely

MERGE = {"unique_key": "id", "checkpoint_column": "at"}
BATCHES = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": "2024-01-01"}
SNAPSHOT = {"materialized": "snapshot", "unique_key": "id", "strategy": "timestamp", "updated_at": "at"}
FILTERED = "select * from src {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
NEW_ROW = "insert into src values (21, 1, 'v21', 'w21', now())"
DAMAGE = "delete from t where id = 3; update t set v = 'x' where id = 4"


@also_remotely
def test_a_merge_tells_wrong_from_pending_from_kept(db, load, log):
    model = load(**MERGE)
    db.execute(f"{DAMAGE}; {NEW_ROW}; update src set v = 'new', at = now() where id = 5; delete from src where id = 6")

    found = model.verify()

    assert (found.matches, found.missing, found.extra, found.different) == (False, 1, 0, 1)
    assert (found.columns, found.pending, found.kept, found.rows) == ({"v": 1}, 2, 1, 19)
    assert {"Missing, for example: id=3", "Different, for example: id=4"} <= set(log)
    assert model.counts(repair=True) == {"missing": 1, "different": 1, "pending": 2, "kept": 1, "repaired": 2}
    assert model.run().rows_inserted == 1
    assert model.counts() == {"kept": 1} and not model.verify().notes
    db.execute("insert into t (id) values (99)")
    assert "kept were written after the last run" in model.verify().notes[0]


@also_remotely
def test_a_late_row_is_pending_and_a_deleted_one_is_missing(db, load):
    model = load(**MERGE)
    db.execute("insert into src select 21, 1, 'late', 'w', max(at) - interval '2 s' from src")
    assert model.counts() == {"pending": 1}
    model.run()

    db.execute("delete from t where id = 21")

    assert model.counts() == {"missing": 1}
    # The run that brings the row back counts it a second time, until a verify has counted the table.
    model.run()
    assert model.counts() == {}
    db.execute("insert into src select 22, 1, 'late', 'w', max(at) - interval '3 s' from src")
    assert model.counts() == {"pending": 1}


def test_within_the_lookback_a_source_write_is_pending_and_an_edit_is_not(db, load):
    model = load(**MERGE, lookback="5 days")
    db.execute("update src set v = 'unstamped' where id in (2, 19); update t set w = 'x' where id = 18")

    found = model.verify()

    assert (found.different, found.columns, found.pending) == (2, {"v": 1, "w": 1}, 1)


def test_deleting_the_newest_rows_does_not_make_them_pending(db, load):
    model = load(**MERGE)
    db.execute(f"delete from t where id > 17; {NEW_ROW}")
    assert model.counts() == {"missing": 3, "pending": 1}


def test_after_a_change_of_query_nothing_counts_as_pending(db, load):
    model = load(**MERGE)
    db.execute(NEW_ROW)
    model.arguments["sql"] = "select * from src where id > 0"

    found = model.verify()

    assert (found.missing, found.pending) == (1, 0)
    assert "as pending, because the query or its key changed" in found.notes[0]


def test_the_newest_of_a_key_wins_and_columns_that_a_merge_leaves_alone_are_no_fault(db, load):
    model = load(**MERGE, merge_exclude_columns="w")
    db.execute("insert into src values (1, 1, 'second', 'other', now())")
    model.run()

    found = model.verify()

    assert (found.matches, found.pending, found.notes) == (True, 0, ["Not compared: w (not updated by the merge)."])


@pytest.mark.parametrize(
    "stamp", ["now()", "current_timestamp::date", "'{{ run_started_at }}'::timestamptz", "'{{ invocation_id }}'"]
)
def test_stamps_are_not_compared(db, load, stamp):
    model = load(f"with s as (select *, {stamp} as s from src) select * from s", **MERGE, batch_timestamp_column="b")
    db.execute("update t set s = null, b = null")
    assert model.verify().matches


def test_a_column_that_only_mentions_the_clock_is_compared(db, load):
    model = load("select *, at < now() as is_past from src", **MERGE)
    db.execute("update t set is_past = false where id = 1")
    assert model.verify().columns == {"is_past": 1}


def test_a_new_column_is_left_out_under_ignore_and_else_compared(db, load):
    model = load(**MERGE)
    db.execute("alter table src add n int; update src set n = 1 where id = 2")

    assert model.verify().notes == ["Not compared: n (left out by on_schema_change='ignore')."]
    assert model.counts(on_schema_change="append_new_columns", repair=True) == {"different": 1, "repaired": 1}
    assert db.rows("select id, n from t where n is not null") == [(2, 1)]


@also_remotely
def test_types_that_were_cast_invent_no_difference(db, load):
    db.execute('create table t (id bigint, n numeric(8, 3), c varchar(9) collate "C", d date, l int, at timestamptz)')
    sql = "select id, id / 4.0::numeric(4,2) as n, v as c, '2024-01-01' as d, id::text as l, at from src"
    model = load(sql, **MERGE)
    assert model.verify().matches
    db.execute("update t set l = 0, n = 0 where id = 2")
    assert model.verify().columns == {"n": 1, "l": 1}


@pytest.mark.parametrize("action", ["delete", "mark"])
def test_under_hard_deletes_a_dropped_key_is_pending_and_a_planted_one_is_extra(db, load, action):
    model = load(**MERGE, hard_deletes=action)
    db.execute("delete from src where id = 1")
    model.run()
    db.execute("delete from src where id = 2; insert into t (id) values (99)")

    assert model.counts(repair=True) == {"extra": 1, "pending": 1, "repaired": 1}
    assert db.column("select id from t where id in (1, 2, 99) order by 1") == (
        [2] if action == "delete" else [1, 2, 99]
    )
    assert model.counts() == {"pending": 1}


def test_a_key_that_keys_sql_lists_is_kept(db, load):
    model = load(**MERGE, hard_deletes={"action": "delete", "keys_sql": "select generate_series(2, 20) as id"})
    db.execute("delete from src where id in (1, 2)")
    assert model.counts() == {"pending": 1, "kept": 1}


def test_more_deletes_than_a_run_accepts_are_not_pending_and_not_repaired(db, load):
    model = load(**MERGE, hard_deletes="delete")
    db.execute("delete from src where id < 16")

    assert model.counts() == {"extra": 15}
    with pytest.raises(IncrementalError, match="max_fraction"):
        model.verify(repair=True)
    assert db.value("select count(*) from t") == 20


@also_remotely
def test_a_flagged_key_is_meant_to_be_absent(db, load):
    model = load("select *, w = 'gone' as is_gone from src", **MERGE, deleted_column="is_gone")
    db.execute("update src set w = 'gone' where id in (1, 2)")
    assert model.counts() == {"pending": 2}
    model.run()
    assert model.counts() == {}

    db.execute("insert into t select *, true from src where id = 1")

    assert model.counts(repair=True) == {"extra": 1, "repaired": 1}
    assert model.counts() == {}


def test_under_delete_insert_a_key_has_just_the_sources_rows(db, load):
    model = load(incremental_strategy="delete+insert", unique_key="grp", checkpoint_column="at")
    db.execute(f"{DAMAGE}; delete from src where id = 6 or grp = 2; update src set at = now() where id = 5")

    assert model.counts(repair=True) == {
        **{"missing": 1, "extra": 1, "different": 1, "pending": 1, "kept": 4, "repaired": 3}
    }
    assert model.counts() == {"pending": 1, "kept": 4}


def test_an_append_keeps_what_the_source_dropped_but_not_a_doubled_row(db, load):
    model = load(checkpoint_column="at")
    db.execute(f"{DAMAGE}; {NEW_ROW}; insert into t select * from t where id = 7; delete from src where id = 8")

    assert model.counts(repair=True) == {
        **{"missing": 1, "extra": 1, "different": 1, "pending": 1, "kept": 1, "repaired": 3}
    }
    assert db.column("select v from t order by id") == [f"v{n}" for n in range(1, 21)]


@also_remotely
def test_a_repair_leaves_rows_of_an_append_that_it_cannot_tell_apart(db, load):
    model = load(checkpoint_column="grp")
    db.execute("update src set id = 100 where id = 6")

    found = model.verify(repair=True)

    assert (found.different, found.repaired, found.is_right) == (1, 0, False)
    assert "backfill their window" in str(found.failure)
    assert db.column("select id from t where grp = 1 order by 1") == [1, 6, 11, 16]


def test_a_partitioned_table_is_repaired_in_the_right_partitions(db, load):
    model = load(**MERGE, partition_by={"column": "at", "interval": "week"})
    db.execute(f"{DAMAGE}; update src set at = '2023-05-01' where id = 9; insert into t select * from t where id = 12")

    assert model.verify(repair=True).is_right
    model.run()
    assert db.rows("table t order by id") == db.rows("table src order by id")


def test_a_blind_append_may_hold_its_rows_many_times(db, load):
    model = load(incremental_strategy="append")
    model.run()
    db.execute("delete from t where id = 1")
    assert model.counts(repair=True) == {"missing": 1, "kept": 19, "repaired": 1}
    db.execute(NEW_ROW)
    assert model.counts() == {"pending": 1, "kept": 19}


@pytest.mark.parametrize("options", [{"unique_key": "id"}, {"incremental_strategy": "append"}])
def test_what_a_filter_written_by_hand_lets_in_is_pending(db, load, options):
    model = load(FILTERED, **options)
    db.execute(f"delete from t where id = 3; {NEW_ROW}; insert into src values (0, 0, 'skipped', 'w', now())")

    assert model.counts(repair=True) == {"missing": 2, "pending": 1, "repaired": 2}
    assert model.counts() == {}


def test_a_repair_does_not_take_a_filter_past_the_rows_that_are_pending(db, load):
    model = load(FILTERED.replace("id", "at"), unique_key="id")
    db.execute(f"{NEW_ROW}; update src set at = now() + '1 hour' where id = 4; update t set v = 'x' where id = 4")

    assert model.counts(repair=True) == {"different": 1, "pending": 1, "repaired": 1}
    model.run()
    assert model.counts() == {}


@also_remotely
@pytest.mark.parametrize("key", [None, "id"])
def test_microbatch_judges_its_windows(db, load, key):
    db.execute("insert into src values (-1, 0, 'before begin', 'w', '2020-01-01')")
    model = load(**BATCHES, unique_key=key)
    db.execute(f"{DAMAGE}; {NEW_ROW}; insert into t values (99, 0, 'x', 'x', '2024-06-01')")
    db.execute("delete from src where id in (1, 10)")

    found = model.verify(repair=True)

    assert (found.missing, found.extra, found.different, found.pending, found.kept) == (1, 2, 1, 1, 1)
    assert (found.repaired, db.column("select id from t where id in (1, 10, 99) order by 1")) == (3, [1, 10])


def test_a_repair_leaves_a_row_that_the_source_dropped_from_among_others_of_its_day(db, load):
    model = load("select id, date '2024-01-01' + grp as at from src", **BATCHES)
    db.execute("delete from src where id = 6; insert into t select * from t where id = 7")

    assert model.counts(repair=True) == {"extra": 2, "repaired": 1}
    assert db.column("select id from t order by 1") == list(range(1, 21))


def test_a_query_that_depends_on_its_batch_is_read_window_by_window(db, load):
    sql = """select '{{ model.batch.event_time_start }}'::timestamptz as at, count(*) as n from src
        where at >= '{{ model.batch.event_time_start }}' and at < '{{ model.batch.event_time_end }}'"""
    model = load(sql, **BATCHES)
    assert model.counts() == {}

    db.execute(f"update src set at = '2025-02-01' where id = 1; {NEW_ROW}")

    assert model.counts(repair=True) == {"different": 2, "pending": 1, "repaired": 2}
    assert db.column("select n from t order by at limit 2") == [19, 1]


def test_a_snapshot_is_judged_by_its_current_rows_and_repaired_by_a_new_version(db, load):
    model = load(**SNAPSHOT)
    db.execute("update src set v = 'second', at = at + interval '1 hour' where id = 1")
    model.run()
    db.execute("update src set v = 'third', at = now() where id = 1; update src set v = 'unstamped' where id = 2")
    db.execute(f"{NEW_ROW}; delete from src where id = 3")

    assert model.counts(repair=True) == {"different": 1, "pending": 2, "kept": 1, "repaired": 1}
    assert db.column("select v from t where id = 2 order by dbt_valid_from") == ["v2", "unstamped"]
    model.run()
    assert model.counts() == {"kept": 1}


def test_a_check_snapshot_is_compared_in_its_check_cols(db, load):
    model = load(materialized="snapshot", unique_key="id", strategy="check", check_cols="v", hard_deletes="new_record")
    db.execute("update src set w = 'unwatched'; update src set v = 'x' where id = 1; delete from src where id = 2")

    db.execute("update t set v = 'x' where id = 3")

    assert model.counts(repair=True) == {"different": 1, "pending": 2, "repaired": 1}
    model.run()
    assert (model.counts(), db.value("select count(*) from t")) == ({}, 23)


@pytest.mark.parametrize("options", [MERGE, {"materialized": "table"}])
def test_what_an_upstream_repair_wrote_is_pending_below_it_unless_an_append_would_refuse_it(db, load, hook, options):
    model = load(**options)
    db.execute("update t set v = 'x' where id = 4")
    merged = {"sql": "select * from t", "target": "merged", **MERGE}
    appended = {"sql": "select * from t", "target": "appended", "checkpoint_column": "at"}
    hook.materialize(**merged)
    hook.materialize(**appended)

    model.verify(repair=True)

    assert hook.verify(**merged).summary == "no difference; 1 pending"
    assert hook.verify(**appended, repair=True).summary == "1 different (in v); 1 repaired"
    hook.materialize(**merged)
    hook.materialize(**appended)
    assert db.column("select v from (table merged union all table appended) below where id = 4") == ["v4", "v4"]


def test_under_auto_the_capture_tells_what_is_pending(db, load):
    model = load("select grp, count(*) as n, now() as stamp from src group by 1", incremental_strategy="auto")
    db.execute(NEW_ROW)
    assert (model.verify().matches, model.verify().pending) == (True, 2)
    assert model.run().method == "partial"

    db.execute("update t set n = 0 where grp = 2")

    assert model.counts(repair=True) == {"missing": 1, "extra": 1, "repaired": 2}
    assert (model.run().rows_inserted, model.counts()) == (0, {})


def test_a_view_is_compared_with_the_query_and_repaired_by_defining_it_anew(db, load):
    model = load(materialized="view")
    assert model.counts() == {}
    db.execute("create or replace view t as select * from src where id > 2")

    assert model.counts(repair=True) == {"missing": 2, "repaired": 2}
    assert model.counts() == {}


@pytest.mark.parametrize("key", [None, "id"])
def test_no_difference_hides(db, hook, key):
    db.execute("""
        create table src (id int, a text, b text, f float8, n numeric, j json);
        insert into src values (1, null, '', 0, 1, '{}'), (2, 'x|', 'y', 0, 1, '{}'), (3, 'a', 'a', 0.1, 1, '{}'),
            (4, 'p', '', 0, 1, '{}'), (5, 'q', '', 0, 1, '{}'), (6, '', '', 0, 1.0, '{}'), (7, 'NULL', '', 0, 1, '{}'),
            (null, 'no key', '', 0, 1, '{}')""")
    model = {"sql": "select * from src", "target": "t"}
    model |= {"unique_key": key, "hard_deletes": "delete"} if key else {"materialized": "table"}
    hook.materialize(**model)
    db.execute("""
        update t set a = '' where id = 1; update t set a = 'x', b = '|y' where id = 2;
        update t set f = 0.10000000000000002 where id = 3; update t set id = -id where id in (4, 5);
        update t set id = 9 + id where id < 0; update t set n = 1.00 where id = 6; update t set a = null where id = 7;
        insert into t select * from t where id is null""")

    found = hook.verify(**model, repair=True)

    assert (found.missing, found.extra, found.different) == ((0, 1, 7) if key else (7, 8, 0))
    assert db.column("select t::text from t order by 1") == db.column("select src::text from src order by 1")
