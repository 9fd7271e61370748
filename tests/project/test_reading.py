# ruff: noqa: E501
"""What dbt accepts in a project's files, and what it would build in a way of the project's own."""

import os
import subprocess
import sys
import unicodedata

import pytest

from airflow_incremental import IncrementalError
from tests.support.projects import DBT, model, parse, waits, write

ONE = {**DBT, "models/a.sql": model()}


@pytest.mark.parametrize("key", ["dbt-osmosis", "dbt-osmosis-options", "re_data_monitored", "lookback_days", "owner"])
def test_another_tool_s_key_is_passed_over_in_a_dbt_project(tmp_path, key):
    assert waits(parse(tmp_path / "dbt", {**ONE, "dbt_project.yml": f"name: shop\nmodels: {{+{key}: x}}"})) == {"a": []}
    with pytest.raises(IncrementalError, match=f"unknown option '{key}'"):
        parse(tmp_path / "plain", {"a.sql": model(config=f"{{'{key}': 'x', 'materialized': 'view'}}")})


@pytest.mark.parametrize("key", ["materialised", "Unique-Key", "alais", "index", "post_hooks"])
def test_a_near_miss_of_an_option_is_an_error(tmp_path, key):
    with pytest.raises(IncrementalError, match=f"unknown option '{key}' at line 2 of dbt_project.yml.\nDid you mean"):
        parse(tmp_path, {**ONE, "dbt_project.yml": f"name: shop\nmodels: {{+{key}: x}}"})


def test_jinja_is_rendered_wherever_dbt_does(db, cli):
    files = {
        "dbt_project.yml": """
            name: shop
            model-paths: ["{{ var('folder', 'sql') }}"]
            quoting: {identifier: "{{ var('quoted', false) }}"}
            vars: {system: raw}
            models: {+meta: {owner: "{{ target.name }}", link: "{{ another_tool_s }}"}}""",
        "sql/A.sql": "{{ config(materialized='table') }} select id, '{{ config.meta_get('by') }}' as by from {{ source('raw', 'events') }}",
        "sql/t.yml": """
            sources:
              - name: "{{ var('system') }}"
                description: "{{ doc('raw') }}"
                tables: [{name: "{{ 'EVENTS' | lower }}"}]
            models:
              - name: "{{ 'a' | upper }}"
                meta: {by: "{{ target.schema }}"}
                columns: [{name: "{{ var('key', 'id') }}", tests: [unique]}]""",
    }
    done = cli(files, "--tests")
    assert "PASS unique_A_id" in done.log
    assert db.rows("select * from dw.a") == [(1, "dw")]


def test_bad_jinja_in_a_name_fails_with_its_line(tmp_path):
    with pytest.raises(IncrementalError, match=r"line 3 of models/t.yml.*var\('gone'\) has no value"):
        parse(tmp_path, {**ONE, "models/t.yml": "sources:\n- name: a\n- name: \"{{ var('gone') }}\""})


@pytest.mark.parametrize(
    ("source", "table", "expected"),
    [
        ("{}", "{}", "exact"),
        ("{schema: false}", "{}", "folded schema"),
        ("{schema: false, identifier: true}", "{identifier: false, schema: null}", "folded"),
    ],
)
def test_a_source_s_quoting_chooses_among_names_that_differ_in_case(db, build, source, table, expected):
    db.execute("""create schema "Raw"; create table "Raw"."T" as select 'exact' as name;
        create table raw."T" as select 'folded schema' as name; create table raw.t as select 'folded' as name""")
    declared = f"sources: [{{name: Raw, quoting: {source}, tables: [{{name: T, quoting: {table}}}]}}]"
    build({**DBT, "models/a.sql": "select * from {{ source('Raw', 'T') }}", "models/t.yml": declared})
    assert db.rows("select * from dw.a") == [(expected,)]


def test_a_source_may_quote_the_columns_of_its_tests(db, cli):
    db.execute('create table raw.t as select 1 as "Id"')
    declared = (
        "sources: [{name: raw, quoting: {column: true}, tables: [{name: t, columns: [{name: Id, tests: [unique]}]}]}]"
    )
    assert "PASS source_unique_raw_t__Id_" in cli({**ONE, "models/t.yml": declared}, "--tests").log


def test_a_project_overrides_a_package_s_source(db, build):
    files = {
        **DBT,
        "models/t.yml": "sources: [{name: app, overrides: kit, schema: raw, tables: [{name: t, identifier: events}]}]",
        "dbt_packages/kit/dbt_project.yml": "name: kit",
        "dbt_packages/kit/models/t.yml": "sources: [{name: app, tables: [{name: t}]}]",
        "dbt_packages/kit/models/a.sql": "select id from {{ source('app', 't') }}",
    }
    build(files)
    assert db.rows("select * from dw.a") == [(1,)]


def test_files_as_other_systems_write_them(db, cli):
    files = {
        "dbt_project.yml": "name: shop\nmodel-paths: ['.\\sql\\core\\', ./sql/]\nmodels: {shop: {my.model: {+alias: dotted}}}",
        unicodedata.normalize(
            "NFD", "SQL/Core/café.SQL"
        ): "select {{ one() }} as id from {{ source('raw', 'events') }}",
        "SQL/my.model.sql": "{% docs note %} Prose. {% enddocs %}" + model("café"),
        "SQL/two words.sql": model("my.model"),
        "SQL/blank.sql": b" \r\n",
        "SQL/T.YAML": "\n  version: 2\nmodels: [{name: café, columns: [{name: id, tests: [unique]}]}]\n\t".encode(),
        "Macros/one.Sql": "{% macro one() %}1{% endmacro %}",
        "analyses/sources.yml": "sources: [{name: raw, tables: [{name: events}]}]",
        "analyses/idea.sql": "{{",
        "snapshots/off.sql": "{# {% snapshot off %}{% endsnapshot %} #}",
        "snapshots/helper.py": "",
        "tests/blank.sql": "",
        **dict.fromkeys(("SQL/._a.sql", "SQL/#a.sql", "SQL/~$a.sql", "SQL/a.sql~", "SQL/~t.yml"), b"\xff\x00"),
    }
    done = cli(files, "--tests")
    assert not done.failed, done.log
    assert set(done.results) == {"café", "dotted", '"two words"'}
    assert "PASS unique_café_id" in done.log
    assert db.rows('select * from dw."two words"') == [(1,)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"dbt_project.yml": "name: shop\nmodels:\n  shop:\n    mrts: {+schema: x}"}, "models.shop.mrts at line 4 of dbt_project.yml applies to nothing"),
        ({"models/b.sql": " "}, "models/b.sql is blank"),
        ({"snapshots/s.sql": "select 1"}, "snapshots/s.sql has no {% snapshot %} block"),
        ({"models/t.yml": "sources: [{name: s, overrides: kit}]"}, "line 1 of models/t.yml overrides a source that"),
        ({"models/t.yml": "models: [{name: a, versions: [{v: 1}, {v: 2}]}]"}, "the model a_v1, which does not exist"),
    ],
)  # fmt: skip
def test_what_applies_to_nothing_is_warned_of(tmp_path, caplog, files, expected):
    assert len(parse(tmp_path, {**ONE, **files}).tasks) == 1
    assert expected in caplog.text


def test_the_tests_of_a_model_that_is_listed_as_a_seed_still_run(tmp_path, caplog):
    files = {**ONE, "models/t.yml": "seeds: [{name: a, config: {alias: b}, columns: [{name: id, tests: [unique]}]}]"}
    dag = parse(tmp_path, files)
    assert (waits(dag), dag.get_task("a").target) == ({"a": [], "a.test": ["a"]}, "dw.a")
    assert "lists the model a under seeds" in caplog.text


@pytest.mark.parametrize(
    ("macro", "calling", "not_calling"),
    [
        ("postgres__create_schema", "materialized='view'", None),
        ("postgres__get_create_index_sql", "materialized='table', indexes=[{'columns': ['id']}]", "materialized='table'"),
        ("create_indexes", "materialized='table', indexes=[{'columns': ['id']}]", "materialized='view'"),
        ("default__get_grant_sql", "grants={'select': ['r']}", ""),
        ("run_hooks", "post_hook='select 1'", ""),
        ("should_full_refresh", "materialized='incremental'", "materialized='table'"),
        ("get_merge_sql", "materialized='incremental', unique_key='id', incremental_strategy='merge'", "materialized='incremental', unique_key='id'"),
        ("get_delete_insert_merge_sql", "materialized='incremental', unique_key='id'", "materialized='incremental'"),
        ("get_incremental_mine_sql", "materialized='incremental', incremental_strategy='mine'", "materialized='incremental'"),
        ("snapshot_check_strategy", "materialized='snapshot', unique_key='id', strategy='check', check_cols='all'", "materialized='snapshot', unique_key='id', strategy='timestamp', updated_at='at'"),
        ("snapshot_mine_strategy", "materialized='snapshot', unique_key='id', strategy='mine'", ""),
    ],
)  # fmt: skip
def test_an_own_version_of_dbt_s_macro_fails_the_models_that_dbt_would_call_it_for(
    tmp_path, macro, calling, not_calling
):
    files = {**DBT, "macros/m.sql": f"--\n{{% macro {macro}() %}}{{% endmacro %}}"}
    with pytest.raises(IncrementalError, match=f"own {macro} is not supported, at line 2 of macros/m.sql"):
        parse(tmp_path, {**files, "models/a.sql": model(config=calling)})
    if not_calling is not None:
        assert waits(parse(tmp_path, {"models/a.sql": model(config=not_calling)})) == {"a": []}


@pytest.mark.parametrize(
    ("definition", "setting"),
    [
        ("{% macro postgres__create_schema() %}{% endmacro %}", "dispatch: [{macro_namespace: dbt, search_order: [kit, dbt]}]"),
        ("{% materialization view, default %}{% endmaterialization %}", "flags: {require_explicit_package_overrides_for_builtin_materializations: false}"),
    ],
)  # fmt: skip
def test_a_package_s_version_counts_only_if_the_project_lets_it(tmp_path, definition, setting):
    files = {**ONE, "dbt_packages/kit/dbt_project.yml": "name: kit", "dbt_packages/kit/macros/m.sql": definition}
    assert waits(parse(tmp_path, files)) == {"a": []}
    with pytest.raises(IncrementalError, match=r"not supported, at line 1 of dbt_packages/kit/macros/m\.sql"):
        parse(tmp_path, {"dbt_project.yml": f"name: shop\n{setting}"})


def test_a_package_s_version_counts_for_its_own_models(tmp_path):
    files = {
        "dbt_project.yml": "name: kit",
        "macros/m.sql": "{% macro create_view_as() %}{% endmacro %}",
        "models/k.sql": model(),
    }
    files = {**ONE, **{f"dbt_packages/kit/{name}": text for name, text in files.items()}}
    assert waits(parse(tmp_path, files, exclude="k")) == {"a": []}
    with pytest.raises(IncrementalError, match="k: the project's own create_view_as is not supported"):
        parse(tmp_path)


def test_the_project_s_default_variant_wins_over_dbt_s_for_postgres(db, build):
    macro = "{% macro default__dateadd(part, count, day) %}'own'{% endmacro %}"
    build({**DBT, "macros/m.sql": macro, "models/a.sql": "select {{ dbt.dateadd('day', 1, 'now()') }}::text as day"})
    assert db.rows("select * from dw.a") == [("own",)]


def test_a_name_with_accents_is_read_in_an_ascii_locale(tmp_path):
    write(tmp_path, {**DBT, "models/café.sql": "select {{ var('n', 1) + 1 }}", "models/b.sql": model("café")})
    code = """import pathlib, sys
from airflow_incremental.project.project import Project
print(ascii([step.id for step in Project(pathlib.Path(sys.argv[1]), {"name": "dev", "schema": "dw"}).steps()]))"""
    locale = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path], env=locale, text=True) == "['caf\\xe9', 'b']\n"
    )
