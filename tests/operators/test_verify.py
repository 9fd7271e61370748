"""`VerifyOperator` as a DAG's file sees it, the command, and the examples in the docs."""

import json
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG

from airflow_incremental import IncrementalError, IncrementalOperator, ReplicateSchemaOperator, VerifyOperator
from airflow_incremental.cli import loading
from airflow_incremental.internals import manual_run
from tests.support.cli import incremental
from tests.support.docs import code_blocks

MODEL = {"task_id": "m", "conn_id": "warehouse", "target": "t", "sql": "table src", "materialized": "table"}


def execute(task, conf=None):
    """Run the task here, and give its XCom with the error, if it failed."""
    ready, context = loading.rendered(task, manual_run(task.dag, None, conf or {}))
    pushed = {}
    ids = {name: getattr(context["ti"], name) for name in ("dag_id", "run_id", "map_index", "try_number")}
    context = {**context, "ti": SimpleNamespace(**ids, xcom_push=lambda key, value: pushed.update(value))}
    try:
        return ready.execute(context), None
    except IncrementalError as error:
        return pushed, error


def test_mistakes_fail_when_the_dag_is_parsed():
    with DAG("one"):
        model = IncrementalOperator(**MODEL)
        mapped = IncrementalOperator.partial(task_id="each", sql="select 1", materialized="table").expand(target=["a"])
        with pytest.raises(IncrementalError, match="a: model= must be one IncrementalOperator"):
            VerifyOperator(task_id="a", model=mapped)
        with pytest.raises(IncrementalError, match="b: repair"):
            VerifyOperator(task_id="b", model=model, repair="perhaps")
    with DAG("another"), pytest.raises(IncrementalError, match="belongs to another DAG, one"):
        VerifyOperator(task_id="c", model=model)


def test_the_examples_in_the_docs(db, hook, log, capsys):
    db.execute("""create schema raw; create table raw.orders as
        select n as order_id, n as amount, now() - n * interval '1 day' as updated_at from generate_series(1, 9) n""")
    operator, plain = code_blocks("docs/verify.md", "python")
    with DAG("shop") as dag:
        exec(operator, {})
    hook.run(loading.define(dag.get_task("orders"), manual_run(dag, None, {}))[1])
    assert execute(dag.get_task("verify"))[0]["matches"]
    db.execute("""delete from analytics.orders where order_id = 3;
        update analytics.orders set amount = 0 where order_id = 4;
        insert into raw.orders values (10, 1, now())""")

    # What the DAG run asks of the model's own task is not for the verify to do.
    report, error = execute(dag.get_task("verify"), {"full_refresh": True})

    assert set(code_blocks("docs/verify.md", "text")[0].splitlines()) <= set(log)
    assert (report["missing"], report["pending"], error.retryable) == (1, 1, False)
    assert str(error).startswith("analytics.orders: the table differs from its query: 1 missing, 1 different")
    exec(plain, {})
    assert capsys.readouterr().out.endswith("False 1 {'amount': 1}\n")


def test_each_table_of_a_schemas_copy_is_verified(db, hook, postgres_app):
    postgres_app.execute("create table a as select 1 as id; create table b as table a; create table c as table a")
    with DAG("copy", params={"schema": "raw"}):
        copy = ReplicateSchemaOperator(
            task_id="app", source_conn_id="app", conn_id="warehouse", schema="{{ params.schema }}"
        )
        task = VerifyOperator(task_id="verify", model=copy)
    hook.replicate(source_conn_id="app", schema="raw")
    db.execute("drop table raw.a; delete from raw.b")
    postgres_app.execute("insert into c values (2)")

    report, error = execute(task)

    assert [(each["target"], each["matches"]) for each in report["tables"]] == [("raw.b", False), ("raw.c", True)]
    assert report["tables"][1]["pending"] == 1
    assert "2 of 3 tables differ or could not be verified" in str(error) and "nothing to verify" in str(error)


def test_the_command_verifies_a_task(db, hook, capfd, monkeypatch):
    db.execute("create table src as select 1 as id; create table t as select 2 as id")
    with DAG("one") as dag:
        IncrementalOperator(**MODEL)
    monkeypatch.setattr(loading, "_load", lambda *_: dag)

    wrong = incremental(capfd, "verify", "one", "m", "-o", "plain")
    repaired = incremental(capfd, "verify", "one", "m", "--repair", "-o", "json")

    assert wrong.out.splitlines()[1].split()[:4] == ["public.t", "False", "1", "1"]
    assert "Missing, for example: id=1" in wrong.err and "1 missing, 1 extra" in wrong.code
    assert (repaired.code, json.loads(repaired.out)[0]["repaired"], db.column("table t")) == (0, 2, [1])


def test_the_command_verifies_every_model_of_a_project(db, capfd, tmp_path):
    db.execute("create table src as select 1 as id")
    (tmp_path / "a.sql").write_text("{{ config(materialized='table') }} table src")
    (tmp_path / "b.sql").write_text("{{ config(materialized='view') }} table {{ ref('a') }}")
    project = ["--project-dir", str(tmp_path), "--conn-id", "warehouse", "--schema", "marts", "-o", "json"]
    assert incremental(capfd, "run", *project).code == 0
    assert incremental(capfd, "verify", *project).code == 0
    (tmp_path / "_new.sql").write_text("{{ config(materialized='table') }} table src")
    db.execute("delete from marts.a")

    done = incremental(capfd, "verify", *project)

    assert [(each["target"], each["matches"]) for each in json.loads(done.out)] == [
        ("marts.a", False),
        ("marts.b", True),
    ]
    assert "nothing to verify" in done.code and "marts.a: the table differs" in done.code
