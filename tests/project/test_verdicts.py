# ruff: noqa: E501
"""What becomes of a data test's rows and warnings, and of a test whose model is gone."""

import hashlib

import pytest

from airflow_incremental.errors import IncrementalError
from tests.support.projects import DBT, model, parse

TWINS = "{{ config(materialized='table') }} select * from (values (1, 'a'), (1, null)) v(id, kind)"
AUDIT = "select relname, relkind from pg_class where relnamespace = 'dw_dbt_test__audit'::regnamespace order by 1"


def with_tests(*tests, column="id"):
    return {"models/m.yml": f"models: [{{name: m, columns: [{{name: {column}, tests: [{', '.join(tests)}]}}]}}]"}


def test_failures_are_stored_under_dbt_s_names(db, cli):
    long = "accepted_values_m_id__" + "__".join(["1000000"] * 6)
    short = f"accepted_values_m_{hashlib.md5(long.encode()).hexdigest()}"
    tests = with_tests(
        "unique",
        "{not_null: {config: {store_failures_as: view}}}",
        f"{{accepted_values: {{values: {[1000000] * 6}}}}}",
        "{unique: {name: unkept, config: {store_failures_as: ephemeral}}}",
        "{unique: {name: elsewhere, config: {schema: qa, alias: twins}}}",
    )
    files = {
        "dbt_project.yml": "name: shop\ndata_tests: {+store_failures: true}",
        "models/m.sql": TWINS,
        "tests/few.sql": "{{ config(limit=1) }} select id, {{ should_store_failures() }} as kept from {{ ref('m') }};",
        "tests/off.sql": "{{ config(store_failures=false) }} select 1 where {{ should_store_failures() }}",
    }
    done = cli(files | tests, "--tests")
    assert "The rows are in dw_dbt_test__audit.unique_m_id" in done.log
    assert "PASS off" in done.log
    assert db.rows(AUDIT) == [(short, "r"), ("few", "r"), ("not_null_m_id", "v"), ("unique_m_id", "r")]
    assert db.rows("select unique_field, n_records from dw_dbt_test__audit.unique_m_id") == [(1, 2)]
    assert db.rows("table dw_qa.twins") == [(1, 2)]
    assert db.rows("table dw_dbt_test__audit.few") == [(1, True)]


def test_each_run_replaces_the_rows_and_keeps_what_reads_them(db, cli, build):
    files = {"m.sql": TWINS, "m.yml": with_tests("{unique: {store_failures: true}}")["models/m.yml"]}
    assert cli(files, "--tests").failed
    db.execute(
        "create view board as table dw_dbt_test__audit.unique_m_id; grant select on dw_dbt_test__audit.unique_m_id to public"
    )
    assert db.rows("table board") == [(1, 2)]
    build({"m.sql": model(config="materialized='table'")}, "--tests")
    assert db.rows("table board") == []
    assert db.value("select has_table_privilege('public', 'dw_dbt_test__audit.unique_m_id', 'select')")


def test_a_view_of_failures_does_not_keep_its_model_from_losing_a_column(db, build):
    build({**DBT, "models/m.sql": TWINS} | with_tests("{not_null: {store_failures_as: view}}"), "--tests")
    build({"models/m.sql": model(config="materialized='table'")}, "--tests")
    assert db.rows(AUDIT) == [("not_null_m_id", "v")]


def test_failures_never_replace_a_model_s_table(db, cli, run):
    run("select 5 as id", "dw.other", materialized="table")
    tests = (f"{{unique: {{name: {name}, config: {{store_failures: true, schema: null}}}}}}" for name in ("m", "other"))
    done = cli({**DBT, "models/m.sql": TWINS} | with_tests(*tests), "--tests")
    assert "would replace dw.m, which models/m.sql defines" in done.log
    assert "would replace dw.other, which a model's runs have written" in done.log
    assert db.rows("select m.id, other.id from dw.m, dw.other") == [(1, 5), (1, 5)]


def test_failures_are_stored_under_a_materialization_that_commits(db, cli):
    wrapper = """{% materialization test, default %}{% do run_query('select 1; commit') %}
        {{ return(dbt.materialization_test_default()) }}{% endmaterialization %}"""
    files = {**DBT, "models/m.sql": TWINS, "macros/test.sql": wrapper}
    assert "FAIL unique_m_id" in cli(files | with_tests("{unique: {store_failures: true}}"), "--tests").log
    assert db.rows("table dw_dbt_test__audit.unique_m_id") == [(1, 2)]


def test_two_tests_cannot_share_a_table(tmp_path):
    twins = with_tests("{unique: {alias: bad}}", "{not_null: {alias: bad}}", "{unique: {name: other}}")
    dag = parse(tmp_path, {**DBT, "models/m.sql": model()} | twins, overrides={"*": {"store_failures": True}})
    task = dag.get_task("m.test")
    first, _, other = task.reported_nodes
    assert task.project.failures_of(other) == ("dw_dbt_test__audit", "other")
    with pytest.raises(IncrementalError, match=r"would both store failures in dw_dbt_test__audit\.bad"):
        task.project.failures_of(first)


def test_an_unknown_way_to_store_is_refused(tmp_path):
    with pytest.raises(
        IncrementalError, match=r"store_failures_as='tabel'.* line 1 of models/m.yml.\nDid you mean 'table'"
    ):
        parse(tmp_path, {**DBT, "models/m.sql": model()} | with_tests("{unique: {store_failures_as: tabel}}"))


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        ("{}", "Warning: WARN unique_m_id"),
        ("{warn_error: true}", "Warning: FAIL unique_m_id"),
        ("{warn_error_options: {error: [LogTestResult]}}", "Warning: FAIL unique_m_id"),
        ("{warn_error_options: {error: all, silence: [LogTestResult]}}", "\nWARN unique_m_id"),
    ],
)
def test_a_warning_heeds_the_project_s_flags(cli, flags, line):
    files = {"dbt_project.yml": f"name: shop\nflags: {flags}", "models/m.sql": TWINS}
    done = cli(files | with_tests("{unique: {severity: warn}}"), "--tests")
    assert line in done.log
    assert done.failed == ("FAIL" in line)


def test_a_test_of_what_is_gone_is_skipped_with_a_warning(tmp_path, caplog):
    files = {
        "models/m.sql": model(),
        "models/off.sql": model(config="enabled=false"),
        "models/off.yml": "models: [{name: off, columns: [{name: id, tests: [unique]}]}]".replace("off", "'off'"),
        "models/unit.yml": "unit_tests: [{name: u, model: removed, given: [], expect: {rows: []}}]",
        "tests/a.sql": "select * from {{ source('no', 'such') }}",
        "tests/b.sql": "select * from {{ ref('off') }}",
        **with_tests("""{relationships: {to: "ref('removed')", field: id}}"""),
    }
    assert parse(tmp_path, DBT | files).task_ids == ["m"]
    warnings = [record.getMessage() for record in caplog.records if "is skipped" in record.getMessage()]
    assert len(warnings) == 4
    assert any("ref('removed') at line 1 of models/m.yml names nothing" in each for each in warnings)
    with pytest.raises(IncrementalError, match="makes NodeNotFoundOrDisabled an error"):
        parse(tmp_path, {"dbt_project.yml": "name: shop\nflags: {warn_error: true}"})


def test_a_fail_calc_that_gives_no_number_is_named(cli):
    tests = with_tests("{unique: {fail_calc: 'max(unique_field::text)', warn_if: is not null, error_if: is null}}")
    assert (
        "fail_calc at line 1 of models/m.yml does not return a number"
        in cli({**DBT, "models/m.sql": TWINS} | tests, "--tests").log
    )
