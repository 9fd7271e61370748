"""The models in the README and the recipes, run as printed."""

import re

import pytest
from airflow.sdk import DAG
from harness.paths import ROOT

from airflow_incremental.model.options import OPTION_NAMES
from tests.support.docs import code_blocks

DAILY, JOINED, STAMPED, FOLLOWING = code_blocks("docs/recipes.md", "sql")


@pytest.fixture(autouse=True)
def shop(db):
    db.execute("""
        create schema raw;
        create table raw.customers as
            select n as customer_id, 'customer ' || n as name, timestamptz '2024-01-01' as updated_at
            from generate_series(0, 4) n;
        create table raw.orders as
            select n as order_id, n % 5 as customer_id, date '2024-02-01' + n / 4 as ordered_on, n * 1.5 as amount,
                timestamptz '2024-02-01' + n * interval '1 hour' as updated_at
            from generate_series(0, 19) n""")


def assert_equals_a_first_load(db, run, sql):
    run(sql, target="expected")
    assert db.rows("select * from t order by 1") == db.rows("select * from expected order by 1")


def test_the_readme_s_dbt_model_and_hook(db, tmp_path, monkeypatch):
    (tmp_path / "orders.sql").write_text(code_blocks("README.md", "sql")[0])
    monkeypatch.chdir(tmp_path)
    example, names = code_blocks("README.md", "python")[1], {}
    exec(example, names)
    db.execute("update raw.orders set amount = 0, updated_at = '2024-03-01' where order_id = 1")
    exec(example, names)
    assert (names["result"].mode, names["result"].rows_read, names["result"].rows_updated) == ("incremental", 1, 1)


def test_recompute_the_days_that_changed(db, run):
    run(DAILY)
    db.execute("update raw.orders set amount = 100, updated_at = '2024-03-01' where order_id = 1")
    result = run(DAILY)
    assert (result.rows_read, result.rows_updated) == (2, 1)
    assert_equals_a_first_load(db, run, DAILY)


def test_follow_both_sides_of_a_join(db, run):
    run(JOINED)
    db.execute("update raw.customers set name = 'renamed', updated_at = '2024-03-01' where customer_id = 1")
    db.execute("update raw.orders set amount = 100, updated_at = '2024-03-02' where order_id = 2")
    result = run(JOINED)
    assert (result.rows_read, result.rows_updated) == (6, 5)
    assert_equals_a_first_load(db, run, JOINED)


def test_build_one_model_on_another(db, run):
    run(STAMPED, target="orders")
    run(FOLLOWING)
    db.execute("update raw.orders set amount = 100 where order_id = 1")
    run(STAMPED, target="orders", lookback="1 week")
    assert run(FOLLOWING).rows_updated == 1
    assert_equals_a_first_load(db, run, FOLLOWING)


def test_the_reference_lists_every_option():
    table = (ROOT / "docs/reference.md").read_text().split("## Options")[1].split("## Jinja")[0]
    first_cells = "".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(OPTION_NAMES)


def test_the_microbatch_example(db, run):
    db.execute("set timezone = 'UTC'")
    run(code_blocks("docs/windows.md", "sql")[0])
    assert db.rows("table t") == db.rows("select updated_at::date, sum(amount) from raw.orders group by 1")


def test_the_mapped_backfill_example():
    with DAG("example") as dag:
        exec(code_blocks("docs/windows.md", "python")[0], {})
    assert len(dag.get_task("repair").expand_input.value["backfill"]) == 12


def test_the_examples_of_deletes_snapshots_and_checks(db, run):
    models = dict(zip(("pruned", "versions", "checked"), code_blocks("docs/changes.md", "sql"), strict=True))
    first = {target: run(sql, target=target) for target, sql in models.items()}
    assert (first["pruned"].rows_inserted, first["checked"].warnings) == (19, ["Check failed: amount < 20 (6 rows)"])
    db.execute("delete from raw.orders where order_id = 5")
    db.execute("update raw.orders set amount = 0, updated_at = '2024-03-01' where order_id = 1")
    assert run(models["pruned"], target="pruned").rows_deleted == 2
    assert run(models["versions"], target="versions").rows_updated == 1
