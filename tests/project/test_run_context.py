"""What ``on-run-end`` hooks and packages learn about a run and its project."""

import json

import pytest

from tests.support.projects import DBT, model, parse, waits

STORE = """
    {% macro store(name, value) %}
        {% do run_query('create table if not exists public.kept (name text, value jsonb)') %}
        {% do run_query('insert into public.kept values (' ~ name | literal ~ ', ' ~ tojson(value) | literal ~ ')') %}
    {% endmacro %}
    {% macro store_results() %}{% for result in results %}{% set node = result.node %}
        {% do store(node.name, [result.status, result.message, result.failures,
            result.adapter_response.get('rows_affected'),
            result.timing | map(attribute='name') | list, node.config.materialized, result.thread_id]) %}
        {% do store(node.name ~ ' whole', result.to_dict()) %}
    {% endfor %}{% endmacro %}"""
TIMED = ["compile", "execute"]


def project(end, start="select 1", **more):
    settings = {"name": "shop", "version": "2.1", "on-run-start": start, "on-run-end": end, **more}
    return {"dbt_project.yml": json.dumps(settings), "macros/store.sql": STORE}


def kept(db):
    return dict(db.rows("table kept"))


def test_results_tell_what_each_task_did(cli, db, monkeypatch):
    monkeypatch.setenv("DBT_ENV_SECRET_WORD", "swordfish")
    files = {
        **project(["{{ store_results() }}", "{% do store('schemas', schemas) %}"]),
        "models/a.sql": "{{ config(materialized='table') }} select generate_series(1, 3) as id",
        "models/v.sql": "select id from {{ ref('a') }} -- {{ env_var('DBT_ENV_SECRET_WORD') }}",
        "models/bad.sql": "{{ config(materialized='table', schema='other') }} select nothing",
        "models/below.sql": model("bad"),
        "seeds/s.csv": "id\n1\n2",
        "functions/one.sql": "select 1",
        "functions/f.yml": "functions: [{name: one, returns: {data_type: int}}]",
        "models/t.yml": """
            models:
            - {name: below, columns: [{name: id, tests: [unique]}]}
            - name: a
              columns:
              - name: id
                tests: [not_null, accepted_values: {name: few, values: [1], severity: warn, store_failures: true}]""",
    }
    assert cli(files, "--tests").failed
    found = kept(db)
    assert found["a"] == ["success", "SELECT 3", None, 3, TIMED, "table", "a"]
    assert found["v"] == ["success", "CREATE VIEW", None, -1, TIMED, "view", "v"]
    assert (found["s"][:2], found["one"][:2]) == (["success", "INSERT 2"], ["success", "CREATE FUNCTION"])
    assert found["few"] == ["warn", "Got 2 results, configured to warn if != 0", 2, 1, TIMED, "test", "a.test"]
    assert found["not_null_a_id"][:3] == ["pass", None, 0]
    assert found["bad"][0] == "error"
    assert 'column "nothing" does not exist' in found["bad"][1]
    assert found["below"] == ["skipped", None, None, None, [], "view", "below"]
    assert found["unique_below_id"][0] == "skipped"
    assert found["schemas"] == ["dw", "dw_dbt_test__audit"]
    assert found["v whole"]["node"]["compiled_code"].endswith('"dw"."a" -- ***')


def test_the_command_and_the_graph(build, db):
    values = (
        "flags.WHICH, flags.FULL_REFRESH, invocation_args_dict.select, invocation_args_dict.vars, selected_resources"
    )
    settings = "builtins.ref.config.dependencies.shop.version, target.profile_name, target.threads"
    files = {
        **project(f"{{% do store('run', [{values}, {settings}]) %}}{{% do store('graph', graph) %}}", profile="mine"),
        "models/orders.sql": "{{ config(meta={'since': '2020'}) }} select 1 as id {{ nothing() }}",
        "models/docs.md": "{% docs all %} All of them {% enddocs %}",
        "models/other.sql": model("orders"),
        "macros/nothing.sql": "{% macro nothing() %}{% endmacro %}",
        "models/t.yml": """
            exposures: [{name: board, type: dashboard, owner: {name: Al}, depends_on: ["ref('orders')"]}]
            models: [{name: orders, description: "{{ doc('all') }}", columns: [{name: id, tests: [not_null]}]}]
            groups: [{name: finance, owner: {name: Bo}}]
            sources:
            - {name: raw, loader: ftp, tables: [{name: events, identifier: '"Events"', meta: {since: 2020-01-02}}]}""",
    }
    build(files, "--tests --full-refresh --select orders --vars '{n: 1}'")
    found = kept(db)
    # dbt gives this test the same id.
    selected = ["model.shop.orders", "test.shop.not_null_orders_id.84ef11d8fe"]
    assert found["run"] == ["build", True, ["orders"], {"n": 1}, selected, "2.1", "mine", 1]
    orders, test = map(found["graph"]["nodes"].get, selected)
    assert orders["depends_on"] == {"macros": ["macro.shop.nothing"], "nodes": []}
    assert (orders["config"]["full_refresh"], orders["patch_path"]) == (None, "shop://models/t.yml")
    assert orders["columns"]["id"]["data_type"] is None
    assert (test["attached_node"], test["test_metadata"]["name"]) == ("model.shop.orders", "not_null")
    assert orders["description"] == "All of them"
    board = found["graph"]["exposures"]["exposure.shop.board"]
    assert (board["url"], board["depends_on"]["nodes"]) == (None, ["model.shop.orders"])
    source = found["graph"]["sources"]["source.shop.raw.events"]
    assert (source["loader"], source["meta"]) == ("ftp", {"since": "2020-01-02"})
    assert source["identifier"] == '"Events"'
    assert found["graph"]["groups"]["group.shop.finance"]["owner"] == {"name": "Bo", "email": None}
    db.execute("truncate kept")
    build()
    assert kept(db)["run"][:2] == ["run", False]
    assert kept(db)["graph"] == found["graph"]


def test_tests_leave_notes_and_committed_tables_for_the_end(build, db):
    start = "{% do graph.setdefault('mine', {'tables': ['raw.events'], 'seen': {}}) if execute %}"
    end = """{% if execute %}{% for table in graph.mine.tables %}
        {% do store(table.identifier or table, run_query('select id from ' ~ table)[0][0]) %}
        {% endfor %}{% do store('seen', graph.mine.seen) %}{% endif %}"""
    test = """
        {% test copies(model) %}{% if execute %}
            {% set copy = make_backup_relation(model, 'table') %}
            {% do run_query('begin; create table ' ~ copy ~ ' as table ' ~ model ~ '; commit') %}
            {% do run_query('delete from ' ~ copy) %}
            {% do graph.mine.tables.append(copy) %}{% do graph.mine.seen.update({model.name: 1}) %}
        {% endif %} select where false {% endtest %}"""
    files = {
        **project(end, start),
        "macros/copies.sql": test,
        "models/a.sql": "select {{ graph.mine.tables | length + 1 if execute }} as id",
        "models/b.sql": "select 3 as id",
        "models/t.yml": "models: [{name: a, tests: [copies]}, {name: b, tests: [copies]}]",
    }
    build(files, "--tests")
    assert kept(db) == {"raw.events": 1, "a__dbt_backup": 2, "b__dbt_backup": 3, "seen": {"a": 1, "b": 1}}


def test_a_hook_s_own_transaction(cli, db):
    begin = "{% do run_query('begin') %}{% do run_query('delete from raw.events') %}"
    assert cli({**project(begin + "select 1 / 0"), "models/a.sql": model()}).failed
    assert db.value("select count(*) from raw.events") == 1
    assert not cli(project(begin)).failed
    assert db.value("select count(*) from raw.events") == 0


def test_the_project_s_hooks_come_before_its_packages(build, db):
    package = {"name": "kit", "on-run-end": "insert into trail values ('kit')"}
    files = {"dbt_packages/kit/dbt_project.yml": json.dumps(package), "models/a.sql": model()}
    build({**project("create table trail as select 'shop' as who"), **files})
    assert db.column("table trail") == ["shop", "kit"]


def test_a_hook_may_go_through_a_large_graph(build, monkeypatch):
    monkeypatch.setattr("airflow_incremental.model.jinja.limits.budget.MAX_STEPS", 2000)
    columns = json.dumps([{"name": f"c{n}"} for n in range(200)])
    hook = """{% for node in graph.nodes.values() %}{% for column in node.columns %}
        {% for step in range(20) %}{% endfor %}{% endfor %}{% endfor %}"""
    build({**project(hook), "models/a.sql": model(), "models/t.yml": f"models: [{{name: a, columns: {columns}}}]"})


def test_the_end_waits_for_a_task_whose_child_has_given_up(tmp_path):
    files = {
        "models/a.sql": model(),
        "models/b.sql": model("a"),
        "models/c.sql": model(),
        "models/d.sql": model("b", "c"),
    }
    assert waits(parse(tmp_path, {**project("select 1"), **files}))["on_run_end"] == ["b", "c", "d"]


def test_tasks_report_only_if_a_hook_may_ask(tmp_path):
    def reports(hook):
        files = {**DBT, **project(hook), "models/a.sql": model()}
        return parse(tmp_path, files).get_task("a").project.reads_results

    assert reports("{{ store_results() }}")
    assert not reports("grant usage on schema {{ target.schema }} to public")
    assert not reports("delete from results")


WRAPPER = """
    {% materialization test, default %}{% set own = dbt.materialization_test_default() %}
        {% do graph.update({model.name: [load_result('main').table[0].failures, run_query(sql)[0][0]]}) %}
        {{ return(own) }}
    {% endmaterialization %}
    {% materialization test, adapter='snowflake' %}{% endmaterialization %}"""
OWN = "{% materialization test, default %}{{ return(kit.materialization_test_default()) }}{% endmaterialization %}"
LEGACY = {"require_explicit_package_overrides_for_builtin_materializations": False}


@pytest.mark.parametrize(("flags", "own", "noted"), [({}, "", None), (LEGACY, "", [1, 7]), ({}, OWN, [1, 7])])
def test_a_package_wraps_tests_only_if_the_project_lets_it(cli, db, flags, own, noted):
    files = {
        **project("{% do store('noted', graph.get('seven')) %}", flags=flags),
        "dbt_packages/kit/dbt_project.yml": "name: kit",
        "dbt_packages/kit/macros/wrapper.sql": WRAPPER,
        "macros/own.sql": own,
        "models/a.sql": model(),
        "tests/seven.sql": "select 7 from {{ ref('a') }};",
    }
    assert "seven: found 1" in cli(files, "--tests").log
    assert kept(db) == {"noted": noted}


def test_a_wrapper_cannot_give_a_verdict_of_its_own(cli):
    own = """{% materialization test, default %}{% do dbt.materialization_test_default() %}
        {% call statement('main') %}select 0{% endcall %}{% endmaterialization %}"""
    files = {**DBT, "macros/own.sql": own, "models/a.sql": model(), "tests/t.sql": "select where false"}
    assert "evaluates the test with custom logic" in cli(files, "--tests").log


def test_a_note_hides_a_secret_that_json_would_escape(build, db, monkeypatch):
    monkeypatch.setenv("DBT_ENV_SECRET_WORD", 'swörd"fish')
    start = "{% do graph.update({'word': ['is ' ~ env_var('DBT_ENV_SECRET_WORD')]}) if execute %}"
    build({**project("{% do store('word', graph.word) %}", start), "models/a.sql": model()})
    assert kept(db) == {"word": ["is ***"]}


def test_a_model_may_be_named_like_a_hook_s_task(tmp_path):
    dag = parse(tmp_path, {**project("select 1"), "models/on_run_end.sql": model()})
    assert waits(dag)["on_run_end"] == ["on_run_end_"]
