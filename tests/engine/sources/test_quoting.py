"""Text from outside stays text in a query for any source."""

TEXTS = ["it's", "a\\", "\\' or 1 = 1 -- ", '"', "😀 %s", None]
NAME = 'a "b" `c` \\'


def test_the_filters_quote_for_the_database_that_runs_the_sql(db, app, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quoting.sql").write_text("{% macro text(value) %}{{ value | literal }}{% endmacro %}")
    sql = """
        {{ config(source_conn_id='app') }} {% import 'quoting.sql' as imported %}
        select {{ var('name') | identifier }}, {{ adapter.quote('order') }}, {{ '\\\\' | literal }} as constant from (
        {% for text in var('texts') %}
            select {{ imported.text(text) }} as {{ var('name') | identifier }},
                {{ loop.index }} as {{ 'order' | identifier }}
            {{ '' if loop.last else 'union all' }}
        {% endfor %}) as texts"""
    hook = "create table hooked as select {{ var('name') | literal }} as {{ var('name') | identifier }}"
    run(sql, vars={"texts": TEXTS, "name": NAME}, post_hook=hook, incremental_strategy="append")
    assert list(db.types()) == [NAME, "order", "constant"]
    assert db.rows("select * from t order by 2") == [(text, n, "\\") for n, text in enumerate(TEXTS, start=1)]
    assert (list(db.types("hooked")), db.value("table hooked")) == ([NAME], NAME)


def test_a_quoted_secret_stays_hidden(db, mariadb_app, hook, pull, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "back\\slashed-secret")
    pull("select length({{ env_var('SHOP_PASSWORD') | literal }}) as n")
    assert db.value("table t") == 19
    assert hook.compiled_sql == "select length(_utf8mb4 x'***') as n"
