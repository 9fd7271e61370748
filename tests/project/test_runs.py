# ruff: noqa: E501
"""Projects run against Postgres, through `airflow incremental --project-dir`."""

import shlex
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from harness.paths import ROOT

from airflow_incremental import IncrementalHook
from tests.support.cli import incremental
from tests.support.docs import code_blocks
from tests.support.projects import DBT, model, parse

SOURCES = "sources: [{name: shop, schema: raw, tables: [{name: src, identifier: events, config: {event_time: at}}]}]"
UNTIL_ITS_RUN = "which is dropped until its own model runs"


def test_a_plain_folder_has_the_operator_s_defaults(db, build):
    files = {
        "a.sql": "{{ config(unique_key='id', checkpoint_column='at') }} select * from {{ source('raw', 'events') }}",
        "B.sql": "{{ config(materialized='table', schema='marts') }} select count(*), '{{ ds }}' from {{ ref('a') }}",
    }
    build(files)
    db.execute("insert into raw.events values (2, 'b', now())")
    assert build(line="--logical-date 2024-03-01")["a"]["rows_inserted"] == 1
    assert db.rows("table marts.b") == [(2, "2024-03-01")]


def test_dbt_s_defaults_and_the_options_that_it_ignores(db, build):
    project = """
        name: shop
        models:
          +database: "{{ target.database }}"
          +materialized: ephemeral
          +unique_key: id
          +on_schema_change: fail
          +full_refresh: false
          +indexes: [{columns: [id]}]
          +partition_by: [day]
          +table_format: iceberg
          +incremental_predicates: ["true"]
          +owner_team: sales"""
    twins = "select 1 as id, n from generate_series(1, 2) n"
    files = {
        "dbt_project.yml": project,
        "models/v.sql": twins + " -- {{ config(materialized='view') }} {{ config.get('owner_team') }}",
        "models/t.sql": "{{ config(materialized='table', database=target.database, grants={'select': [target.user]}) }}"
        + twins,
        "models/keyed.sql": "{{ config(materialized='incremental', merge_update_columns=['n']) }}" + twins,
        "models/pair.sql": "{{ config(materialized='incremental', unique_key='id, n') }}" + twins,
        "models/appended.sql": "{{ config(materialized='incremental', incremental_strategy='append') }}" + twins,
        "models/keyless.sql": "{{ config(materialized='incremental', incremental_strategy='merge', unique_key=none) }}"
        + twins,
    }
    build(files)
    build()
    counts = {name: db.value(f"select count(*) from dw.{name}") for name in ("v", "t", "keyed", "appended", "keyless")}
    assert counts == {"v": 2, "t": 2, "keyed": 2, "appended": 4, "keyless": 4}
    assert db.value("select count(*) from dw.pair") == 2
    assert db.value("select relkind from pg_class where oid = 'dw.v'::regclass") == "v"


def test_macros_packages_vars_and_seeds(db, build):
    files = {
        "dbt_project.yml": "name: shop\nvars: {a: root, b: root, kit: {c: scoped}, rates: \"{{ ref('rates') }}\"}",
        "seeds/rates.csv": "rate\n7",
        "macros/m.sql": """
            {% macro postgres__greet(name) %}{{ return('hello ' ~ name) }}{% endmacro %}
            {% macro ref(name) %}{{ return(builtins.ref(name, version=none).include(database=false)) }}{% endmacro %}""",
        "models/own.sql": "select '{{ kit.greet(var('a')) }} {{ kit._pair()[1] }}' as v, * from {{ var('rates') }}",
        "dbt_packages/kit/dbt_project.yml": "name: kit\nvars: {a: kit, b: kit, c: kit, d: kit}",
        "dbt_packages/kit/macros/m.sql": """
            {% macro greet(name) %}{{ return(adapter.dispatch('greet', 'kit')(name)) }}{% endmacro %}
            {% macro default__greet(name) %}unused{% endmacro %}
            {% macro _pair(option) %}
                {% if option %}{% set unset = 1 %}{% endif %}{% do return([1, option ~ unset ~ 2]) %}
            {% endmacro %}""",
        "dbt_packages/kit/models/theirs.sql": "select '{% for name in 'abcd' %}{{ var(name) }} {% endfor %}' as v",
    }
    build(files, "--vars '{a: given}'")
    assert db.rows("table dw.own") == [("hello given 2", 7)]
    assert db.value("table dw.theirs") == "given root scoped kit "


def test_a_var_that_a_template_changes_is_fresh_in_each_rendering(db, build):
    sql = "{% set names = var('names') %}{% do names.append('b') %} select '{{ names | join }}' as v"
    build({**DBT, "models/m.sql": sql}, "--vars 'names: [a]'")
    assert db.value("table dw.m") == "ab"


def test_ephemeral_models_become_ctes(db, build):
    chain = {f"models/e{n}.sql": model(*[f"e{n - 1}"][:n], config="materialized='ephemeral'") for n in range(100)}
    files = {
        "models/commented.sql": "{{ config(materialized='ephemeral') }} select id + 1 as id from {{ ref('e0') }}; -- x",
        "models/deep.sql": model("e99", "commented"),
        "models/recursive.sql": """
            /* with */ WITH RECURSIVE r as (select id from {{ ref('commented') }} union select id + 1 from r where id < 3)
            select *, {{ run_query('select id from ' ~ ref('e0'))[0][0] }} as asked from r""",
    }
    assert set(build({**DBT, **chain, **files})) == {"deep", "recursive"}
    assert db.column("table dw.deep order by 1") == [1, 2]
    assert db.rows("table dw.recursive") == [(2, 1), (3, 1)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"models/m.sql": "--\nselect {{ dbt_utils.star(this) }}"}, "line 2 of models/m.sql: 'dbt_utils' is undefined"),
        ({"models/m.sql": "select {{ dbt.nothing() }}"}, "there is no macro dbt.nothing"),
        ({"models/m.sql": "select 1 {{ nothing }}"}, "line 1 of models/m.sql: 'nothing' is undefined"),
        ({"models/m.sql": "select {{ ''.__class__.__mro__ }}"}, "unsafe"),
        ({"models/m.sql": "{% do adapter.parse_index({}) %}"}, "adapter.parse_index is not supported"),
        ({"models/m.sql": "{% if metric %}{% endif %}"}, "metric is not supported"),
        ({"models/m.sql": "{% do run_query('commit; rollback') %}"}, "would end the run's transaction"),
        ({"models/m.sql": "{% if execute %}{{ ref('ok') }}{% endif %}"}, "-- depends_on: {{ ref('ok') }}"),
        ({"models/m.sql": model(config="database='other'")}, "m is in the database 'other'"),
        (
            {"models/m.sql": "{{ m() }}", "macros/x.sql": "--\n{% macro m() %}\n{{ exceptions.raise_compiler_error('no') }}{% endmacro %}"},
            "line 1 of models/m.sql, then line 3 of macros/x.sql: no",
        ),
        (
            {"models/m.sql": model("e"), "models/e.sql": "{{ config(materialized='ephemeral') }}\nselect wrong"},
            "line 2 of models/e.sql",
        ),
        (
            {"models/m.sql": "with x as (table {{ ref('e') }})\nselect wrong", "models/e.sql": model(config="materialized='ephemeral'")},
            "line 2 of models/m.sql",
        ),
    ],
)  # fmt: skip
def test_errors_name_the_file_and_the_line(cli, files, expected):
    done = cli({**DBT, "models/ok.sql": model(), **files})
    assert done.failed
    assert expected in done.log


def test_tests_warn_fail_and_stop_what_is_downstream(db, cli):
    files = {
        **DBT,
        "models/a.sql": "select * from (values (1, 'x'), (1, 'y'), (null, 'z')) v (id, kind)",
        "models/b.sql": model("a"),
        "models/apart.sql": "select 2 as id",
        "tests/generic/below.sql": """
            {% test below(model, column_name, than) %}{{ config(severity='warn') }}
            select * from {{ model }} where {{ column_name }} >= {{ than }}{% endtest %}""",
        "tests/singular.sql": "{{ config(error_if='> 3', warn_if='> 2') }} select * from {{ ref('a') }};",
        "tests/broken.sql": "--\nselect wrong from {{ ref('a') }}",
        "models/t.yml": """
            models:
              - name: a
                columns:
                  - name: id
                    tests:
                      - unique
                      - not_null: {config: {where: "kind <> 'z'"}}
                      - below: {arguments: {than: "{{ var('most', 1) }}"}}
                  - name: kind
                    tests:
                      - accepted_values: {values: [x, y], severity: warn}
              - name: apart
                tests:
                  - relationships: {name: related, column_name: id, to: ref('apart'), field: id + 1}""",
    }
    done = cli(files, "--tests")
    for line in (
        "FAIL unique_a_id: found 1, at line 6 of models/t.yml",
        'Failing row: {"unique_field":1,"n_records":2}',
        "PASS not_null_a_id",
        "WARN below_a_id___var_most_1_: found 2",
        "WARN accepted_values_a_kind__x__y: found 1",
        "WARN singular: found 3",
        'ERROR broken: column "wrong" does not exist, at line 2 of tests/broken.sql',
        "FAIL related",
    ):
        assert line in done.log
    assert (done.failed, set(done.results)) == (True, {"a", "apart"})
    assert not cli(line="--tests --exclude unique_a_id broken related").failed
    assert "b" in db.tables()


def test_a_test_s_filter_sees_the_run_and_the_project_s_get_where_subquery(cli):
    files = {
        **DBT,
        "models/a.sql": "select * from (values (1, '2024-03-01'), (1, '2024-03-01'), (null, 'x')) v (id, day)",
        "macros/m.sql": "{% test within(model, other) %}table {{ model }} except table {{ other.table }}{% endtest %}",
        "models/t.yml": """
            models:
              - name: a
                tests:
                  - within: {other: {table: ref('a')}}
                  - unique: {column_name: id, where: "day = '{{ var('day') }}'"}
                  - not_null: {column_name: id, where: nowhere}""",
    }
    line = """--tests --logical-date 2024-03-01 --vars 'day: "{{ ds }}"'"""
    log = cli(files, line).log
    assert all(verdict in log for verdict in ("PASS within", "FAIL unique_a_id", "ERROR not_null_a_id")), log
    macro = """{% macro get_where_subquery(relation) %}
        (select * from {{ relation }} where {{ config.get('where', 'true') | replace('nowhere', 'false') }}) own
        {% endmacro %}"""
    log = cli({"macros/own.sql": macro}, line).log
    assert all(verdict in log for verdict in ("FAIL unique_a_id", "PASS not_null_a_id")), log


def test_a_secret_that_only_yaml_reads_is_hidden(cli, monkeypatch):
    monkeypatch.setenv("PROJECT_SECRET", "pinch-of-salt")
    project = "name: shop\nmodels: {+salt: \"{{ env_var('PROJECT_SECRET') }}\"}"
    done = cli({"dbt_project.yml": project, "models/a.sql": "select '{{ config.get('salt') }}'::int as id"})
    assert "***" in done.log
    assert "pinch-of-salt" not in done.log


def test_a_snapshot_stays_one_whatever_is_given_for_all_models(db, tmp_path):
    sql = "{{ config(unique_key='id', strategy='check', check_cols='all') }} select 1 as id"
    files = {
        **DBT,
        "snapshots/a.sql": f"{{% snapshot a %}}{sql}{{% endsnapshot %}}",
        "models/b.sql": "{{ config(materialized='snapshot') }}" + sql,
    }
    run = SimpleNamespace(conf={}, dag_id="shop", run_id="one", run_after=datetime.now(timezone.utc), start_date=None)
    for given in ({"overrides": {"*": {"materialized": "table"}}}, {"default_args": {"materialized": "table"}}):
        dag = parse(tmp_path, files, **given)
        for task in dag.tasks:
            IncrementalHook("warehouse").run(task.define({"dag": dag, "params": {}, "dag_run": run}))
            assert db.rows(f"select id, dbt_valid_to from {task.target}") == [(1, None)]


def test_hooks_add_up_and_the_project_s_run_around_everything(db, cli):
    project = """
        name: shop
        on-run-start: create table {{ target.schema }}.trail (n serial, what text)
        on-run-end: ["{% for schema in schemas %}{{ note(schema) }};{% endfor %}", "{{ log('bye') }}"]
        models:
          +post-hook: "{{ note('folder ' ~ this.name) }}" """
    files = {
        "dbt_project.yml": project,
        "macros/m.sql": "{% macro note(what) %}insert into dw.trail (what) values ('{{ what }}'){% endmacro %}",
        "models/a.sql": model(config="post_hook=after_commit(note('own'))"),
        "models/b.sql": "select wrong from {{ ref('a') }}",
    }
    assert cli(files).failed
    assert db.column("select what from dw.trail order by n") == ["folder a", "own", "dw"]


def test_snapshots_in_blocks_and_in_yaml(db, build):
    block = """
        {{% snapshot {} %}}
        {{{{ config(unique_key='id', strategy='check', check_cols='all', {}) }}}} table {{{{ source('shop', 'src') }}}}
        {{% endsnapshot %}}"""
    files = {
        **DBT,
        "models/s.yml": SOURCES,
        "snapshots/two.sql": block.format("one", "target_schema='history'") + block.format("two", "schema='past'"),
        "snapshots/three.yml": """
            snapshots:
              - name: three
                relation: source('shop', 'src')
                config: {unique_key: id, strategy: timestamp, updated_at: at}""",
    }
    build(files)
    db.execute("update raw.events set kind = 'b', at = now()")
    build()
    for table in ("history.one", "dw_past.two", "dw.three"):
        assert db.rows(f"select kind, dbt_valid_to is null from {table} order by 1") == [("a", False), ("b", True)]


def test_a_batch_filters_each_input_that_has_an_event_time(db, build):
    db.execute("insert into raw.events select n, 'b', now() - interval '1 day' from generate_series(2, 3) n")
    begin = (datetime.now(timezone.utc) - timedelta(days=2)).date()
    files = {
        **DBT,
        "models/s.yml": SOURCES,
        "models/timed.sql": "{{ config(event_time='at') }} table {{ source('shop', 'src') }}",
        "models/untimed.sql": "table {{ source('shop', 'src') }}",
        "models/m.sql": f"""
            {{{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='at',
                batch_size='day', begin='{begin}') }}}}
            select max(s.at) as at, count(*) as aliased,
                (select count(*) from {{{{ ref('timed') }}}}) as bare,
                (select count(*) from {{{{ ref('timed').include(database=false) }}}} t) as without_as,
                (select count(*) from {{{{ ref('timed').render() }}}}) as opted_out,
                (select count(*) from {{{{ ref('untimed') }}}}) as untimed
            from {{{{ source('shop', 'src') }}}} as s having count(*) > 0""",
    }
    build(files)
    assert [row[1:] for row in db.rows("table dw.m order by at")] == [(2, 2, 2, 3, 3), (1, 1, 1, 3, 3)]


@pytest.mark.parametrize("asks", ["", "{{ run_query('select random()')[0][0] if execute else 1 }} >= 0 and"])
def test_a_checkpoint_is_dropped_when_a_macro_a_var_or_an_ephemeral_parent_changes(db, build, asks):
    db.execute("insert into raw.events select n, 'b', now() from generate_series(2, 9) n")
    macro = "{{% macro keep() %}} id > {} and id <> {{{{ var('skip', 0) }}}} {{% endmacro %}}"
    parent = "{{{{ config(materialized='ephemeral') }}}} select * from raw.events where {{{{ keep() }}}} and id <> {}"
    files = {
        **DBT,
        "macros/m.sql": macro.format(3),
        "models/e.sql": parent.format(4),
        "models/m.sql": f"""
            {{{{ config(materialized='incremental', incremental_strategy='merge', unique_key='id', checkpoint_column='id') }}}}
            select id, '{{{{ invocation_id }}}} {{{{ modules.datetime.datetime.now() }}}}' as run
            from {{{{ ref('e') }}}} where {asks} true""",
    }
    build(files, "--vars 'skip: 5'")
    assert build({"macros/unused.sql": "{% macro unused() %}{% endmacro %}"}, "--vars 'skip: 5'")["m"]["rows_read"] <= 1
    for edit in ({}, {"macros/m.sql": macro.format(2)}, {"models/e.sql": parent.format(0)}):
        assert build(edit)["m"]["rows_inserted"] == 1


IN_BATCHES = """materialized='incremental', incremental_strategy='microbatch', event_time='at', batch_size='year',
    begin='2025-01-01', on_schema_change='sync_all_columns'"""


@pytest.mark.parametrize("config", ["", "materialized='table'", IN_BATCHES], ids=["view", "table", "microbatch"])
def test_a_column_can_be_renamed_under_the_project_s_own_views(db, cli, build, config):
    def models(column):
        return {
            "models/a.sql": f"{{{{ config({config}) }}}} select 1 as {column}, current_date as at",
            "models/b.sql": f"select {column} as id from {{{{ ref('a') }}}}",
            "models/c.sql": model("b"),
        }

    build({**DBT, **models("before")})
    db.execute("create view by_hand as table dw.c")
    assert cli(models("after")).failed
    assert db.rows("table by_hand") == [(1,)]
    db.execute("drop view by_hand")
    plan = cli(line="--select a", command="plan").results["a"]
    assert (plan["failure"], plan["in_the_way"]) == (None, [f"view dw.{name}, {UNTIL_ITS_RUN}" for name in "bc"])
    assert "dw.b, dw.c" in build()["a"]["warnings"][0]
    assert db.rows("table dw.c") == [(1,)]


@pytest.mark.parametrize(
    "config", ["", "materialized='table'", "materialized='incremental', on_schema_change='sync_all_columns'"]
)
def test_a_new_type_drops_the_project_s_own_views_only_if_it_breaks_one(db, cli, build, config):
    def models(value, use):
        return {
            "models/a.sql": f"{{{{ config({config}) }}}} select {value} as id",
            "models/b.sql": model("a", config="schema='other'"),
            "models/c.sql": f"select {use} as id from {{{{ ref('b') }}}}",
        }

    build({**DBT, **models("1", "id + 1")})
    assert not build(models("1::bigint", "id + 1"), "--select a")["a"]["warnings"]
    assert db.value("select max(id) from dw.c") == 2
    plan = cli(models("'1'::text", "id || '!'"), "--select a", "plan").results["a"]
    assert (plan["failure"], plan["in_the_way"][-1]) == (None, f"view dw.c, {UNTIL_ITS_RUN}")
    build()
    assert db.value("select max(id) from dw.c") == "1!"


def test_compile_plan_and_run_take_a_selection(db, cli):
    files = {**DBT, "models/a.sql": model(), "models/b.sql": model("a"), "models/c.sql": model("b")}
    assert (
        cli(files, "--select b", "compile").results["b"]["sql"]
        == f'select id from "{db.value("select current_database()")}"."dw"."a"'
    )
    assert cli(line="--select a", command="plan").results["a"]["mode"] == "create"
    assert db.tables() == ["events"]
    assert list(cli(line="--select +b").results) == ["a", "b"]
    assert "Give either" in cli(line="some_dag").log


def test_the_examples_in_the_docs(db, capfd, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(DAG, "folder", str(ROOT / "dags"))
    for example in code_blocks("docs/projects.md", "python"):
        exec(example, {})
    db.execute((ROOT / "dags/sql/sell_coffee.sql").read_text())
    done = incremental(capfd, *shlex.split(code_blocks("docs/projects.md", "bash")[0])[2:])
    assert db.value("select sum(amount)::text from analytics.sales") == "21.40"
    assert "PASS unique_sales_sale_id" in done.err
