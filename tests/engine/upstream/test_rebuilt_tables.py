"""A `table` model is written anew by each run. Its readers follow what differs, and keep what it has dropped."""

from datetime import datetime, timezone

import pytest

from airflow_incremental import IncrementalError

YEAR = datetime.now(timezone.utc).year
YEARLY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": f"{YEAR - 6}-01-01"}
MERGE = {"unique_key": "id", "checkpoint_column": "at", "lookback": "0 days"}
TOTALS = "select date_trunc('year', at) as at, sum(amount) as amount from a group by 1"
PRICED = "select id, at, amount, price from a join prices using (kind)"


@pytest.fixture(autouse=True)
def source(db):
    """Three rows in each of six past years."""
    db.execute(f"""
        create table src as
        select id, make_timestamptz({YEAR - 6} + id / 3, 3 + id % 3, 1, 0, 0, 0, 'UTC') as at, 1 as amount, 1 as kind
        from generate_series(0, 17) id;
        create table price_list as select 1 as kind, 10 as price""")


@pytest.fixture
def build(run):
    return lambda where="true": run(f"select * from src where {where}", "a", materialized="table")


def totals(db):
    return db.column("select amount from t order by at")


@pytest.mark.repeat_remotely
def test_only_the_windows_that_differ_are_loaded_again(db, run, build):
    build()
    run(TOTALS, **YEARLY)
    build()
    assert run(TOTALS, **YEARLY).rows_read == 1
    db.execute("update src set amount = 8 where id = 4")
    build()
    assert run(TOTALS, **YEARLY).rows_read == 2
    assert totals(db) == [3, 10, 3, 3, 3, 3]


@pytest.mark.parametrize("kept", ["id > 0", "id > 11 or id in (1, 4, 7)"], ids=["first window", "stragglers"])
@pytest.mark.parametrize("options", [YEARLY, {**MERGE, "unique_key": "at"}], ids=["microbatch", "checkpoint"])
def test_totals_outlast_the_rows_that_the_table_drops(db, run, build, options, kept):
    for where in ("true", kept, f"{kept} or id = 8"):
        build(where)
        run(TOTALS, **options)
        assert totals(db) == [3] * 6


@pytest.mark.parametrize("sql", ["table a", TOTALS])
def test_a_late_row_does_not_take_the_place_of_a_window_that_was_dropped_earlier(db, run, build, sql):
    build()
    run(sql, **YEARLY)
    db.execute("update _incremental_runs set resume = resume #- '{batches,upstream}'")
    for where in ("id > 11", "id > 11 or id in (1, 7)"):
        build(where)
        result = run(sql, **YEARLY)
    assert db.value("select sum(amount) from t") == 18
    assert "backfill" in result.warnings[0]


def test_nor_does_one_in_an_incremental_table_that_is_pruned(db, run):
    upstream = {**MERGE, "lookback": "4000 days"}
    run(target="a", **upstream)
    run("table a", **YEARLY)
    db.execute("delete from a where id < 12; delete from src where id < 12 and id not in (1, 7)")
    run(target="a", **upstream)
    assert "backfill" in run("table a", **YEARLY).warnings[0]
    assert db.value("select count(*) from t") == 18


def test_a_window_that_has_lost_a_row_is_followed_again_after_its_backfill(db, run, build):
    for change in ("select", "delete from src where id = 3"):
        db.execute(change)
        build()
        result = run(TOTALS, **YEARLY)
    assert f"{YEAR - 5}-01-01" in result.warnings[0]
    run(TOTALS, backfill=(f"{YEAR - 5}-01-01", f"{YEAR - 4}-01-01"), **YEARLY)
    db.execute("update src set amount = 7 where id = 4")
    build()
    run(TOTALS, **YEARLY)
    assert totals(db) == [3, 8, 3, 3, 3, 3]


def test_a_row_that_moves_to_another_window_is_not_doubled(db, run, build):
    build()
    run(TOTALS, **YEARLY)
    db.execute("update src set at = at + interval '1 year' where id = 4")
    build()
    run(TOTALS, **YEARLY)
    assert totals(db) == [3, 2, 4, 3, 3, 3]


def test_a_bad_build_that_is_taken_back_leaves_nothing_behind(db, run, build):
    checked = {**YEARLY, "checks": [f"amount < 10 or at < '{YEAR - 4}-01-01'"]}
    build()
    run(TOTALS, **checked)
    run("select id, at, 9 as amount, kind from src", "a", materialized="table")
    with pytest.raises(IncrementalError, match="finished batches are kept"):
        run(TOTALS, **checked)
    build()
    run(TOTALS, **checked)
    assert totals(db) == [3] * 6


@pytest.mark.repeat_remotely
@pytest.mark.parametrize("column", ["at", "id"])
def test_tables_that_are_rebuilt_alike_cost_no_older_row(db, run, build, column):
    def load(prices="table price_list"):
        build()
        run(prices, "prices", materialized="table")
        return run(PRICED.replace("join", "left join"), unique_key="id", checkpoint_column=column)

    load()
    db.execute(f"insert into src values (18, '{YEAR - 1}-12-01', 1, 1)")
    assert load().rows_read == 2
    assert load("table price_list limit 0").rows_updated == 19
    assert load().rows_updated == 19


def test_an_append_keeps_the_price_of_its_time_and_gets_a_late_row(db, run, build):
    for change in (
        "select",
        "update price_list set price = 20",
        "insert into src select 99, at, 1, 1 from src limit 1",
    ):
        db.execute(change)
        build()
        run("table price_list", "prices", materialized="table")
        run(PRICED, checkpoint_column="at")
    assert db.rows("select price, count(*) from t group by 1 order by 1") == [(10, 18), (20, 1)]


def test_an_append_does_not_give_up_its_rows_for_the_next_delivery(db, run, build):
    build()
    run("table a", checkpoint_column="at")
    db.execute("update src set id = 99 where id = 4")
    build("id = 99")
    with pytest.raises(IncrementalError, match="Set unique_key"):
        run("table a", checkpoint_column="at")
    run("table a", checkpoint_column="at", unique_key="id")
    assert db.value("select count(*) from t") == 19


def test_a_joined_table_s_change_spares_what_the_query_takes_from_its_own_table(db, run, build):
    sql = """select id, at, price, {% if is_incremental() %}
        coalesce((select first_price from {{ this }} old where old.id = a.id), price) {% else %} price {% endif %}
        as first_price from a join prices using (kind)
        {% if is_incremental() %} where at >= {{ checkpoint }} {% endif %}"""
    build()
    for price in (10, 20):
        run(f"select 1 as kind, {price} as price", "prices", materialized="table")
        run(sql, **MERGE)
    assert db.rows("select distinct price, first_price from t") == [(20, 10)]
