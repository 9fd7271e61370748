"""The models in the README and the docs, run as printed."""

import re

import pytest
from airflow.sdk import DAG
from harness.paths import ROOT

from airflow_incremental.cli import loading
from airflow_incremental.internals import manual_run
from airflow_incremental.model.options import OPTION_NAMES
from tests.support.docs import code_blocks

DAILY, JOINED, LATEST, FILTERED, FOLLOWING = code_blocks("docs/recipes.md", "sql")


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


def test_the_readme_s_load_of_new_rows(db, hook):
    exec(code_blocks("README.md", "python")[1], names := {})
    task = names["orders"]
    _, definition = loading.define(task, manual_run(task.dag, None, {}))
    assert [hook.run(definition).rows_read for _ in range(2)] == [20, 1]
    assert task.upstream_task_ids == {"orders_schema"}


def test_the_readme_s_dbt_model_and_hook(db, tmp_path, monkeypatch):
    (tmp_path / "orders.sql").write_text(code_blocks("README.md", "sql")[0])
    monkeypatch.chdir(tmp_path)
    example, names = code_blocks("README.md", "python")[2], {}
    exec(example, names)
    db.execute("update raw.orders set amount = 0, updated_at = '2024-03-01' where order_id = 1")
    exec(example, names)
    assert (names["result"].mode, names["result"].rows_read, names["result"].rows_updated) == ("incremental", 1, 1)


@pytest.mark.parametrize("sql", [DAILY, JOINED, LATEST, code_blocks("docs/auto.md", "sql")[0]], ids=range(4))
def test_an_auto_example_follows_changes_that_no_timestamp_shows(db, run, sql):
    db.execute("""
        insert into raw.customers select n, 'customer ' || n from generate_series(5, 999) n;
        insert into raw.orders select n, n / 4, date '2024-02-01' + n / 4, n from generate_series(20, 3999) n;
        create index on raw.customers (customer_id); create index on raw.orders (customer_id); analyze""")
    run(sql)
    db.execute("""
        delete from raw.customers where customer_id = 1;
        update raw.customers set name = 'renamed' where customer_id = 2;
        delete from raw.orders where order_id between 16 and 19;
        update raw.orders set ordered_on = '2024-01-01' where order_id = 3""")
    assert run(sql).method == "partial"
    query = re.sub(r"\{\{ config.*", "", sql)
    run(query, target="expected", materialized="table")
    assert db.rows("select t::text from t order by 1") == db.rows("select e::text from expected e order by 1")


def test_the_stamp_example_stamps_only_what_it_writes(db, run):
    sql = code_blocks("docs/auto.md", "sql")[1]
    run(sql)
    db.execute("update raw.orders set amount = 100 where order_id = 1")
    run(sql)
    assert db.column("select order_id from t where changed_at > (select min(changed_at) from t)") == [1]


def test_put_the_checkpoint_s_filter_inside_a_query(db, run):
    run(FILTERED)
    db.execute("update raw.orders set updated_at = '2024-03-01' where order_id = 1")
    result = run(FILTERED)
    assert (result.rows_read, result.rows_updated) == (3, 1)
    assert_equals_a_first_load(db, run, FILTERED)


def test_build_one_model_on_another(db, run):
    orders = {
        "sql": "table raw.orders",
        "target": "orders",
        "unique_key": "order_id",
        "checkpoint_column": "updated_at",
    }
    run(**orders)
    run(FOLLOWING)
    db.execute("update raw.orders set amount = 100 where order_id = 1")
    run(backfill=("2024-02-01", "2024-02-02"), **orders)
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
