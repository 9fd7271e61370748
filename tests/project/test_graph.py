# ruff: noqa: E501
"""What an IncrementalTaskGroup makes of a folder while the DAG is parsed."""

import copy
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG

from airflow_incremental import IncrementalError, IncrementalOperator, IncrementalTaskGroup
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.operators import params
from airflow_incremental.operators.incremental import models_of
from tests.support.projects import DBT, model, parse, waits, write

CHAIN = {
    **DBT,
    "models/staging/a.sql": model(config="tags='early'"),
    "models/staging/b.sql": model("a", config="materialized='ephemeral'"),
    "models/marts/c.sql": model("b", config="tags=['daily']"),
    "models/marts/d.sql": model("c"),
    "models/marts/e.sql": model("d", config="tags='daily'"),
    "models/alone.sql": model(),
}
TABLES = {"materialized": "table"}


def test_a_plain_folder_needs_no_yaml(tmp_path):
    files = {"a.sql": "select * from {{ source('raw', 'a') }}", "deep/B.SQL": model("a"), ".hidden/c.sql": "{{"}
    dag = parse(tmp_path, {**files, "notes.md": "", "helper.py": ""}, prefix_group_id=True, default_args=TABLES)
    assert waits(dag) == {"shop.a": [], "shop.B": ["shop.a"]}
    task = copy.deepcopy(dag).get_task("shop.a")
    assert isinstance(task, IncrementalOperator)
    assert (task.conn_id, task.target) == ("warehouse", "dw.a")


@pytest.mark.parametrize(
    "sql",
    [
        "select 1 {% if is_incremental() %} from {{ ref('a') }} {% endif %}",
        "{% if is_incremental() %}{% set x = ref('a') %}{% endif %}",
        "{% if is_incremental() %}{{ 1 / (run_query('x') or '') | length }}{{ ref('a') }}{% endif %}",
        "-- depends_on: {{ ref('a') }}\nselect 1",
        "{{ reads('a') }}",
        "{{ var('table') }}",
        "{{ {'x': {'y': ''}}.x.y ~ ref('a') }}",
        "{% for name in ['a'] %}{{ ref(name) }}{% endfor %}",
        "{% set name = 'a' %}{{ ref(name) }}",
        "{{ ref('shop', 'a') }} {# {{ ref('z') }} #} {% raw %}{{ ref('z') }}{% endraw %}",
        "{% if var('on', true) %}{{ ref('a') }}{% else %}{{ ref('z') }}{% endif %}",
        "{{ config(post_hook=\"analyze {{ ref('a') }}, {{ ref('b') }}\", meta={'x': {'y': 1}}) }}",
        "{{ ref('a') }} '{{ macros.ds_add(ds, 1) }}' '{{ data_interval_end - macros.timedelta(1) }}' {{ var.value.x }}",
        "\ufeff{{\r\n  ref('a')\r\n}}\r\n",
    ],
)
def test_every_way_to_refer_orders_the_tasks(tmp_path, sql):
    files = {
        "dbt_project.yml": "name: shop\nvars: {table: \"{{ ref('a') }}\"}",
        "macros/m.sql": "{% macro reads(name) %}{{ ref(name) }}{% endmacro %}",
        "models/a.sql": model(),
        "models/b.sql": sql,
    }
    assert waits(parse(tmp_path, files))["b"] == ["a"]


@pytest.mark.parametrize(
    ("select", "exclude", "expected"),
    [
        (None, None, {"a": [], "c": ["a"], "d": ["c"], "e": ["d"], "alone": []}),
        ("a e", None, {"a": [], "e": ["a"]}),
        (["+c"], None, {"a": [], "c": ["a"]}),
        ("b+", "d", {"c": [], "e": ["c"]}),
        ("c+1", None, {"c": [], "d": ["c"]}),
        ("tag:daily", None, {"c": [], "e": ["c"]}),
        ("tag:early+,path:models/marts", "e.sql tag:unused", {"c": [], "d": ["c"]}),
        ("staging al*", None, {"a": [], "alone": []}),
        (None, "+d", {"e": [], "alone": []}),
    ],
)
def test_selection(tmp_path, select, exclude, expected):
    assert waits(parse(tmp_path, CHAIN, select=select, exclude=exclude)) == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("shop.d", {"d"}),
        ("d", {"d"}),
        ("a+", {"a", "d", "e", "report"}),
        ("b+", {"d", "e", "report"}),
        ("a e", {"a", "e"}),
        ("a, e", {"a", "e"}),
        ("a,,e", {"a", "e"}),
        ("+d", {"a", "d"}),
        ("+shop.d", {"a", "d"}),
        ("d+1", {"d", "e"}),
        ("a+,+d", {"a", "d"}),
        ("1+report", {"e", "report"}),
        ("path:models/marts/e.sql+", {"e", "report"}),
        ("al*", {"alone"}),
    ],
)
def test_params_follow_the_graph_through_ephemeral_and_unselected_models(tmp_path, entry, expected):
    tests = "models: [{name: alone, tests: [{relationships: {column_name: id, to: ref('a'), field: id}}]}]"
    files = {**CHAIN, "models/t.yml": tests, "models/after_alone.sql": model("alone")}
    dag = parse(tmp_path, files, exclude="c", prefix_group_id=True)
    dag.get_task("shop.e") >> IncrementalOperator(
        task_id="report", target="report", sql="select 1", materialized="table", dag=dag
    )
    conf = {"full_refresh_models": [entry], "backfill_models": [entry], "backfill_start": 1, "backfill_end": 2}
    context, models = {"dag": dag, "params": {}, "dag_run": SimpleNamespace(conf=conf)}, models_of(dag)
    for asks in (params.asks_to_rebuild, params.window_to_backfill):
        assert {name.removeprefix("shop.") for name in models if asks(context, name, models)} == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("b", r"'b', which has no task in this DAG: it is ephemeral.*\nWrite b\+ for"),
        ("a c", r"'c', which has no task in this DAG"),
        ("+alon", r"'alon', which is not an incremental task.*\nDid you mean 'alone'"),
        ("e+,alone", r"'e\+,alone', which matches no task.*\nA comma means both"),
    ],
)
def test_a_param_that_would_rebuild_nothing_is_refused_under_the_form_s_label(tmp_path, entry, expected):
    dag = parse(tmp_path, CHAIN, exclude="c")
    context = {"dag": dag, "params": {"full_refresh_models": entry}, "dag_run": SimpleNamespace(conf={})}
    with pytest.raises(IncrementalError, match=rf'^"Rebuild only these" \(full_refresh_models\) \w+ {expected}'):
        params.asks_to_rebuild(context, "a", models_of(dag))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [("shop.orders", {"orders"}), ("orders", {"orders"}), ("orders+", {"orders", "totals"}), ("orders.*", {"lines"})],
)
def test_a_model_s_name_in_a_param_does_not_mean_the_folder_of_that_name(tmp_path, entry, expected):
    files = {"models/orders.sql": model(), "models/orders/lines.sql": model(), "models/totals.sql": model("orders")}
    dag = parse(tmp_path, {**DBT, **files}, prefix_group_id=True)
    context = {"dag": dag, "params": {"full_refresh_models": entry}, "dag_run": SimpleNamespace(conf={})}
    models = models_of(dag)
    assert {name.removeprefix("shop.") for name in models if params.asks_to_rebuild(context, name, models)} == expected


@pytest.mark.parametrize("apart_by", ["schema", "conn_id"])
def test_a_task_id_in_a_param_means_only_its_own_tenant(tmp_path, apart_by):
    with DAG("shop") as dag:
        for tenant in ("north", "south"):
            place = {"schema": "shop", "target": {"name": "prod"}, apart_by: tenant}
            IncrementalTaskGroup(tenant, project_dir=write(tmp_path, CHAIN), **place)
    context = {"dag": dag, "params": {"full_refresh_models": ["north.d+"]}, "dag_run": SimpleNamespace(conf={})}
    models = models_of(dag)
    assert {name for name in models if params.asks_to_rebuild(context, name, models)} == {"north.d", "north.e"}


def test_tests_stand_between_a_model_and_its_readers(tmp_path):
    files = {
        **DBT,
        "models/a.sql": "select * from {{ source('raw', 'a') }}",
        "models/b.sql": model(),
        "models/c.sql": model("a", "b"),
        "models/d.sql": model("b"),
        "tests/c_within_a.sql": model("a", "c"),
        "models/t.yml": """
            sources: [{name: raw, tables: [{name: a, columns: [{name: id, tests: [not_null]}]}]}]
            models:
              - name: a
                columns:
                  - name: id
                    data_tests: [unique, {relationships: {name: a_in_b, to: ref('b'), field: id}}]""",
    }
    assert waits(parse(tmp_path, files)) == {
        "raw.a.test": [],
        "a": ["raw.a.test"],
        "a.test": ["a"],
        "b": [],
        "a_in_b.test": ["a.test", "b"],
        "c": ["a.test", "a_in_b.test", "b"],
        "c.test": ["c"],
        "d": ["b"],
    }
    assert set(waits(parse(tmp_path, tests=False))) == set("abcd")
    assert set(waits(parse(tmp_path, select="a", exclude="b c"))) == {"a", "a.test"}


def test_tests_that_would_wait_for_each_other_make_no_cycle(tmp_path):
    related = "{{name: {}, tests: [{{relationships: {{column_name: id, to: ref('{}'), field: id}}}}]}}"
    files = {f"models/{name}.sql": model(*parents) for name, *parents in ("a", "b", "ca", "db", "eca")}
    tests = f"models: [{related.format('a', 'd')}, {related.format('b', 'c')}, {related.format('c', 'e')}]"
    dag = parse(tmp_path, {**DBT, **files, "models/t.yml": tests})
    dag.check_cycle()
    assert len(dag.tasks) == 8


@pytest.mark.parametrize(
    ("macro", "target", "expected"),
    [
        ("", None, ["dw_own.first", "dw_yaml.b", 'dw_folder."C"', "dw_root.p"]),
        ("{{ default__generate_schema_name(name, node) }}", None, ["dw_own.first", "dw_yaml.b", 'dw_folder."C"', "dw_root.p"]),
        ("{{ name or target.schema }}_{{ node.name | lower }}", None, ["own_a.first", "yaml_b.b", 'folder_c."C"', "root_p.p"]),
        ("{{ generate_schema_name_for_env(name, node) }}", {"name": "prod"}, ["own.first", "yaml.b", 'folder."C"', "root.p"]),
    ],
)  # fmt: skip
def test_config_precedence_and_names(tmp_path, macro, target, expected):
    files = {
        "dbt_project.yml": """
            name: shop
            model-paths: [sql]
            models:
              shop:
                +schema: top
                inner: {schema: "{{ var('where', 'folder') }}"}
                old: {+enabled: "{{ target.type == 'duckdb' }}"}
              extra: {+schema: root}""",
        "sql/inner/a.sql": model(config="schema='own', alias='first'"),
        "sql/inner/b.sql": model(),
        "sql/inner/C.sql": model(),
        "sql/old/a.sql": model("gone"),
        "sql/t.yaml": "models: [{name: a, config: {schema: yaml}}, {name: b, config: {schema: yaml}}]",
        "dbt_packages/extra/dbt_project.yml": "name: extra",
        "dbt_packages/extra/models/p.sql": model(config="schema='package'"),
        "macros/m.sql": f"{{% macro generate_schema_name(name, node) %}} {macro} {{% endmacro %}}" * bool(macro),
    }
    dag = parse(tmp_path, files, target=target)
    assert [dag.get_task(name).target for name in "abCp"] == expected


def test_overrides_set_options_and_task_arguments(tmp_path):
    overrides = {"*": {"retries": 2}, "c": {"retries": 5, "alias": "see"}, "b": {"materialized": "table"}}
    dag = parse(tmp_path, CHAIN, overrides=overrides, default_args={"on_schema_change": "fail", "retries": 1})
    assert (dag.get_task("a").retries, dag.get_task("c").retries, dag.get_task("c").target) == (2, 5, "dw.see")
    assert waits(dag)["c"] == ["b"]


@pytest.mark.parametrize(
    ("files", "arguments", "expected"),
    [
        ({"models/x.sql": "--\n{{ ref('alon') }}"}, {}, r"ref\('alon'\) at line 2 of models/x.sql.*\n.*'alone'"),
        ({"models/x.sql": "{{ source('raw', 'x') }}"}, {}, r"source\('raw', 'x'\) at line 1 of models/x.sql"),
        ({"models/staging/a.sql": model("d")}, {}, r"cycle.*marts/c.sql -> models/staging/b.sql -> "),
        ({"models/marts/d.sql": model(config="enabled=false")}, {}, "e.sql is disabled. It is defined in models/marts/d.sql"),
        ({"models/a.sql": model()}, {}, "models/a.sql and models/staging/a.sql both define a"),
        ({"models/x.sql": model(config="alias='d'")}, {}, "would both be dw.d"),
        ({"models/x.py": "import os\ndef model(): ..."}, {}, "a Python model is not supported, at line 2 of models/x.py"),
        ({"models/x.sql": model(config="\nuniqe_key='id'")}, {}, "'uniqe_key' at line 2 of models/x.sql.*\n.*unique_key"),
        ({"models/x.sql": model(config="materialized='incremental',\nincremental_strategy='insert_overwrite'")}, {}, "line 2 of models/x.sql: the option incremental_strategy cannot be"),
        ({"models/x.sql": model(config="alias=ds")}, {}, "alias that only a run knows"),
        ({"models/x.sql": "--\n{% if var('x') %}"}, {}, "bad Jinja at line 2 of models/x.sql"),
        ({"models/x.sql": b"\xff\xfe"}, {}, "cannot read models/x.sql"),
        ({"models/t.yml": "models:\n- name: d\n  config:\n    contract: {enforced: true}"}, {}, "the contract at line 2 of models/t.yml is enforced, but has no columns"),
        ({"models/t.yml": "models:\n- name: d\n  tests:\n  - uniq"}, {}, "line 4 of models/t.yml: there is no test uniq"),
        ({"models/t.yml": "models: [\n"}, {}, "bad YAML at line 2 of models/t.yml"),
        ({"models/t.yml": "x: !!python/object/apply:os.getcwd []"}, {}, "bad YAML at line 1"),
        ({"models/t.yml": "x: " + "[" * 100_000}, {}, "nested more than 100 deep"),
        ({"models/t.yml": "x: &x [*x, *x]"}, {}, "nested more than 100 deep"),
        ({"models/t.yml": "models: {a: 1}"}, {}, "not a list of named entries"),
        ({"macros/m.sql": "--\n{% macro m() %}"}, {}, "line 2 of macros/m.sql: the macro block is never closed"),
        ({"macros/m.sql": "{% materialization view, default %}{% endmaterialization %}"}, {}, "own view materialization"),
        ({"dbt_project.yml": "name: shop\nmodels: {+enabled: \"{{ target.dbname == 'x' }}\"}"}, {}, "target.dbname comes from the connection"),
        ({"dbt_project.yml": "name: shop\non-run-end: 1"}, {}, "on-run-end at line 2 of dbt_project.yml cannot be 1"),
        ({"dbt_project.yml": "name: shop\non-run-end: '{{ ref(metric) }}'"}, {}, "line 2 of dbt_project.yml: dbt's metric is not"),
        ({"packages.yml": "packages: [{package: dbt-labs/dbt_utils}]"}, {}, "packages.yml lists 1, but dbt_packages has 0"),
        ({"macros/m.sql": "--\n{% macro postgres__create_view_as() %}{% endmacro %}"}, {}, "own postgres__create_view_as is not supported, at line 2"),
        ({"models/x.sql": model(config="tags='x', enabled=target.database[:4] | lower == 'prod'")}, {"select": "tag:x"}, "models/x.sql.*target.database comes from the connection"),
        ({"models/x.sql": "{{ config(tags='daily') }}{{ var('gone') }}"}, {"select": "tag:daily"}, "has no value"),
        ({"models/x.sql": "{{ config(tags='daily') }}{% iff %}"}, {"select": "tag:daily"}, "bad Jinja at line 1 of models/x.sql"),
        ({"models/t.yml": "models: [{name: d, config: {alias: \"{{ var('day') }}\"}}]"}, {"vars": {"day": "{{ ds }}"}}, "alias in models/t.yml.*'ds' is undefined"),
        ({"models/x.sql": "{{ var('x') }}"}, {"vars": {"x": "{{ var('x', 1) }}"}}, "var\\('x'\\) refers to itself"),
        ({"macros/m.sql": "{% macro m() %}{{ '" + "\\'" * 100_000}, {}, "the macro block is never closed"),
        ({"models/t.yml": "models: [{name: d}]", "macros/u.yml": "models: [{name: d}]"}, {}, "twice, in models/t.yml and at line 1 of macros/u.yml"),
        ({"models/t.yml": "models: [{name: d, data_tests: [unique], tests: [uniq]}]"}, {}, "there is no test uniq"),
        ({"models/t.yml": "models: [{name: d, columns: [{name: id, config: x, tests: [unique]}]}]"}, {}, "config in models/t.yml cannot be 'x'"),
        ({}, {"select": "alon"}, "Did you mean 'alone'"),
        ({}, {"exclude": "state:modified"}, "unsupported method 'state'"),
        ({}, {"overrides": {"alon": {}}}, "Did you mean 'alone'"),
        ({}, {"overrides": {"a": {"retrys": 1}}}, "Did you mean 'retries'"),
        ({}, {"schema": "{{ params.schema }}"}, "cannot be a template"),
    ],
)  # fmt: skip
def test_what_cannot_run_fails_with_its_place(tmp_path, files, arguments, expected):
    with pytest.raises(IncrementalError, match=expected):
        parse(tmp_path, {**CHAIN, **files}, **arguments)


def test_what_cannot_run_can_be_left_out(tmp_path):
    files = {**DBT, "models/x.py": "", "models/y.sql": model("x", config="contract={'enforced': true}")}
    files["dbt_project.yml"] += "\non-run-end: '{{ ref(metric) }}'"
    overrides = {"*": {"contract": None}, "on-run-end": {"enabled": False}}
    assert waits(parse(tmp_path, files, exclude="x", overrides=overrides)) == {"y": []}


def test_links_that_loop_and_ignored_files_are_passed_over(tmp_path):
    write(tmp_path, {**DBT, "models/in/a.sql": model(), "models/old/b.sql": "{{", "c.sql": "", ".dbtignore": "old/"})
    (tmp_path / "models/in/self").symlink_to(tmp_path / "models/in")
    (tmp_path / "models/in/up").symlink_to(tmp_path)
    assert waits(parse(tmp_path)) == {"a": []}


def test_dbtignore_reads_like_gitignore(tmp_path):
    files = {f"models/{name}.sql": model() for name in ("draft_a", "draft_b", "old/c")}
    files[".dbtignore"] = "\ufeffdraft_*\r\n!draft_b.sql\r\n/old\r\n"
    assert set(waits(parse(tmp_path, {**DBT, **files}))) == {"draft_b", "c"}


def test_what_dbt_passes_over_is_no_error_and_no_task(tmp_path):
    files = {
        "dbt_project.yml": "name: shop\nseed-paths: [models/plain]\nmodels: {shop: {+schema: top, +meta: x, plain: {schema: null, +meta: {}}, empty: }}",
        "models/plain/t.yml": "models: [{name: a}]",
        "models/plain/a.sql": "select 1 {% if target.database == 'prod' %} + 1 {% endif %}",
        "models/off.sql": "{{ config(enabled=false) }} {{ target.database == 'prod' }} {{ var('only_when_on') }}",
        "tests/fixtures/rows.sql": model(),
    }
    assert [(task.task_id, task.target) for task in parse(tmp_path, files).tasks] == [("a", "dw.a")]


def test_a_dbt_project_is_never_taken_for_a_plain_folder(tmp_path):
    write(tmp_path, {"one/DBT_Project.yaml": "name: shop", "one/models/a.sql": model()})
    assert parse(tmp_path / "one").get_task("a").node.config["materialized"] == "view"
    for folder in (tmp_path, tmp_path / "one/models"):
        with pytest.raises(IncrementalError, match=r"one/DBT_Project\.yaml"):
            parse(folder)


def test_a_secret_is_hidden_in_a_parse_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PARSED_PASSWORD", "opens-the-door")
    files = {"dbt_project.yml": "name: shop\nmodels: {+materialized: \"{{ env_var('PARSED_PASSWORD') }}\"}"}
    with pytest.raises(IncrementalError, match=r"materialized='\*\*\*'"):
        parse(tmp_path, {**files, "models/a.sql": model()})


def test_a_long_chain_of_ordinary_models_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.delattr(Template, "_code")
    files = {f"m{n}.sql": model(*[f"m{n - 1}"][:n]) for n in range(1500)}
    dag = parse(tmp_path, files, select="m0 +m1499,m1499", default_args=TABLES)
    assert waits(dag) == {"m0": [], "m1499": ["m0"]}


def test_an_edit_is_seen_even_if_it_keeps_the_file_s_size_and_time(tmp_path):
    files = {"a.sql": model(), "b.sql": model(), "c.sql": "{{ reads() }}"}
    for name in "ab":
        write(tmp_path, {**files, "macros/m.sql": f"{{% macro reads() %}}{{{{ ref('{name}') }}}}{{% endmacro %}}"})
        os.utime(tmp_path / "macros/m.sql", (0, 0))
        assert waits(parse(tmp_path, default_args=TABLES))["c"] == [name]


def test_a_changed_filter_of_the_dag_is_seen(tmp_path):
    write(tmp_path, {"a.sql": model(), "b.sql": model(), "c.sql": "{{ ref('x' | renamed) }}"})
    for name in "ab":
        with DAG("shop", user_defined_filters={"renamed": {"x": name}.get}, default_args=TABLES) as dag:
            IncrementalTaskGroup("shop", project_dir=tmp_path, schema="dw")
        assert waits(dag)["shop.c"] == [f"shop.{name}"]


def test_parsing_loads_no_database_driver():
    code = "import runpy, sys; runpy.run_path('dags/cafe_project.py'); sys.exit('airflow_incremental.engine.run' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
