"""dbt's SQL functions."""

import pytest

from airflow_incremental import IncrementalError
from tests.support.projects import DBT, model, parse, waits

DESCRIBED = """
    functions:
      - name: plus
        config: {schema: udf, volatility: stable}
        arguments: [{name: n, data_type: int}, {name: unit, data_type: text, default_value: "'$$'"}]
        returns: {data_type: text}"""
SHOP = {
    **DBT,
    "models/base.sql": model(config="materialized='table'"),
    "functions/plus.sql": "select n + id || unit || '\\%' from {{ ref('base') }}",
    "functions/t.yml": DESCRIBED,
    "models/plus.sql": "{{ config(materialized='table') }} select {{ function('plus') }}(2) as sum",
}


@pytest.mark.parametrize("line", ["", "--auto"])
def test_a_function_is_defined_between_what_it_reads_and_what_calls_it(db, build, line):
    build(SHOP, line)
    assert db.rows("select * from dw.plus") == [("3$$\\%",)]
    assert db.rows("select provolatile from pg_proc where oid = 'dw_udf.plus'::regproc") == [("s",)]
    build({"functions/plus.sql": "select n * 5 || unit"}, line)
    assert db.rows("select * from dw.plus") == [("10$$",)]


def test_a_function_is_selected_like_a_model(tmp_path):
    assert waits(parse(tmp_path, SHOP, select="+resource_type:function")) == {"base": [], "plus.function": ["base"]}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"functions/t.yml": ""}, "the function plus lacks a data_type"),
        (
            {"functions/t.yml": DESCRIBED.replace("stable", "stabel")},
            "line 3 of functions/t.yml.\nDid you mean 'stable'",
        ),
        ({"functions/t.yml": DESCRIBED.replace("schema: udf", "type: aggregate")}, "type 'aggregate' is not supported"),
        ({"functions/t.yml": DESCRIBED.replace("schema: udf", "post_hook: x")}, "post_hook on a function"),
        ({"functions/other.py": "def main(): ..."}, "a Python function is not supported, at line 1"),
        ({"models/x.sql": "--\n{{ function('gone') }}"}, r"function\('gone'\) at line 2 of models/x.sql names nothing"),
    ],
)
def test_a_function_that_cannot_be_defined_fails_with_its_place(tmp_path, files, expected):
    with pytest.raises(IncrementalError, match=expected):
        parse(tmp_path, {**SHOP, **files})


def test_a_run_for_another_schema_replaces_neither_a_function_nor_stored_failures(db, cli, build):
    files = {
        "macros/names.sql": "{% macro generate_schema_name(c, n) %}{{ c or target.schema }}{% endmacro %}",
        "tests/seen.sql": "{{ config(store_failures=true, severity='warn') }} select '{{ target.schema }}'::text as s",
    }
    build(SHOP | files, "--tests")
    done = cli({"functions/plus.sql": "select 'dev'"}, "--schema dev --tests")
    assert "runs for the schema dw write udf.plus" in done.log
    assert "runs for the schema dw write dbt_test__audit.seen" in done.log
    assert db.rows("select udf.plus(2), s from dbt_test__audit.seen") == [("3$$\\%", "dw")]


def test_no_model_calls_a_function_as_it_was_before_its_arguments_changed(db, cli, build):
    build(SHOP)
    db.execute("create view board as select dw_udf.plus(1)")
    changed = {"functions/plus.sql": "select 'new'", "functions/t.yml": DESCRIBED.replace(": int", ": numeric")}
    assert "its arguments have changed" in cli(changed).log
    db.execute("drop view board")
    build()
    assert db.rows("table dw.plus") == [("new",)]


def test_a_unit_test_calls_the_real_function(build):
    test = "unit_tests: [{name: u, model: plus, given: [], expect: {rows: [sum: '3$$\\%']}}]"
    assert "plus" in build({**SHOP, "models/t.yml": test}, "--tests")
