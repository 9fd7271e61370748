"""What the operators do while a DAG file is parsed."""

import copy
import inspect
import re
import subprocess
import sys

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetAlias, Param, TaskGroup, task
from airflow.sdk.exceptions import ParamValidationError

from airflow_incremental import IncrementalError, IncrementalOperator, SchemaDiffOperator
from airflow_incremental.model.options import OPTION_NAMES


def model(task_id="orders", **arguments):
    return IncrementalOperator(
        task_id=task_id,
        **{"target": "shop.orders", "sql": "select 1 as id", "materialized": "incremental", **arguments},
    )


@pytest.fixture
def dag(tmp_path):
    with DAG("shop", template_searchpath=str(tmp_path)) as shop:
        yield shop


def test_the_operator_takes_every_option_by_name():
    named = set(inspect.signature(IncrementalOperator.__init__).parameters)
    assert named - {"self", "kwargs", "target", "sql", "conn_id", "backfill"} == set(OPTION_NAMES)


def test_parsing_loads_no_database_driver():
    code = """
import sys
from airflow.sdk import DAG
from airflow_incremental import IncrementalOperator, SchemaDiffOperator
with DAG("shop", default_args={"incremental_strategy": "append"}):
    SchemaDiffOperator(task_id="b", model=IncrementalOperator(task_id="a", conn_id="none", target="t", sql="select 1"))
sys.exit("psycopg2" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_ordinary_run_loads_nothing_of_auto_verify_or_other_databases():
    code = "import sys, airflow_incremental.hooks.incremental; print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert "airflow_incremental.engine.run" in printed
    assert not re.findall(r"airflow_incremental\.engine\.(?:auto|verify|replication|sources\.dbapi)\S*", printed)


def test_the_commands_of_airflow_load_nothing_but_the_definitions_of_ours():
    code = """
import sys
from airflow.cli.cli_parser import get_parser
get_parser().parse_args(["incremental", "status"])
print(*sorted(name.partition(".")[2] for name in sys.modules if name.startswith("airflow_incremental.")))"""
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert printed.splitlines()[-1] == "cli cli.definition errors provider"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"uniqe_key": "id"}, "Did you mean 'unique_key'"),
        ({"retrys": 1}, "Did you mean 'retries'"),
        ({"on_schema_change": "append"}, "on_schema_change cannot be 'append'"),
        ({"incremental_strategy": "merge"}, "needs a unique_key"),
        ({"sql": "{{ config(unique_ky=var('k')) }} select 1"}, "Did you mean 'unique_key'"),
        ({"sql": "{{ config(incremental_strategy='append') }} select 1", "unique_key": "id"}, "cannot be used"),
        ({"sql": "bad.sql", "materialized": None}, "Did you mean 'table'"),
        ({"target": "a.b.c"}, "not a table name"),
    ],
)
def test_bad_options_fail_when_the_dag_is_parsed(dag, tmp_path, arguments, expected):
    (tmp_path / "bad.sql").write_text("{{ config(materialized='tabel') }} select 1")
    with pytest.raises(IncrementalError, match=expected) as caught:
        model(**arguments)
    assert caught.value.model == arguments.get("target", "shop.orders")


@pytest.mark.parametrize("arguments", [{"uniqe_key": "id"}, {"incremental_strategy": "marge"}])
def test_bad_options_of_a_mapped_task_fail_there_too(dag, arguments):
    with pytest.raises(IncrementalError, match="Did you mean"):
        IncrementalOperator.partial(task_id="each", sql="select 1", **arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"sql": "{{ config(unique_key=var('key')) }} select 1", "incremental_strategy": "merge"},
        {"sql": "{% if var('x') %}{{ config(unique_key='id') }}{% endif %} select 1", "incremental_strategy": "merge"},
        {"sql": "not_there_yet.sql", "incremental_strategy": "merge"},
        {"full_refresh": "{{ params.rebuild }}", "target": "{{ params.schema }}.{{ params.table }}"},
        {"tags": ["daily"], "partition_by": {"field": "day", "data_type": "date"}},
    ],
)
def test_what_only_the_run_can_tell_is_left_to_it(dag, arguments):
    assert model(**arguments) in dag.tasks


def test_default_args_reach_the_options():
    with (
        DAG("shop", default_args={"conn_id": "warehouse", "schema": "dev"}),
        TaskGroup("g", default_args={"unlogged": True}),
    ):
        orders = model()
    assert (orders.task_id, orders.conn_id, orders.schema, orders.unlogged) == ("g.orders", "warehouse", "dev", True)


@pytest.mark.parametrize("mapped", [False, True])
def test_the_dag_gets_typed_params(dag, mapped):
    if mapped:
        IncrementalOperator.partial(task_id="each", sql="select 1").expand(target=["a", "b"])
    else:
        model()
    assert dag.params.get_param("full_refresh").schema["type"] == "boolean"
    for name, accepted in [("full_refresh_models", ["a b+", ["a"], None]), ("backfill_start", ["2024-03-01", 7, None])]:
        assert [dag.params.get_param(name).resolve(value) for value in accepted] == accepted
        with pytest.raises(ParamValidationError):
            dag.params.get_param(name).resolve([7])


def test_the_trigger_form_can_ask_for_a_backfill(dag):
    model()
    assert {"backfill_start", "backfill_end", "backfill_models"} < set(dag.params)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "warehouse/shop.orders"),
        ({"target": "orders", "schema": "dev"}, "warehouse/dev.orders"),
        ({"target": "orders", "sql": "{{ config(schema='dev') }} select 1"}, "warehouse/dev.orders"),
        ({"target": '"shop"."Größe 1"', "conn_id": "postgres:2"}, 'postgres%3A2/shop."Gr%C3%B6%C3%9Fe%201"'),
        ({"target": "orders"}, None),
        ({"target": "shop.Orders"}, None),
        ({"target": "orders", "sql": "{{ config(schema=var('s')) }} select 1"}, None),
        ({"target": "orders", "schema": "{{ params.s }}", "sql": "{{ config(schema='dev') }} select 1"}, None),
        ({"conn_id": "{{ params.c }}"}, None),
    ],
)
def test_the_target_is_an_outlet_or_else_an_alias_stands_in(dag, arguments, expected):
    orders = model(**{"conn_id": "warehouse", **arguments})
    dag.resolve_template_files()
    assert orders.outlets == [Asset(expected) if expected else AssetAlias("shop/orders")]


def test_outlets_that_tasks_share_are_left_as_they_are():
    shared = [Asset("mine"), Asset("postgres_default/shop.listed")]
    with DAG("shop", default_args={"outlets": shared}):
        orders, listed = model(), model("listed", target="shop.listed")
        mapped = IncrementalOperator.partial(task_id="each", sql="select 1").expand(target=["a"])
    assert orders.outlets == [*shared, Asset("postgres_default/shop.orders")]
    assert mapped.outlets == [*shared, AssetAlias("shop/each")]
    assert listed.outlets == shared
    assert len(shared) == 2


def test_the_author_s_own_param_is_kept():
    with DAG("shop", params={"full_refresh": Param(True, type="boolean")}) as dag:
        model()
    assert dag.params["full_refresh"] is True


def test_a_guard_waits_for_what_its_model_waits_for(dag):
    early, late, approve = (EmptyOperator(task_id=name) for name in ("early", "late", "approve"))
    with TaskGroup("group") as group:
        orders = model()
    early >> orders
    guard, second = (SchemaDiffOperator(task_id=name, model=orders) for name in ("guard", "second"))
    [guard, second, approve] >> orders
    late >> group
    guard >> approve
    assert guard.upstream_task_ids == {"early", "late"}
    assert second.upstream_task_ids == {"early", "late", "approve"}
    assert copy.deepcopy(dag).get_task("guard").upstream_task_ids == {"early", "late"}


def test_a_guard_looks_past_a_branch_and_takes_its_model_s_trigger_rule(dag):
    orders = model(trigger_rule="none_failed")
    guard = SchemaDiffOperator(task_id="guard", model=orders)
    EmptyOperator(task_id="load") >> task.branch(lambda: "orders", task_id="branch")() >> orders
    assert (guard.upstream_task_ids, guard.trigger_rule) == ({"load"}, "none_failed")


def test_a_model_waits_for_the_tasks_that_give_its_sql_and_options(dag):
    sql, key = (EmptyOperator(task_id=name).output for name in ("sql", "key"))
    assert model(sql=sql, unique_key=key).upstream_task_ids == {"sql", "key"}
    assert model("merged", unique_key=key, incremental_strategy="merge").upstream_task_ids == {"key"}
    with pytest.raises(IncrementalError, match="expand_kwargs"):
        IncrementalOperator.partial(task_id="each", sql=sql)


def test_a_guard_refuses_what_it_cannot_check(dag):
    with pytest.raises(IncrementalError, match="Did you mean 'added'"):
        SchemaDiffOperator(task_id="a", model=model(), fail_on=["add"])
    mapped = IncrementalOperator.partial(task_id="each", sql="select 1").expand(target=["a"])
    with pytest.raises(IncrementalError, match="mapped task group"):
        SchemaDiffOperator(task_id="b", model=mapped)
