"""append, merge and delete+insert."""

from decimal import Decimal

import pytest

from airflow_incremental import IncrementalError

pytestmark = pytest.mark.repeat_remotely


def counts(result):
    return result.rows_read, result.rows_inserted, result.rows_updated, result.rows_deleted, result.rows_unchanged


def test_append_adds_what_the_query_returns(db, run):
    first = run("select 1 as id", incremental_strategy="append")
    second = run("select 1 as id union all select 2", incremental_strategy="append")
    assert (first.mode, second.mode) == ("create", "incremental")
    assert counts(second) == (2, 2, 0, 0, 0)
    assert db.column("select id from t order by 1") == [1, 1, 2]


def test_merge_inserts_updates_and_leaves_equal_rows_unwritten(db, run):
    db.execute("create table src as select * from (values (1, 'a'), (2, 'b')) v(id, name)")
    run(unique_key="id")
    version = db.value("select xmin::text from t where id = 1")
    db.execute("update src set name = 'B' where id = 2; insert into src values (3, 'c')")
    assert counts(run(unique_key="id")) == (3, 1, 1, 0, 1)
    assert db.rows("select * from t order by 1") == [(1, "a"), (2, "B"), (3, "c")]
    assert db.value("select xmin::text from t where id = 1") == version


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({"merge_update_columns": ["a"]}, (1, 20, 10)),
        ({"merge_exclude_columns": "a"}, (1, 10, 20)),
        ({"merge_update_columns": []}, (1, 10, 10)),
    ],
)
def test_merge_column_options(db, run, options, row):
    run("select 1 as id, 10 as a, 10 as b", unique_key="id", **options)
    run("select id, 20 as a, 20 as b from generate_series(1, 2) id", unique_key="id", **options)
    assert db.rows("select * from t order by 1") == [row, (2, 20, 20)]


@pytest.mark.parametrize("strategy", ["merge", "delete+insert"])
def test_null_in_a_composite_key_matches_null(db, run, strategy):
    db.execute("create table src as select * from (values (1, null, 0), (null, null, 0), (1, 2, 0)) v(a, b, n)")
    options = {"unique_key": ["a", "b"], "incremental_strategy": strategy}
    run(**options)
    db.execute("update src set n = 1; insert into src values (null, 2, 1)")
    run(**options)
    assert db.rows("select * from t order by 1, 2") == db.rows("select * from src order by 1, 2")


@pytest.mark.parametrize("strategy", ["merge", "delete+insert"])
def test_types_without_equality(db, run, strategy):
    db.execute("""create table src as select id, '{"a": 1}'::json as j, point(1, 2) as p, array[1, null] as list
        from generate_series(1, 2) id""")
    options = {"unique_key": "id", "incremental_strategy": strategy}
    run(**options)
    db.execute("update src set p = point(1, 3) where id = 2")
    assert run(**options).rows_unchanged == 1
    assert db.column("select p::text from t order by id") == ["(1,2)", "(1,3)"]


def test_a_table_of_only_key_columns(db, run):
    run("select 1 as a, 1 as b", unique_key=["a", "b"])
    assert counts(run("select 1 as a, b from generate_series(1, 2) b", unique_key=["a", "b"])) == (2, 1, 0, 0, 1)


@pytest.fixture(params=["first load", "incremental", "swap", "refill"])
def load(request, db, run):
    """Load `src` by each of the paths that must treat duplicate keys alike."""
    db.execute("create table src (id int, version int, name text)")
    if request.param != "first load":
        db.execute("create table t as select 1 as id, 0 as version, 'old' as name")
    if request.param == "refill":
        db.execute("create view on_top as select * from t")
    return lambda **options: run(unique_key="id", full_refresh=request.param in ("swap", "refill"), **options)


def test_identical_duplicates_collapse_and_the_newest_wins(db, load):
    db.execute("insert into src values (1, 1, 'a'), (1, 2, 'b'), (1, 2, 'b'), (1, null, 'n'), (2, 1, 'c'), (2, 1, 'c')")
    load(checkpoint_column="version")
    assert db.rows("select * from t order by 1") == [(1, 2, "b"), (2, 1, "c")]


@pytest.mark.parametrize("options", [{}, {"checkpoint_column": "version"}])
def test_conflicting_duplicates_fail_with_a_sample(db, load, options):
    db.execute("insert into src values (17, 1, 'a'), (17, 1, 'b'), (2, 1, 'c')")
    before = "t" in db.tables() and db.rows("select * from t")
    with pytest.raises(IncrementalError, match=r"(?s)1 key occurs more than once.*id=17.*delete\+insert"):
        load(**options)
    assert ("t" in db.tables() and db.rows("select * from t")) == before
    assert "17" not in db.value("select error from _incremental_runs")


def test_delete_insert_replaces_every_row_of_a_key(db, run):
    options = {"unique_key": "day", "incremental_strategy": "delete+insert"}
    run("select * from (values (1, 'a'), (1, 'b'), (1, 'b'), (2, 'c')) v(day, item)", **options)
    result = run("select * from (values (1, 'b'), (1, 'x'), (3, 'y')) v(day, item)", **options)
    assert db.rows("select * from t order by 1, 2") == [(1, "b"), (1, "x"), (2, "c"), (3, "y")]
    assert counts(result) == (3, 2, 0, 2, 1)


def test_delete_insert_reads_all_rows_of_a_key_that_has_a_recent_one(db, run):
    db.execute("create table src as select * from (values (1, 1), (null, 2), (2, 3), (3, 4)) v(key, at)")
    options = {"unique_key": "key", "incremental_strategy": "delete+insert", "checkpoint_column": "at"}
    run(**options)
    db.execute("insert into src values (1, 5), (null, 6)")
    assert run(**options).rows_read == 5
    assert db.rows("select * from t order by 2") == db.rows("select * from src order by 2")


def test_delete_insert_does_not_cascade_into_other_tables(db, run):
    options = {"unique_key": "id", "incremental_strategy": "delete+insert"}
    run("select 1 as id, 'a' as name", **options)
    db.execute("alter table t add unique (id); create table child (id int references t (id) on delete cascade)")
    db.execute("insert into child values (1)")
    with pytest.raises(IncrementalError, match="child_id_fkey"):
        run("select 1 as id, 'b' as name", **options)
    assert db.column("select id from child") == [1]


@pytest.mark.parametrize("strategy", ["merge", "delete+insert"])
def test_an_or_in_a_predicate_stays_inside_it(db, run, strategy):
    predicate = "DBT_INTERNAL_DEST.region = 'eu' or DBT_INTERNAL_DEST.region = 'us' -- both"
    options = {"unique_key": "id", "incremental_strategy": strategy, "incremental_predicates": [predicate]}
    run("select * from (values (1, 'eu', 0), (2, 'us', 0)) v(id, region, n)", **options)
    run("select 1 as id, 'eu' as region, 5 as n", **options)
    assert db.rows("select * from t order by 1") == [(1, "eu", 5), (2, "us", 0)]


def test_delete_insert_leaves_a_row_beyond_the_predicates_alone_and_adds_its_successor_once(db, run):
    options = {
        "unique_key": "id",
        "incremental_strategy": "delete+insert",
        "incremental_predicates": "DBT_INTERNAL_DEST.n > 9",
    }
    run("select 1 as id, 0 as n", **options)
    for _ in range(2):
        run("select 1 as id, 1 as n", **options)
    assert db.rows("select * from t order by 2") == [(1, 0), (1, 1)]


@pytest.mark.parametrize(
    "options",
    [{"unique_key": "id"}, {"unique_key": "id", "incremental_strategy": "delete+insert"}, {"checkpoint_column": "id"}],
)
def test_only_rows_that_are_written_get_the_new_stamp(db, run, options):
    db.execute("create table src as select 1 as id")
    run(batch_timestamp_column="loaded_at", **options)
    first = db.value("select loaded_at from t")
    db.execute("insert into src values (2)")
    run(batch_timestamp_column="loaded_at", **options)
    kept, new = db.column("select loaded_at from t order by id")
    assert kept == first < new


def test_an_update_is_stamped_even_when_few_columns_may_change(db, run):
    options = {"unique_key": "id", "merge_update_columns": ["amount"], "batch_timestamp_column": "loaded_at"}
    run("select 1 as id, 1.5 as amount", **options)
    first = db.value("select loaded_at from t")
    run("select 1 as id, 2.5 as amount", **options)
    assert db.rows("select amount, loaded_at > %s from t", [first]) == [(Decimal("2.5"), True)]


def test_the_stamp_column_is_added_to_a_table_that_lacks_it(db, run):
    run("select 1 as id", incremental_strategy="append")
    run("select 2 as id", batch_timestamp_column="loaded_at", on_schema_change="fail", incremental_strategy="append")
    assert db.rows("select id, loaded_at is null from t order by 1") == [(1, True), (2, False)]


def test_a_partitioned_table_made_beforehand(db, run):
    db.execute("""create table t (day int, n int) partition by range (day);
        create table t1 partition of t for values from (0) to (10); create table t2 partition of t default""")
    options = {"unique_key": "day", "incremental_strategy": "delete+insert"}
    run("select * from (values (1, 0), (11, 0)) v(day, n)", **options)
    run("select 11 as day, 1 as n", **options)
    assert db.rows("select * from t order by 1") == [(1, 0), (11, 1)]
    run("select 12 as day, 2 as n", full_refresh=True, **options)
    assert db.rows("select * from t2") == db.rows("select * from t") == [(12, 2)]


@pytest.mark.parametrize("strategy", ["merge", "delete+insert"])
def test_a_key_of_a_composite_type_with_a_null_field(db, run, strategy):
    db.execute("create type pair as (a int, b int); create table src as select (1, null)::pair as id, 1 as at")
    for n in (2, 3):
        run(unique_key="id", incremental_strategy=strategy, checkpoint_column="at")
        assert db.rows("select * from t order by at") == db.rows("select * from src order by at")
        db.execute(f"insert into src values (({n}, null), {n})")
    run(unique_key="id", incremental_strategy=strategy, checkpoint_column="at")
    assert db.value("select count(*) from t") == 3


def test_under_delete_insert_a_bare_column_in_a_predicate_is_the_table_s(db, run):
    options = {"unique_key": "id", "incremental_strategy": "delete+insert", "incremental_predicates": "label = 'a'"}
    for label in "ac":
        run(f"select 1 as id, '{label}' as label", **options)
    assert db.rows("select * from t") == [(1, "c")]


def test_a_key_too_long_for_a_btree_can_have_a_hash_index(db, run):
    sql = "select string_agg(md5(n::text), '') as id from generate_series(1, 200) n"
    indexes = [{"columns": "id", "type": "hash"}]
    assert [run(sql, unique_key="id", indexes=indexes).rows_inserted for _ in range(2)] == [1, 0]
