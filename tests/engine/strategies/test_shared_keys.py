"""Under delete+insert many rows share a key, and are replaced together."""

import pytest

from tests.support.plans import nodes, record_plans, rows_handled

SHARED = {"incremental_strategy": "delete+insert", "unique_key": "cart", "checkpoint_column": "v"}
OWN_FILTER = "select * from src {% if is_incremental() %} where v >= {{ checkpoint }} {% endif %}"
BY_HAND = "select * from src {% if is_incremental() %} where v > (select max(v) from {{ this }}) {% endif %}"


@pytest.fixture(autouse=True)
def source(db):
    db.execute("""
        create table src (cart int, item int, v int, gone bool default false);
        insert into src values (1, 1, 1), (1, 2, 2), (null, 1, 3), (null, 2, null), (2, 1, 4), (3, 1, 5)""")


def assert_equal(db, expected="table src"):
    assert db.rows(f"select cart, item, v, gone from t except all ({expected})") == []
    assert db.rows(f"({expected}) except all select cart, item, v, gone from t") == []


@pytest.mark.repeat_remotely
@pytest.mark.parametrize("sql", [OWN_FILTER, pytest.param(BY_HAND, marks=pytest.mark.needs_one_database)])
def test_a_filter_on_rows_does_not_cost_a_key_its_other_rows(db, run, sql):
    run(sql, **SHARED)
    db.execute("insert into src values (1, 3, 6), (null, 3, 7)")
    result = run(sql, **SHARED)
    assert_equal(db)
    assert (result.rows_inserted, result.rows_deleted) == (2, 0)


def test_a_total_is_taken_over_all_rows_of_its_key_and_no_others(db, run, monkeypatch):
    db.execute("insert into src select n, 1, 0 from generate_series(10, 3000) n")
    db.execute("create index on src (cart); create index on src (v); analyze src")
    sql = f"select cart, count(*) as items, max(v) as v from ({OWN_FILTER}) s group by cart"
    run(sql, lookback=0, **SHARED)
    db.execute("insert into src values (1, 3, 6)")
    plans = record_plans(monkeypatch)
    run(sql, lookback=0, **SHARED)
    assert db.value("select items from t where cart = 1") == 3
    reads = [plan for plan in plans if any(node.get("Relation Name") == "src" for node in nodes(plan["Plan"]))]
    assert max(map(rows_handled, reads)) < 100


def test_a_branch_written_by_hand_keeps_its_own_values(db, run):
    sql = "select *, {{ is_incremental() }} as is_later from src"
    run(sql, **SHARED)
    db.execute("insert into src values (1, 3, 6)")
    run(sql, **SHARED)
    assert db.column("select is_later from t where cart = 1") == [True] * 3


def test_a_value_that_builds_on_the_stored_one_outlives_the_source_s_old_rows(db, run):
    stored = "{% if is_incremental() %}, (select first_v from {{ this }} t where t.cart = s.cart) {% endif %}"
    sql = f"select cart, least(min(v) {stored}) as first_v, max(v) as v from ({OWN_FILTER}) s group by cart"
    run(sql, **SHARED)
    db.execute("delete from src where cart = 1; insert into src values (1, 3, 6)")
    run(sql, **SHARED)
    assert db.rows("select first_v, v from t where cart = 1") == [(1, 6)]


@pytest.mark.repeat_remotely
def test_a_flag_under_a_filter_on_rows_removes_only_its_row(db, run):
    run(OWN_FILTER, deleted_column="gone", **SHARED)
    db.execute("update src set gone = true, v = 6 where (cart, item) = (1, 2)")
    assert run(OWN_FILTER, deleted_column="gone", **SHARED).rows_deleted == 1
    assert_equal(db, "select * from src where not gone")


def test_an_unstamped_row_that_a_filter_lets_in_does_not_outrank_its_successor(db, run):
    sql = OWN_FILTER.replace("}} {%", "}} or v is null {%")
    options = {"unique_key": ["cart", "item"], "checkpoint_column": "v", "deleted_column": "gone"}
    db.execute("insert into src values (1, 1, null, false); update src set gone = true where v = 1")
    run(sql, **options)
    run(sql, **options)
    assert db.column("select item from t where cart = 1") == [2]


@pytest.mark.repeat_remotely
@pytest.mark.parametrize("sql", [OWN_FILTER, "select * from src"])
@pytest.mark.parametrize("action", ["delete", "mark"])
def test_hard_deletes_follows_a_key_that_loses_or_regains_some_rows(db, run, sql, action):
    options = {**SHARED, "hard_deletes": action, "deleted_column": "gone"}
    run(sql, **options)
    for change in (
        "delete from src where item = 2",
        "insert into src values (1, 2, 2), (null, 2, 2)",
        "insert into src values (4, 1, 1, true), (4, 2, 1, false)",
    ):
        db.execute(change)
        run(sql, **options)
        assert_equal(db, "select * from src where not gone")


ROWS = 600


@pytest.mark.parametrize(
    ("sql", "options"),
    [
        (OWN_FILTER, {"hard_deletes": "mark", "deleted_column": "gone", "checks": {"unique": ["cart", "item"]}}),
        ("select *, 1 as shop from src", {"hard_deletes": "delete", "unique_key": ["shop", "cart"]}),
        ("select * from src", {"hard_deletes": "delete", "checkpoint_column": None}),
    ],
)
def test_no_statement_pairs_the_rows_of_a_key_with_each_other(db, run, monkeypatch, sql, options):
    # The many small keys have the table looked up by index, and the NULL key comes last in any scan.
    db.execute(f"""
        truncate src;
        insert into src select n + 10, 1, 0 from generate_series(1, {ROWS * 20}) n;
        insert into src select nullif((n - 1) / {ROWS}, 2), n, n from generate_series(1, {ROWS * 3}) n""")
    run(sql, **SHARED | options)
    plans = record_plans(monkeypatch)
    for change in (
        "update src set v = v + 10000 where v > 0",
        "update src set v = v + 10000 where cart is null",
        "delete from src where cart = 1; update src set gone = true where item % 2 = 0",
    ):
        db.execute(change)
        run(sql, **SHARED | options)
    worst = max(plans, key=rows_handled)
    assert rows_handled(worst) < ROWS * 100, worst["Query Text"]
