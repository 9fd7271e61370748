"""`airflow incremental compile`, `plan` and `run`, through Airflow's own parser."""

import json
import shlex

import pytest
import yaml

from tests.support.cli import incremental
from tests.support.docs import code_blocks

DAGS = """
from airflow.sdk import DAG, Param, task, task_group
from airflow_incremental import IncrementalOperator, IncrementalTaskGroup

print("noise from the DAG file")

DEFAULTS = {"conn_id": "warehouse", "materialized": "incremental"}

with DAG("shop", schedule="@daily", default_args=DEFAULTS, params={"low": Param(0, type="integer")}):
    IncrementalOperator(
        task_id="orders", target="analytics.orders", sql="select * from raw.orders", unique_key="order_id",
        checkpoint_column="updated_at", on_schema_change="append_new_columns",
    )
    IncrementalOperator(
        task_id="dated", target="dated_{{ ds_nodash }}",
        sql="select '{{ ds }} [red]' as day, {{ params.low }} as low, {{ is_incremental() }} as later",
    )
    IncrementalOperator(
        task_id="revenue", target="analytics.revenue", incremental_strategy="auto",
        sql="select country, count(*) from raw.orders left join raw.customers using (order_id) group by 1",
    )
    IncrementalOperator(task_id="lucky", target="lucky", incremental_strategy="auto", sql="select random()")
    IncrementalOperator(task_id="broken", target="broken", sql="select * from {{ source('raw', 'nothing') }}")
    IncrementalOperator(task_id="secret", target="secret", sql="select '{{ env_var('SHOP_PASSWORD') }}'::int")
    IncrementalOperator.partial(task_id="each", sql="select 1 as id").expand(target=["a", "b"])

    @task_group
    def group(table):
        IncrementalOperator(task_id="model", target=table, sql="select 1 as id")

    group.expand(table=["c", "d"])
    given = task(lambda: "t", task_id="given")()
    IncrementalOperator(task_id="given_target", target=given, sql="select 1")
    IncrementalOperator(task_id="given_sql", target="t", sql=given)
    IncrementalOperator.partial(task_id="given_list", sql="select 1").expand(target=given)
    IncrementalOperator(task_id="unrenderable", target="{{ nonsense }}", sql="select 1")
    IncrementalOperator(task_id="unconnected", target="t", sql="select 1", conn_id="nowhere")

for schema, overrides in {"production": {}, "trial": {}, "moved": {"*": {"take_over": True}}}.items():
    with DAG(schema):
        IncrementalTaskGroup("new", project_dir="models", conn_id="warehouse", schema=schema, overrides=overrides)
"""


@pytest.fixture
def cli(db, tmp_path, monkeypatch, capfd):
    db.execute("""
        create schema raw;
        create table raw.orders as
            select n as order_id, timestamptz '2024-03-01 00:00Z' + n * interval '1 day' as updated_at
            from generate_series(1, 3) n""")
    (tmp_path / "shop.py").write_text(DAGS)
    (tmp_path / "models").mkdir()
    (tmp_path / "models/rev.sql").write_text("{{ config(materialized='table', schema='marts') }} select 1 as id")
    (tmp_path / "faulty.py").write_text("from airflow.sdk import DAG\nraise ValueError('a typo')")
    bundle = {"classpath": "airflow.dag_processing.bundles.local.LocalDagBundle", "kwargs": {"path": str(tmp_path)}}
    monkeypatch.setenv("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST", json.dumps([{"name": "tests", **bundle}]))

    return lambda line: incremental(capfd, *shlex.split(line))


def answer(cli, line):
    done = cli(f"{line} -o json")
    assert done.code == 0, done
    return json.loads(done.out)


def test_run_loads_then_merges_then_rebuilds(cli, db):
    [first] = answer(cli, "run shop orders")
    db.execute("insert into raw.orders values (4, '2024-04-01')")
    second = cli("run shop orders -o yaml")
    third = cli("run shop orders --full-refresh")
    assert (first["mode"], first["rows_inserted"]) == ("create", 3)
    assert [(run["mode"], run["rows_inserted"]) for run in yaml.safe_load(second.out)] == [("incremental", 1)]
    assert "analytics.orders: incremental run, because the target has rows\n" in second.err
    assert third.out.splitlines()[2].replace("|", " ").split()[:4] == ["analytics.orders", "full_refresh", "4", "4"]
    assert db.value("select count(*) from analytics.orders") == 4


def test_a_backfill_replaces_only_its_window(cli, db):
    cli("run shop orders")
    db.execute("delete from raw.orders where order_id < 3")
    task = "shop orders --backfill-start 2024-03-03 --backfill-end 2024-03-05"
    assert answer(cli, f"plan {task}")[0]["mode"] == answer(cli, f"run {task}")[0]["mode"] == "backfill"
    assert db.column("select order_id from analytics.orders order by 1") == [1, 3]


@pytest.mark.parametrize("allowance", ["--allow-empty", """--conf '{"allow_empty": true}'"""])
def test_one_run_may_be_allowed_to_empty_a_table(cli, db, allowance):
    cli("run shop orders")
    db.execute("truncate raw.orders")
    assert "--allow-empty" in cli("run shop orders --full-refresh").code
    cli(f"run shop orders --full-refresh {allowance}")
    assert db.rows("table analytics.orders") == []


def test_with_no_schema_on_record_a_table_belongs_to_the_dag_that_wrote_it(cli, db):
    answer(cli, "run production new.rev")
    db.execute("update marts._incremental_runs set resume = null, dag_id = 'production', task_id = 'old.rev'")
    assert "the DAG production writes" in cli("run trial new.rev").code
    answer(cli, "run production new.rev")
    answer(cli, "run moved new.rev")
    assert "runs for the schema moved" in cli("run production new.rev").code


def test_compile_sees_the_date_the_params_and_the_mode(cli, db):
    task = """shop dated --logical-date 2024-03-05 --conf '{"low": 7}'"""
    sql = "select '2024-03-05 [red]' as day, 7 as low, {} as later"
    assert cli(f"compile {task}").out == f"-- public.dated_20240305 (create)\n{sql.format(False)}\n"
    assert db.tables() == ["orders"]
    cli(f"run {task}")
    assert answer(cli, f"compile {task}")[0]["sql"] == sql.format(True)
    assert answer(cli, f"compile {task} --full-refresh")[0]["sql"] == sql.format(False)


def test_a_query_that_postgres_refuses_compiles_but_fails_the_plan(cli):
    compiled, planned = cli("compile shop broken"), cli("plan shop broken")
    assert (compiled.code, compiled.out.splitlines()[1]) == (0, 'select * from "raw"."nothing"')
    assert 'Warning: relation "raw.nothing" does not exist' in compiled.err
    assert planned.code == 1
    assert 'WOULD FAIL    relation "raw.nothing" does not exist' in planned.out


@pytest.mark.parametrize("command", ["compile", "plan", "run"])
def test_secrets_are_hidden(cli, monkeypatch, command):
    monkeypatch.setenv("SHOP_PASSWORD", "not-for-the-terminal")
    printed = str(cli(f"{command} shop secret"))
    assert "***" in printed
    assert "not-for-the-terminal" not in printed


def test_a_mapped_task_gives_each_of_its_models(cli, db):
    assert [run["target"] for run in answer(cli, "run shop each")] == ["public.a", "public.b"]
    assert [run["target"] for run in answer(cli, "run shop group.model --map-index 1")] == ["public.d"]
    assert db.tables() == ["_incremental_runs", "a", "b", "d", "orders"]


def test_the_plan_in_the_docs(cli, db):
    db.execute(f"alter database {db.value('select current_database()')} set timezone = 'UTC'")
    cli("run shop orders")
    db.execute("alter table raw.orders add note text")
    assert cli("plan shop orders").out == code_blocks("docs/cli.md", "text")[0]


def test_plan_and_run_give_an_auto_model_s_method_and_its_sources_changes(cli, db):
    db.execute("""
        create table raw.customers as select n as order_id, 'Peru' as country from generate_series(1, 5000) n;
        insert into raw.orders select generate_series(4, 5000);
        create index on raw.customers (order_id); create index on raw.orders (order_id); analyze""")
    cli("run shop revenue")
    db.execute("delete from raw.orders where order_id < 4")
    assert cli("plan shop revenue").out == code_blocks("docs/cli.md", "text")[1]
    titles, figures = cli("run shop revenue -o plain").out.splitlines()
    assert (titles.split()[2], figures.split()[2]) == ("method", "partial")
    assert figures.endswith("raw.orders: 3 changed")
    [idle] = answer(cli, "run shop revenue")
    assert (idle["method"], idle["source_changes"]) == ("skipped", {"raw.orders": 0, "raw.customers": 0})


def test_plan_and_run_say_why_an_auto_model_is_full(cli):
    cli("run shop lucky")
    [planned] = answer(cli, "plan shop lucky")
    assert (planned["method"], "random" in planned["reason"]) == ("full", True)
    assert f"because {planned['reason']}" in cli("plan shop lucky").out
    assert f"because {planned['reason']}" in cli("run shop lucky -o plain").out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "plan shp orders",
            "there is no DAG 'shp'.\nDid you mean 'shop'?\nfaulty.py failed to load: ValueError: a typo",
        ),
        ("plan shop ordrs", "not an incremental task of the DAG shop.\nDid you mean 'orders'?"),
        ("plan shop orders -B test", "Did you mean 'tests'?"),
        ("run shop orders --conf [1]", "--conf is not a JSON object"),
        ("""run shop orders --conf '{"low": "x"}'""", "Invalid input for param low"),
        ("""run shop orders --conf '{"full-refresh": true}'""", "Did you mean 'full_refresh'?"),
        ("run shop orders --backfill-start 2024-03-01", "needs both"),
        ("run shop orders --auto", "--auto needs --project-dir"),
        ("run shop orders --map-index 0", "the task is not mapped"),
        ("run shop each --map-index 2", "from 0 to 1"),
        ("run shop given_target", "given_target: the task takes a value from another task"),
        ("run shop given_sql", "the task takes a value from another task"),
        ("run shop given_list", "the task takes a value from another task"),
        ("run shop unrenderable", "'nonsense' is undefined"),
        ("run shop broken", 'broken: relation "raw.nothing" does not exist'),
        ("plan shop unconnected", "the Airflow connection 'nowhere' does not exist"),
    ],
)
def test_an_error_is_one_message_and_no_answer(cli, line, expected):
    done = cli(f"{line} -o json")
    assert expected in done.code
    assert done.out == ""
    assert "Traceback" not in done.err
