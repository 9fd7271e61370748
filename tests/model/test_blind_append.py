"""A model that would append every row on each run has to say so."""

import pytest
from airflow.sdk import DAG

from airflow_incremental import IncrementalError, IncrementalOperator
from tests.support.cli import incremental
from tests.support.projects import parse, write

CHOICES = r"(?s)no option says how.*'auto'.*unique_key.*checkpoint_column.*'table'.*'append'"
NEW_ROWS = "{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"


@pytest.fixture
def src(db):
    db.execute("create table src as select 1 as id, '2024-01-01'::date as day; create table src_t as table src")


@pytest.mark.parametrize(
    ("sql", "options"),
    [
        ("select * from src", {}),
        ("{{ config(on_schema_change='fail') }} select * from src", {"indexes": {"columns": "id"}}),
        ("select * from src", {"source_conn_id": "warehouse", "event_time": "day", "materialized": None}),
        ("select * from src", {"full_refresh": True, "allow_full_refresh": False}),
        ("select * from src_{{ this.name }} -- {{ this }}", {}),
    ],
)
def test_the_hook_refuses_it_before_the_first_load(db, src, run, sql, options):
    with pytest.raises(IncrementalError, match=CHOICES) as failure:
        run(sql, **options)
    assert not failure.value.retryable
    assert "t" not in db.tables()


@pytest.mark.parametrize(
    ("sql", "options", "rows"),
    [
        ("select * from src", {"incremental_strategy": "append"}, 3),
        ("{{ config(materialized='incremental') }} select * from src", {}, 3),
        (f"select * from src {NEW_ROWS}", {}, 1),
        ("select * from src {% include 'new_rows.sql' %}", {}, 1),
        ("table src except table {{ this }}", {}, 1),
        ("select * from src", {"full_refresh": True}, 1),
        ("select * from src", {"event_time": "day", "backfill": ("2024-01-01", "2024-01-02")}, 1),
    ],
)
def test_a_model_that_says_what_it_means_parses_and_runs(db, src, run, tmp_path, monkeypatch, sql, options, rows):
    monkeypatch.chdir(write(tmp_path, {"new_rows.sql": NEW_ROWS}))
    IncrementalOperator(task_id="t", target="t", sql=sql, **options)
    db.execute("create table t as table src")
    for _ in range(2):
        run(sql, **options)
    assert db.value("select count(*) from t") == rows


def test_a_schema_diff_needs_no_option(db, src, hook):
    assert hook.diff_schema(sql="select *, 1 as n from src", target="src_t").added == ["n"]


def test_an_operator_is_refused_when_its_dag_is_parsed():
    with DAG("shop", default_args={"grants": {"select": "reporting"}}), pytest.raises(IncrementalError, match=CHOICES):
        IncrementalOperator(task_id="t", target="t", sql="select * from src where day = '{{ ds }}'")


def test_a_plain_folder_is_refused_when_its_dag_is_parsed(tmp_path):
    with pytest.raises(IncrementalError, match=rf"(?s)a\.sql.*{CHOICES.removeprefix('(?s)')}"):
        parse(tmp_path, {"a.sql": "select 1 as id"})


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({"a.yml": "models: [{name: a, config: {materialized: incremental}}]"}, {}),
        ({"a.sql": "select 1 as id {{ new() }}", "macros/m.sql": f"{{% macro new() %}}{NEW_ROWS}{{% endmacro %}}"}, {}),
        ({}, {"overrides": {"*": {"materialized": "incremental"}}}),
        ({}, {"default_args": {"unique_key": "id"}}),
    ],
)
def test_a_plain_folder_may_say_it_in_any_layer(tmp_path, files, arguments):
    assert parse(tmp_path, {"a.sql": "select 1 as id", **files}, **arguments).task_ids == ["a"]


@pytest.mark.parametrize("command", ["plan", "run"])
def test_the_commands_refuse_it(db, tmp_path, capfd, command):
    folder = write(tmp_path, {"a.sql": "select 1 as id"})
    done = incremental(capfd, command, "--project-dir", str(folder), "--conn-id", "warehouse", "--schema", "dw")
    assert done.code
    assert "no option says how" in f"{done.out}{done.err}{done.code}"
    assert "a" not in db.tables()
