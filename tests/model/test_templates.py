"""dbt's Jinja."""

import pytest
from airflow.sdk import DAG

from airflow_incremental import IncrementalError
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition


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
    run(f"select $${{{{ {expression} }}}}$$ as v", schema="shop", vars={"region": "eu"}, incremental_strategy="append")
    assert db.value("select v from shop.t") == text


def test_the_literal_filter_keeps_a_value_a_value(db, run):
    value = "'); drop table t; -- \\ {{ 1 }}"
    run("select {{ var('v') | literal }} as v", vars={"v": value}, incremental_strategy="append")
    assert db.value("select v from t") == value


def test_a_secret_stays_hidden_when_it_is_escaped(hook, run, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "it's a \\ secret")
    run("select {{ env_var('SHOP_PASSWORD') | literal }} as v", incremental_strategy="append")
    assert "secret" not in hook.compiled_sql


def test_a_secret_with_a_tab_or_several_lines_stays_out_of_an_error(db, run, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "first line\n  hidden\tvalue")
    with pytest.raises(IncrementalError, match="missing") as caught:
        run("select '{{ env_var('SHOP_PASSWORD') }}' as v,\tmissing")
    assert "hidden" not in f"{caught.value} {db.rows('table _incremental_runs')}"


def test_a_dag_s_macros_win_over_dbt_s_helper_names(db, hook):
    names = ("model", "dbt", "log", "hash")
    dag = DAG("shop", user_defined_macros={name: name.upper() for name in names})
    sql = "select '{{ model }} {{ dbt }} {{ log }} {{ hash }}' as v"
    template = Template.load(sql, dag.get_template_env(force_sandboxed=True))
    hook.run(Definition(template, "t", {"materialized": "table"}))
    assert db.value("table t") == "MODEL DBT LOG HASH"


def test_an_edit_counts_that_only_postgres_would_take_for_a_comment(sqlite_app, pull):
    sqlite_app.execute("create table src (id integer)")
    sqlite_app.execute("insert into src values (1), (2)")
    sql = "select id from src /* /* */ where id > {} -- */"
    pull(sql.format(1), checkpoint_column="id")
    assert pull(sql.format(0), checkpoint_column="id").rows_inserted == 1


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
    run("model.sql", incremental_strategy="append")
    assert db.value("select v from t") == 4


@pytest.mark.parametrize(
    ("macro", "value"),
    [
        ("dateadd('month', 1, \"date '2024-01-31'\")", "2024-02-29 00:00:00"),
        ("datediff(\"'2023-12-31'\", \"'2024-01-01'\", 'year')", "1"),
        ("datediff(\"'2023-12-31'\", \"'2024-04-01'\", 'quarter')", "2"),
        ("datediff(\"'2024-03-02'\", \"'2024-03-03'\", 'week')", "1"),
        ("datediff(\"'2024-03-09'\", \"'2024-03-03'\", 'week')", "0"),
        ("datediff(\"'2024-03-01 23:59:59.9'\", \"'2024-03-02 00:00:01'\", 'second')", "2"),
        ("datediff(\"'2024-03-11'\", \"'2024-03-04'\", 'week')", "-2"),
        ("last_day(\"date '2024-02-10'\", 'quarter')", "2024-03-31"),
        ("hash(dbt.concat([\"'a'\", 1]))", "8a8bb7cd343aa2ad99b7d762030857a2"),
        ("safe_cast(\"'1.5'\", dbt.type_numeric())", "1.500000"),
        ("split_part(\"'a,b,c'\", \"','\", -1)", "c"),
        ("listagg(\"'a'::text\", \"'-'\", 'order by 1', 1)", "a"),
        ('string_literal(dbt.escape_single_quotes("it\'s"))', "it's"),
    ],
)
def test_cross_database_macros(db, run, macro, value):
    run(f"select ({{{{ dbt.{macro} }}}})::text as v", incremental_strategy="append")
    assert db.value("select v from t") == value


def test_a_template_can_ask_the_database(db, run):
    db.execute("""create table src as select 1 as id, 'a'::varchar(3) as "Kind", array[1.5] as list""")
    sql = """
        {% macro describe(column) %}{{ return(column.quoted ~ ' ' ~ column.data_type) }}{% endmacro %}
        {% set source = adapter.get_relation(target.database, 'public', 'src') %}
        {% if execute %}{% set found = run_query('select * from ' ~ source) %}{% endif %}
        {% call statement('none', fetch_result=true) %} select id from src where false {% endcall %}
        select $${% for column in adapter.get_columns_in_relation(source) %}{{ describe(column) }}, {% endfor -%}
            {{ found.columns['id'].values() }} {{ found.rows[0].Kind }} {{ found.columns[1].name }} {{ source.type }}
            {{- load_result('none').table.column_names }} {{ load_relation(ref('nothing')) }}$$ as v"""
    run(sql, incremental_strategy="append")
    assert db.value("select v from t") == (
        """"id" integer, "Kind" character varying(3), "list" numeric[], (1,) a Kind table('id',) None"""
    )


def test_a_template_s_own_sql_runs_once_and_only_in_its_mode(db, run):
    db.execute("create table trail (n serial, incremental boolean)")
    sql = "{% do run_query('insert into trail (incremental) values (' ~ is_incremental() ~ ')') %} select 1 as id"
    for _ in range(2):
        run(sql, checkpoint_column="id")
    assert db.column("select incremental from trail order by n") == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        "{% snapshot t %}{{ config(unique_key='id', strategy='check', check_cols='all') }} table src {% endsnapshot %}",
        "version: 2\nsnapshots:\n- name: t\n  relation: ref('src')\n"
        "  config: {unique_key: \"{{ var('key', 'id') }}\", strategy: check, check_cols: [v]}",
    ],
)
def test_a_snapshot_runs_as_dbt_writes_it(db, run, tmp_path, text):
    db.execute("create table src as select 1 as id, 1 as v")
    run(text)
    db.execute("update src set v = 2")
    file = tmp_path / ("t.sql" if text.startswith("{") else "t.yml")
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    run(file)
    assert db.rows("select v, dbt_valid_to is null from t order by 1") == [(1, False), (2, True)]
