"""dbt's Jinja."""

import pytest

from airflow_incremental import IncrementalError


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("this", '"shop"."t"'),
        ("this.schema ~ '/' ~ this.name ~ '/' ~ this.identifier", "shop/t/t"),
        ("source('raw', 'orders')", '"raw"."orders"'),
        ("ref('customers')", '"shop"."customers"'),
        ("var('region')", "eu"),
        ("var('missing', 'fallback')", "fallback"),
        ("var('missing', none)", "None"),
        ("env_var('SHOP_NAME')", "corner"),
        ("env_var('NOT_SET', 'fallback')", "fallback"),
        ("target.name ~ ' ' ~ target.schema ~ ' ' ~ target.type", "warehouse shop postgres"),
        ("run_started_at.utcoffset()", "0:00:00"),
        ("is_incremental()", "False"),
        ("config.get('schema')", "shop"),
        ("'Odd \"name\"' | identifier", '"Odd ""name"""'),
    ],
)
def test_names(db, run, monkeypatch, expression, text):
    monkeypatch.setenv("SHOP_NAME", "corner")
    run(f"select $${{{{ {expression} }}}}$$ as v", schema="shop", vars={"region": "eu"})
    assert db.value("select v from shop.t") == text


def test_the_literal_filter_keeps_a_value_a_value(db, run):
    value = "'); drop table t; -- \\ {{ 1 }}"
    run("select {{ var('v') | literal }} as v", vars={"v": value})
    assert db.value("select v from t") == value


def test_an_argument_wins_over_config(db, run):
    sql = "{{ config(unique_key='a', on_schema_change='fail', tags=['x'], dist='a') }} select {} as a, 1 as b"
    for a in (1, 2):
        run(sql.replace("{}", str(a)), unique_key="b")
    assert db.rows("select * from t") == [(2, 1)]


def test_config_can_be_computed(db, run):
    sql = "{% set key = ['id'] %}{{ config({'unique_key': key, 'post-hook': 'select 1'}) }} select 1 as id"
    assert [run(sql).rows_inserted for _ in range(2)] == [1, 0]


def test_config_that_depends_on_the_mode_is_refused(run):
    sql = "{% if is_incremental() %}{{ config(unique_key='id') }}{% endif %} select 1 as id"
    run(sql)
    with pytest.raises(IncrementalError, match="sets unique_key only when"):
        run(sql)


def test_a_hand_written_filter_runs_as_written(db, run):
    db.execute("create table src as select 1 as id")
    sql = "select * from src {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
    run(sql)
    db.execute("insert into src values (0), (2)")
    run(sql)
    assert db.column("select id from t order by 1") == [1, 2]
    db.execute("truncate t")
    assert run(sql).rows_inserted == 3


def test_a_file_is_found_from_the_current_folder_and_can_import_macros(db, run, tmp_path, monkeypatch):
    (tmp_path / "macros.sql").write_text("\ufeff{% macro twice(x) %}{{ x }} * 2{% endmacro %}", encoding="utf-8")
    (tmp_path / "model.sql").write_text("{% from 'macros.sql' import twice %}select {{ twice(2) }} as v")
    monkeypatch.chdir(tmp_path)
    run("model.sql")
    assert db.value("select v from t") == 4
