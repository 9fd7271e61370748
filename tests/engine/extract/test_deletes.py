import pytest

from airflow_incremental import IncrementalError

pytestmark = pytest.mark.repeat_remotely

KEYED = {"unique_key": "id", "checkpoint_column": "v"}
BY_HAND = "select * from src {% if is_incremental() %} where v > (select max(v) from {{ this }}) {% endif %}"
STRATEGIES = pytest.mark.parametrize("strategy", ["merge", "delete+insert"])


@pytest.fixture(autouse=True)
def source(db):
    db.execute("create table src as select n as id, n as v, false as gone from generate_series(1, 6) n")


def ids(db, where="true"):
    return db.column(f"select id from t where {where} order by 1")


@STRATEGIES
@pytest.mark.parametrize("new_version", ["7", "v"])
def test_a_flagged_row_is_removed_even_far_behind_the_checkpoint(db, run, strategy, new_version):
    options = {**KEYED, "deleted_column": "gone", "incremental_strategy": strategy}
    run(**options)
    db.execute(f"update src set gone = true, v = {new_version} where id = 2")
    assert run(**options).rows_deleted == 1
    assert ids(db) == [1, 3, 4, 5, 6]
    assert run(**options).rows_deleted == 0
    db.execute("update src set gone = false, v = 8 where id = 2")
    assert run(**options).rows_inserted == 1


@pytest.mark.parametrize("flag", ["id = 2 or null", "(id = 2)::int", "case when id = 2 then now() end"])
@pytest.mark.parametrize("setup", ["drop table t", "select", "create view on_t as select id from t"])
def test_a_build_leaves_flagged_rows_out(db, run, flag, setup):
    sql = f"select id, v, {flag} as gone from src"
    run(sql, **KEYED)
    db.execute(setup)
    run(sql, deleted_column="gone", full_refresh=True, **KEYED)
    assert ids(db) == [1, 3, 4, 5, 6]


def test_in_a_log_of_changes_the_newest_decides(db, run):
    db.execute("insert into src values (1, 7, true), (2, 8, true), (2, 9, false), (3, null, false)")
    run(deleted_column="gone", **KEYED)
    db.execute("insert into src values (3, 10, true), (9, 11, false)")
    for _ in range(3):
        run(deleted_column="gone", **KEYED)
        assert ids(db) == [2, 4, 5, 6, 9]


def test_a_flag_of_text_is_refused(run):
    with pytest.raises(IncrementalError, match="must be a boolean, a number or a time"):
        run("select id, 'D'::text as op from src", unique_key="id", deleted_column="op")


@STRATEGIES
@pytest.mark.parametrize(
    ("sql", "options"),
    [
        ("select * from src", KEYED),
        pytest.param(BY_HAND, {}, marks=pytest.mark.needs_one_database),
        ("select * from src", {}),
    ],
)
def test_a_key_that_leaves_is_deleted_and_one_that_returns_is_live(db, run, strategy, sql, options):
    options = {"unique_key": "id", **options, "hard_deletes": "delete", "incremental_strategy": strategy}
    db.execute("insert into src values (null, 0, false)")
    run(sql, **options)
    db.execute("delete from src where id = 2 or id is null")
    assert run(sql, **options).rows_deleted == 2
    assert ids(db) == [1, 3, 4, 5, 6]
    db.execute("insert into src values (2, 2, false), (null, 0, false)")
    assert run(sql, **options).rows_inserted == 2
    assert ids(db) == [1, 2, 3, 4, 5, 6, None]


@pytest.mark.parametrize("options", [{}, {"merge_update_columns": []}, {"incremental_strategy": "delete+insert"}])
def test_mark_keeps_the_row_and_clears_the_mark_when_it_returns(db, run, options):
    options = {**KEYED, **options, "batch_timestamp_column": "loaded_at"}
    run(**options)
    db.execute("delete from src where id = 2")
    assert run(hard_deletes="mark", **options).rows_deleted == 1
    assert ids(db, "_deleted_at = loaded_at") == ids(db, "_deleted_at is not null") == [2]
    marked_at = db.value("select max(_deleted_at) from t")
    assert run(hard_deletes="mark", **options).rows_deleted == 0
    assert db.value("select max(_deleted_at) from t") == marked_at
    db.execute("insert into src values (2, 2, false)")
    run(hard_deletes="mark", **options)
    assert ids(db, "_deleted_at is null") == ids(db) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("action", ["delete", "mark"])
@pytest.mark.parametrize(("left", "cause"), [(0, "the source is empty"), (2, "4 of 6 rows are gone")])
def test_a_great_loss_changes_nothing(db, run, action, left, cause):
    run(hard_deletes=action, **KEYED)
    before = db.rows("select * from t order by 1")
    db.execute(f"delete from src where id > {left}")
    with pytest.raises(IncrementalError, match=cause):
        run(hard_deletes=action, **KEYED)
    assert db.rows("select * from t order by 1") == before


@STRATEGIES
@pytest.mark.parametrize(("action", "live"), [("delete", "true"), ("mark", "_deleted_at is null")])
def test_a_max_fraction_of_1_lets_the_table_become_empty_and_fill_again(db, run, strategy, action, live):
    options = {**KEYED, "incremental_strategy": strategy, "hard_deletes": {"action": action, "max_fraction": 1}}
    run(**options)
    db.execute("delete from src")
    assert [run(**options).rows_deleted for _ in range(2)] == [6, 0]
    assert ids(db, live) == []
    for key, version in [(2, 2), (7, 1), (8, 7)]:
        db.execute(f"insert into src values ({key}, {version}, false)")
        run(**options)
    assert ids(db, live) == [2, 7, 8]


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_flag_counts_among_many_rows_that_are_read_again(db, run, is_stored):
    db.execute("insert into src select n, n, false from generate_series(7, 1200) n")
    options = {**KEYED, "lookback": 5000}
    run("select * from src" if is_stored else "select id, v from src", **options)
    run(deleted_column="gone", **options)
    db.execute("update src set gone = true where id = 2")
    if is_stored:
        db.execute("update t set gone = true where id = 2")
    assert run(deleted_column="gone", **options).rows_deleted == 1
    assert ids(db, "id < 4") == [1, 3]


def test_rows_that_differ_only_in_a_flag_that_is_not_stored_are_a_conflict(db, run):
    run("select id, v from src", **KEYED)
    db.execute("insert into src values (6, 6, true)")
    with pytest.raises(IncrementalError, match="more than once with different values"):
        run(deleted_column="gone", **KEYED)


def test_keys_sql_stands_in_for_the_query(db, run):
    options = {**KEYED, "hard_deletes": {"action": "delete", "keys_sql": "select id from src where id <> {{ 1 + 1 }}"}}
    run(**options)
    assert run(**options).rows_deleted == 1
    assert ids(db) == [1, 3, 4, 5, 6]
    with pytest.raises(IncrementalError, match="keys_sql does not return"):
        run(**KEYED, hard_deletes={"action": "delete", "keys_sql": "select v from src"})


def test_flags_and_hard_deletes_together(db, run):
    options = {**KEYED, "hard_deletes": "delete", "deleted_column": "gone"}
    run(**options)
    db.execute("update src set gone = true where id = 1; delete from src where id = 2")
    assert run(**options).rows_deleted == 2
    assert run(**options).rows_read == 1
    db.execute("update src set gone = false")
    run(**options)
    assert ids(db) == [1, 3, 4, 5, 6]


def test_a_delete_never_cascades(db, run):
    run(hard_deletes="delete", **KEYED)
    db.execute("create table child (id int references t (id) on delete cascade); insert into child values (2)")
    db.execute("delete from src where id = 2")
    with pytest.raises(IncrementalError, match="child_id_fkey"):
        run(hard_deletes="delete", **KEYED)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"hard_deletes": "delete"}, "hard_deletes needs the option unique_key"),
        ({"deleted_column": "gone"}, "deleted_column needs the option unique_key"),
        ({**KEYED, "hard_deletes": "invalidate"}, "Use 'delete' or 'mark'"),
        ({**KEYED, "hard_deletes": {"action": "delete", "max_fraction": 2}}, "hard_deletes cannot be 2"),
        ({**KEYED, "hard_deletes": True}, "keys from: action, keys_sql, max_fraction"),
    ],
)
def test_a_bad_option(run, options, expected):
    with pytest.raises(IncrementalError, match=expected):
        run(**options)


def test_an_old_flag_is_found_when_the_query_filters_itself(db, run):
    sql = "select * from src {% if is_incremental() %} where v >= {{ checkpoint }} {% endif %}"
    run(sql, deleted_column="gone", **KEYED)
    db.execute("update src set gone = true where id = 2")
    assert run(sql, deleted_column="gone", **KEYED).rows_deleted == 1


@STRATEGIES
@pytest.mark.parametrize(("version", "predicates"), [("null", None), ("7", "DBT_INTERNAL_DEST.v > 4")])
def test_a_marked_key_comes_back_in_any_guise(db, run, strategy, version, predicates):
    options = {**KEYED, "hard_deletes": "mark", "incremental_strategy": strategy, "incremental_predicates": predicates}
    for change in ("select", "delete from src where id = 2", f"insert into src values (2, {version}, false)"):
        db.execute(change)
        run(**options)
    assert ids(db, "_deleted_at is null") == ids(db) == [1, 2, 3, 4, 5, 6]
