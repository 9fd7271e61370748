import pytest

from airflow_incremental import IncrementalError

pytestmark = pytest.mark.repeat_remotely

KEYED = {"unique_key": "id", "checkpoint_column": "v"}


@pytest.fixture(autouse=True)
def source(db):
    db.execute("create table src (id int, email text, amount int, v int)")
    db.execute("insert into src values (1, 'a@x', 5, 1), (2, 'b@x', null, 2), (3, null, 7, 3)")


@pytest.mark.needs_one_database
@pytest.mark.parametrize(
    "options", [KEYED, {"checkpoint_column": "v"}, {**KEYED, "incremental_strategy": "delete+insert"}]
)
@pytest.mark.parametrize(
    ("check", "finding"),
    [
        ({"not_null": ["id"]}, "not_null id (1 row)"),
        ({"unique": "email"}, "unique email (2 rows)"),
        ("amount >= 0", "amount >= 0 (1 row)"),
        ({"sql": "select * from {{ this }} where amount < 0;"}, "where amount < 0; (1 row)"),
    ],
)
def test_a_failed_check_publishes_nothing(db, run, options, check, finding):
    run(checks=[check], **options)
    db.execute("insert into src values (null, 'a@x', -41, 4), (5, 'e@x', 1, 5)")
    with pytest.raises(IncrementalError) as failure:
        run(checks=[check], **options)
    assert finding in str(failure.value)
    assert "a@x" in failure.value.sample
    assert db.column("select id from t order by 1") == [1, 2, 3]
    error, warnings = db.rows("select error, warnings from _incremental_runs where status = 'failed'")[0]
    assert finding in error
    assert [warning.startswith("Check failed: ") for warning in warnings] == [True]
    assert "a@x" not in db.value("select string_agg(r::text, '') from _incremental_runs r")


@pytest.mark.parametrize("check", ["amount > 5", "select * from t where amount <= 5"])
@pytest.mark.parametrize("setup", ["drop table t", "select", "create view on_t as select id from t"])
def test_a_build_is_checked_before_it_replaces_the_table(db, run, setup, check):
    run("select * from src where amount > 5", incremental_strategy="append")
    db.execute(setup)
    with pytest.raises(IncrementalError, match="a check failed"):
        run(checks=check, full_refresh=True)
    assert "t" not in db.tables() if "drop" in setup else db.column("select id from t") == [3]


@pytest.mark.needs_one_database
def test_a_view_is_checked(db, run):
    with pytest.raises(IncrementalError, match="not_null email"):
        run(materialized="view", checks={"not_null": "email"})
    assert "t" not in db.tables()


def test_every_failed_check_is_named(run):
    with pytest.raises(IncrementalError, match=r"2 checks failed: not_null email \(1 row\); not_null amount"):
        run(checks=[{"not_null": ["id", "email", "amount"]}], incremental_strategy="append")


def test_a_warning_reaches_the_result_and_the_history(db, run):
    result = run(checks=[{"sql": "amount > 6", "severity": "WARN"}], incremental_strategy="append")
    assert result.rows_inserted == 3
    assert result.to_json()["warnings"] == ["Check failed: amount > 6 (1 row)"]
    assert db.value("select warnings from _incremental_runs") == result.warnings


def test_only_the_rows_of_the_run_are_checked(db, run):
    run(**KEYED)
    db.execute("insert into src values (4, 'd@x', 1, 4)")
    assert run(checks=[{"not_null": "amount"}], **KEYED).rows_inserted == 1


def test_a_row_is_checked_as_the_merge_leaves_it(db, run):
    options = {**KEYED, "merge_exclude_columns": ["email"]}
    run(**options)
    db.execute("update src set email = 'c@x', v = 4 where id = 3")
    with pytest.raises(IncrementalError, match="not_null email"):
        run(checks={"not_null": "email"}, **options)


def test_unique_takes_the_columns_together_passes_nulls_and_gets_an_index(db, run):
    db.execute("insert into src values (4, null, 7, 4), (5, 'a@x', 6, 5)")
    run(checks={"unique": ["email", "amount"]}, **KEYED)
    assert db.value("select count(*) from pg_indexes where tablename = 't' and indexdef like '%(email, amount)'") == 1


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ({"not_null": "emial"}, "Did you mean 'email'"),
        ({"notnull": "email"}, "Did you mean 'not_null'"),
        ({"not_null": "id", "unique": "id"}, "exactly one of"),
        ({"sql": "id > 0", "severity": "warning"}, "Did you mean 'warn'"),
        ("amout > 0", "the check 'amout > 0' cannot be run"),
    ],
)
def test_a_bad_check(run, check, expected):
    with pytest.raises(IncrementalError, match=expected):
        run(checks=[check], incremental_strategy="append")
