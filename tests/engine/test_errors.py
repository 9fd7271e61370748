"""Each mistake gives one message with the model, the cause and the way out, and changes nothing."""

import pickle
import re

import pytest

from airflow_incremental import IncrementalError, IncrementalHook


@pytest.fixture
def message(db, run):
    run("select 1 as id", incremental_strategy="append")

    def fail(sql="select 2 as id", **options):
        with pytest.raises(IncrementalError) as caught:
            run(sql, **{"materialized": "incremental", **options})
        assert not caught.value.retryable
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
        assert (db.rows("select * from t"), db.tables()) == ([(1,)], ["_incremental_runs", "t"])
        assert str(caught.value).startswith("t: ")
        assert caught.value.remedy
        return str(caught.value)

    return fail


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"uniqe_key": "id"}, "unknown option 'uniqe_key'.\nDid you mean 'unique_key'?"),
        ({"incremental_strategy": "marge"}, "Did you mean 'merge'?"),
        ({"on_schema_change": "sync_all"}, "Did you mean 'sync_all_columns'?"),
        ({"materialized": "nonsense"}, "Choose from: incremental, table, view, materialized_view, snapshot, seed."),
        ({"unique_key": 5}, "unique_key cannot be 5"),
        ({"lookback": "-3 days", "checkpoint_column": "id"}, "not negative"),
        ({"lookback": 3}, "lookback needs a checkpoint_column"),
        ({"full_refresh": "maybe"}, "Use true or false"),
        ({"indexes": [{"column": ["id"]}]}, "indexes lacks the key 'columns'"),
        ({"indexes": [{"columns": ["id"], "uniq": True}]}, "Did you mean 'unique'?"),
        ({"grants": {"selct": "x"}}, "Did you mean 'select'?"),
        ({"grants": {"select": "nobody_at_all"}}, "role 'nobody_at_all', which does not exist"),
        ({"incremental_strategy": "merge"}, "needs a unique_key"),
        ({"incremental_strategy": "append", "unique_key": "id"}, "unique_key cannot be used with"),
        ({"merge_update_columns": []}, "merge_update_columns cannot be used with"),
        ({"unique_key": "id", "merge_update_columns": "id", "merge_exclude_columns": "id"}, "cannot be used with"),
        ({"materialized": "table", "checkpoint_column": "id"}, "checkpoint_column cannot be used with"),
        ({"materialized": "table", "allow_full_refresh": False}, "protected"),
        ({"materialized": "view", "unlogged": True}, "unlogged cannot be used with"),
        (
            {"unique_key": "idd"},
            "unique_key names the column 'idd', which the query does not return.\nDid you mean 'id'?",
        ),
        ({"unique_key": "id", "incremental_predicates": "DBT_INTERNAL_DEST.at > 1"}, "Check incremental_predicates"),
        ({"checkpoint_column": "at"}, "checkpoint_column names the column 'at'"),
        ({"indexes": [{"columns": "at"}]}, "indexes names the column 'at', which the table does not have"),
        ({"checkpoint_column": "id", "batch_timestamp_column": "id"}, "would overwrite id"),
    ],
)
def test_a_bad_option(message, options, expected):
    assert expected in message(**options)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select 1\n{% if true %}", "bad Jinja at line 2 of the query"),
        ("select\n{{ nope }}", "line 2 of the query: 'nope' is undefined"),
        ("select * from {{ sorce('a', 'b') }}", "Did you mean 'source'?"),
        ("select 1 {% if is_incremental %} where false {% endif %}", "Write is_incremental()."),
        ("select {{ 1 / 0 }}", "ZeroDivisionError"),
        ("select\n\n{{ var('x') }}", "line 3 of the query: var('x') has no value"),
        ("select {{ env_var('NOT_SET') }}", "NOT_SET is not set"),
        ("select '{{ ds }}'", "Use run_started_at"),
        ("{{ config(materialised='table') }} select 1", "Did you mean 'materialized'?"),
        ("missing.sql", "the file missing.sql was not found"),
        (None, "sql cannot be None"),
        ("{% for n in range(99999) %}{{ 'x' * 20 }}{% endfor %}", "longer than 1,000,000 characters"),
        pytest.param("select {{ " + "(" * 999 + "1" + ")" * 999 + " }}", "nested too deeply", id="deep"),
        ("s\0e\0l\0", "Save it as UTF-8"),
        ("-- nothing", "the query is empty"),
        ("select 1 as id;\ndrop table t", "a second statement starts at line 2"),
        ("delete from t returning *", "not a SELECT"),
        ("select 1 as id) union (select 2", "unmatched closing parenthesis"),
        ("select 1 as id, 2 as id", "a name of its own"),
        ("select 1 as id where", "syntax error at the end of the query"),
        ("select 1 / (n - 1) as id from generate_series(1, 2) n", "division by zero"),
        ("select * from nowhere", 'relation "nowhere" does not exist, at line 1'),
        (
            "SELECT 1 as id, CURRENT_TIMESTAMP() AS batch_timestamp",
            "CURRENT_TIMESTAMP is not a function: drop the parentheses",
        ),
    ],
)
def test_a_bad_query(message, sql, expected):
    assert expected in message(sql)


def test_an_sql_error_points_at_the_line_that_the_user_wrote(message):
    text = message("""{{ config(
        unique_key='id',
        checkpoint_column='id') }}
    {% if not is_incremental() %}
        select 1 as id
    {%- else %}
        select 'é' as a, {{ '2\\n\\n' }} as id,
            'é' as b, missing
    {% endif %}""")
    shown, caret = re.search(r"line 8 of the query:\n(.*)\n(.*)\n", text).groups()
    assert shown[caret.index("^") :] == "missing"


def test_a_missing_connection_and_a_dead_server(db, monkeypatch):
    with pytest.raises(IncrementalError, match="AIRFLOW_CONN_NOWHERE"):
        IncrementalHook(conn_id="nowhere").materialize(sql="select 1", target="t")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url.replace("/test_", "/gone_"))
    with pytest.raises(IncrementalError, match="t: cannot connect") as caught:
        IncrementalHook(conn_id="warehouse").materialize(sql="select 1", target="t")
    assert caught.value.retryable


def test_each_missing_privilege_prints_the_grant_that_cures_it(db, run, make_role, monkeypatch):
    role = make_role()
    db.execute("create schema raw; create table raw.orders as select 1 as id")
    model = {"sql": "select * from raw.orders", "target": "shop.orders", "unique_key": "id"}
    run(**model)
    db.execute("insert into raw.orders values (2)")
    db.execute(f"revoke temporary on database {db.value('select current_database()')} from public")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(role))
    granted = []
    for _ in range(6):
        with pytest.raises(IncrementalError) as caught:
            run(**model)
        granted.append(re.search("GRANT (.*) TO .*;", str(caught.value)))
        db.execute(granted[-1][0])
    assert run(**model).rows_inserted == 1
    assert run(full_refresh=True, **model).mode == "full_refresh"
    assert "SELECT ON raw.orders" in [grant[1] for grant in granted]


def test_row_security_on_the_target_is_refused(db, run, make_role, monkeypatch):
    role = make_role()
    run("select 1 as id", unique_key="id")
    db.execute(f"grant all on all tables in schema public to {role}; alter table t enable row level security")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(role))
    with pytest.raises(IncrementalError, match="row security would hide"):
        run("select 1 as id", unique_key="id")
