"""`ReplicateSchemaOperator` as a DAG's file, its params and the commands see it."""

import json
from pathlib import Path

import pytest
from airflow.sdk import DAG

from airflow_incremental import IncrementalError, IncrementalOperator, ReplicateSchemaOperator
from airflow_incremental.cli import loading
from airflow_incremental.internals import manual_run
from airflow_incremental.operators import lineage
from tests.support.cli import incremental
from tests.support.docs import code_blocks

APP = {"task_id": "app", "source_conn_id": "app", "conn_id": "warehouse", "schema": "raw"}
UNSET = {
    "full_refresh": False,
    **dict.fromkeys(["full_refresh_models", "backfill_models", "backfill_start", "backfill_end"]),
}
WINDOW = {"backfill_start": "1", "backfill_end": "2"}


@pytest.fixture
def dag(db, postgres_app, monkeypatch):
    postgres_app.execute("""
        create table orders (id int primary key); create table "Events" (id int primary key);
        insert into orders values (1); insert into "Events" values (1), (2)""")
    with DAG("copy", params={"schema": "raw"}) as found:
        overrides = {"Events": {"checkpoint_column": "id"}}
        ReplicateSchemaOperator(**{**APP, "schema": "{{ params.schema }}"}, overrides=overrides)
        IncrementalOperator(task_id="other", target="t", sql="select 1", materialized="table")
    monkeypatch.setattr(loading, "_load", lambda *_: found)
    return found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"checkpoint_column": "at"}, "checkpoint_column is set per table"),
        (
            {"overrides": {"orders": {"lookback": "soon"}}},
            r"app: in overrides\['orders'\]: the option lookback cannot be",
        ),
        ({"exlude": "a"}, "Did you mean 'exclude'"),
        ({"include": 5}, "include cannot be 5"),
    ],
)
def test_a_mistake_fails_when_the_dag_is_parsed(arguments, message):
    with pytest.raises(IncrementalError, match=message):
        ReplicateSchemaOperator(**APP, **arguments)


def test_a_mapped_copy_has_the_params_and_an_alias():
    with DAG("tenants") as dag:
        task = ReplicateSchemaOperator.partial(task_id="app", source_conn_id="app").expand(schema=["a", "b"])
    assert ("full_refresh" in dag.params, [outlet.name for outlet in task.outlets]) == (True, ["tenants/app"])


def test_the_params_pick_the_task_or_single_tables(dag, hook):
    def modes(conf):
        # Airflow leaves a run's conf in the DAG's params.
        dag_run = manual_run(dag, None, {**UNSET, **conf})
        assert loading.define(dag.get_task("other"), dag_run)
        found = loading.models_in([loading.rendered(dag.get_task("app"), dag_run)])
        return {result.target: result.mode for result in (hook.run(definition) for _, definition in found)}

    def expected(events, orders):
        return {'raw."Events"': events, "raw.orders": orders}

    assert modes({}) == expected("create", "create")
    assert modes({"full_refresh": True}) == expected("full_refresh", "full_refresh")
    assert modes({"full_refresh_models": ["app/orders", "other"]}) == expected("incremental", "full_refresh")
    assert modes({"full_refresh_models": 'app/"orders" other'}) == expected("incremental", "full_refresh")
    assert modes({**WINDOW, "backfill_models": ["app"]}) == expected("backfill", "incremental")
    with pytest.raises(IncrementalError, match="no windows to backfill"):
        modes({**WINDOW, "backfill_models": ["app/orders"]})
    with pytest.raises(IncrementalError, match="Did you mean 'orders'"):
        modes({"full_refresh_models": ["app/order"]})


def test_plan_and_run_carry_on_past_a_table_that_fails(dag, db, capfd):
    db.execute("create schema raw; create table raw.orders as select 7 as id")
    planned = incremental(capfd, "plan", "copy", "app")
    assert planned.code == 1
    assert 'raw."Events": create run' in planned.out
    assert "raw.orders\n  WOULD FAIL    the target exists, and no recorded run built it" in planned.out
    assert db.tables() == ["orders"]
    ran = incremental(capfd, "run", "copy", "app", "-o", "json")
    assert [(row["target"], row["rows_inserted"]) for row in json.loads(ran.out)] == [('raw."Events"', 2)]
    assert "raw.orders: the target exists" in ran.code
    assert "Table 2 of 2" in ran.err
    db.execute("drop table raw.orders")
    rebuilt = incremental(capfd, "run", "copy", "app", "--full-refresh", "-o", "json")
    assert {row["mode"] for row in json.loads(rebuilt.out)} == {"create", "full_refresh"}


def test_the_example_in_the_docs(db, postgres_app, monkeypatch, capfd):
    postgres_app.execute("""
        create table sessions (id int); create table events (event_id int primary key); insert into events values (5);
        create table users (user_id int primary key, name text, password text)""")
    exec(code_blocks("docs/replicate.md", "python")[0].replace("=1):", "=1) as dag:"), names := {})
    monkeypatch.setattr(loading, "_load", lambda *_: names["dag"])
    ran = json.loads(incremental(capfd, "run", "copy_shop", "app", "-o", "json").out)
    assert {row["target"]: row["checkpoint_after"] for row in ran} == {"raw.events": 5, "raw.users": None}
    assert list(db.types("raw.users")) == ["user_id", "name"]


def test_the_lineage_has_each_table_on_both_sides(dag, db, postgres_app, hook):
    task, context = loading.rendered(dag.get_task("app"), manual_run(dag, None, {}))
    outcomes = []
    with hook.schema_copy(task.replication(context)) as copy:
        copy.run(copy.tables(), None, outcomes.append)
    found = lineage.describe_copies("warehouse", "app", outcomes)
    theirs, ours = Path(postgres_app.url).name, Path(db.url).name
    assert {each.name for each in found.inputs} == {f"{theirs}.public.orders", f"{theirs}.public.Events"}
    rows = {each.name: each.outputFacets["outputStatistics"].rowCount for each in found.outputs}
    assert rows == {f"{ours}.raw.orders": 1, f"{ours}.raw.Events": 2}
