"""What holds for a source of every kind."""

import re
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.engine.log import RunLog
from tests.support.docs import code_blocks
from tests.support.margin import close_margin

ORDERS = {"unique_key": "id", "checkpoint_column": "at"}
TEXTS = ["", "NULL", "\\N", "\\.", "a\n\\.\nb", 'tab\t"quoted", back\\slash\r\n', " 😀 größe ", "%s :name", None]
FOREVER = {
    "postgres": "select 1 as id from pg_sleep(3600)",
    "mariadb": "select sleep(3600) as id from seq_1_to_2",
    "sqlite": "with recursive n(i) as (select 1 union all select i + 1 from n) select cast(max(i) as int) as id from n",
}
COPYING = "select pid from pg_stat_activity where datname = current_database() and query like 'copy %from stdin%'"


@pytest.fixture
def src(app):
    time = "datetime(6)" if app.kind == "mariadb" else "timestamp"
    app.execute(f"""
        create table src (id integer, note varchar(20), at {time});
        insert into src values (1, 'a', '2024-01-01 10:00:00'), (2, 'b', '2024-01-02 10:00:00.250001')""")


def wait_until_idle(app):
    if app.kind == "postgres":
        app.wait_for("select count(*) = 1 from pg_stat_activity where datname = current_database() and usesysid > 0")
    elif app.kind == "mariadb":
        app.wait_for("select count(*) = 1 from information_schema.processlist where db = database()")


def test_only_what_changed_is_read(db, app, src, hook, pull):
    assert pull(**ORDERS, batch_timestamp_column="loaded").rows_inserted == 2
    app.execute("""
        update src set note = 'c', at = '2024-01-03 00:00:00' where id = 1;
        insert into src values (3, 'tie', '2024-01-02 10:00:00.250001'), (4, 'null', null),
            (5, 'future', '2999-01-01 00:00:00'), (6, 'late', '2024-01-02 10:00:00.250000')""")
    result = pull(**ORDERS, batch_timestamp_column="loaded")
    assert (result.rows_read, result.rows_inserted, result.rows_updated) == (6, 4, 1)
    assert result.checkpoint_after == datetime(2024, 1, 3)
    assert pull(**ORDERS, batch_timestamp_column="loaded", lookback="1 day").rows_inserted == 0
    assert db.column("select note from t order by id") == ["c", "b", "tie", "null", "future", "late"]
    assert db.value("select count(distinct loaded) from t") == 2


@pytest.mark.parametrize("column", ["id", "note", "at"])
def test_the_checkpoint_in_a_filter_of_one_s_own(db, app, src, pull, column):
    sql = f"select * from src {{% if is_incremental() %}} where {column} >= {{{{ checkpoint }}}} {{% endif %}}"
    pull(sql, checkpoint_column=column)
    app.execute("insert into src values (3, 'it''s', '2024-01-03 00:00:00')")
    assert [pull(sql, checkpoint_column=column).rows_inserted for _ in range(2)] == [1, 0]
    assert pull(sql, checkpoint_column=column, lookback=0).rows_read == 1


def test_every_row_of_a_changed_key_is_read_again(db, app, src, pull):
    app.execute("insert into src values (null, 'old', '2023-01-01'), (7, 'untouched', '2023-01-01')")
    pull(**ORDERS, incremental_strategy="delete+insert")
    app.execute("insert into src values (1, 'new', '2024-02-01'), (null, 'new', '2024-02-01')")
    assert pull(**ORDERS, incremental_strategy="delete+insert").rows_read == 5
    assert db.column("select note from t order by id, at") == ["a", "new", "b", "untouched", "old", "new"]


def test_schema_changes_and_a_rebuild(db, app, src, hook, pull):
    pull(**ORDERS)
    app.execute("alter table src add extra integer default 7")
    assert hook.diff_schema(sql="select * from src", target="t", source_conn_id="app", **ORDERS).added == ["extra"]
    pull(**ORDERS, on_schema_change="append_new_columns")
    assert db.column("select extra from t order by id") == [None, 7]
    pull(**ORDERS, full_refresh=True)
    assert db.column("select extra from t order by id") == [7, 7]


@pytest.mark.parametrize("app", ["postgres", "mariadb"], indirect=True)
def test_a_column_that_is_altered_during_the_run_is_not_misread(db, app, pull, monkeypatch):
    app.execute("create table src (at date);\n insert into src values ('2024-01-01')")
    change = "alter at type timestamp" if app.kind == "postgres" else "modify at datetime"
    # The SQL is logged after the query is described, and before it is read.
    monkeypatch.setattr(RunLog, "compiled", lambda *_: app.execute(f"alter table src {change}"))
    with pytest.raises(IncrementalError, match="columns changed during the run") as caught:
        pull()
    assert caught.value.retryable


def test_text_arrives_as_it_is(db, app, pull):
    app.execute("create table src (id integer, note text)")
    for row in enumerate(TEXTS):
        app.execute("insert into src values " + ("(?, ?)" if app.kind == "sqlite" else "(%s, %s)"), row)
    pull("select id, note, '100% :sure; ' as fixed from src; -- done")
    pull("select note from src", target="alone")
    assert db.rows("select note, fixed from t order by id") == [(text, "100% :sure; ") for text in TEXTS]
    assert db.column("select note from alone") == TEXTS


def test_source_and_odd_names(db, app, pull):
    mark = "`" if app.kind == "mariadb" else '"'
    app.execute("create table 'order' ('Id, 100%' integer, 'select' text)".replace("'", mark))
    app.execute(f"insert into {mark}order{mark} values (1, 'a')")
    schema = {"postgres": "public", "sqlite": "main"}.get(app.kind) or app.value("select database()")
    for _ in range(2):
        pull(f"select * from {{{{ source('{schema}', 'order') }}}}", unique_key="select", checkpoint_column="Id, 100%")
    assert db.rows('select "Id, 100%", "select" from t') == [(1, "a")]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("select * from nowhere", "on the source 'app': .*nowhere"),
        ("select id, id from src", "on the source 'app': .*id"),
        ("select 1 as id; delete from src", "a second statement"),
        ("select * from {{ this }}", "(?s){{ this }} names a table in the target's database.*{{ checkpoint }}"),
        ("select * from {{ ref('a').include(database=false) }}", r"{{ ref\('a'\) }} names a table in the target's"),
    ],
)
def test_a_mistake_is_named(db, app, src, pull, sql, message):
    with pytest.raises(IncrementalError, match=message) as caught:
        pull(sql)
    assert not caught.value.retryable
    assert app.value("select count(*) from src") == 2


def test_the_parts_of_a_target_s_name_are_plain_text(db, app, src, pull):
    pull("select id, '{{ this.schema }} {{ ref('a').identifier }}' as origin from {{ this.name }}", target="src")
    assert db.rows("select * from src order by id") == [(1, "public a"), (2, "public a")]


@pytest.mark.parametrize("app", ["mariadb", "sqlite"], indirect=True)
def test_a_bad_value_is_named_however_long_the_search_for_it_takes(db, app, pull, monkeypatch):
    monkeypatch.setattr("airflow_incremental.postgres.worker._POLL_SECONDS", 0)
    app.execute("create table src (id integer, at date);\n insert into src values (17, '0000-00-00')")
    with pytest.raises(IncrementalError, match=r"column at holds .*\nIt is in the row with id=17"):
        pull(unique_key="id")


@pytest.mark.parametrize("stop", ["cancel", "lose the target"])
def test_stopping_the_run_stops_a_source_that_is_thinking(db, app, hook, pull, stop):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(pull, FOREVER[app.kind])
        pid = db.wait_for(COPYING)
        hook.cancel() if stop == "cancel" else db.execute(f"select pg_terminate_backend({pid})")
        with pytest.raises(IncrementalError, match="cancelled" if stop == "cancel" else None) as caught:
            running.result()
    assert caught.value.retryable
    assert "source" not in str(caught.value)
    wait_until_idle(app)
    assert db.tables() == ["_incremental_runs"]


@pytest.mark.parametrize("app", ["postgres", "mariadb"], indirect=True)
@pytest.mark.parametrize("stop", ["cancel", "disconnect"])
def test_a_source_that_stops_half_way_changes_nothing(db, app, pull, stop):
    if app.kind == "postgres":
        sql = (
            "select n, pg_sleep(case when n = 50000 then 3600 else 0 end) is null as z from generate_series(1, 50000) n"
        )
        find = "select pid from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"
        kill = "select pg_cancel_backend({})" if stop == "cancel" else "select pg_terminate_backend({})"
    else:
        sql = "select seq as n, if(seq = 50000, sleep(3600), 0) as z from seq_1_to_50001"
        find = "select id from information_schema.processlist where db = database() and state = 'User sleep'"
        kill = "kill query {}" if stop == "cancel" else "kill {}"
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(pull, sql)
        app.execute(kill.format(app.wait_for(find)))
        with pytest.raises(IncrementalError, match="on the source 'app'") as caught:
            running.result()
    assert caught.value.retryable
    assert db.tables() == ["_incremental_runs"]
    assert "on the source 'app'" in db.value("select error from _incremental_runs")


def test_a_cancel_on_the_target_stops_an_endless_stream(db, app, pull):
    endless = {
        "postgres": "select generate_series(1, 1e15::bigint) as id",
        "mariadb": "select seq as id from seq_1_to_1000000000000000",
        "sqlite": "with recursive n(i) as (select 1 union all select i + 1 from n) select cast(i as int) as id from n",
    }
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(pull, endless[app.kind])
        pid = db.wait_for("select pid from pg_stat_progress_copy where command = 'COPY FROM' and tuples_processed > 0")
        db.execute(f"select pg_cancel_backend({pid})")
        with pytest.raises(IncrementalError, match=r"^t: failed at the step 'read': canceling statement"):
            running.result()
    wait_until_idle(app)
    assert db.tables() == ["_incremental_runs"]


@pytest.mark.parametrize("app", ["postgres", "mariadb"], indirect=True)
def test_the_target_waits_for_a_slow_source_and_logs_progress(db, app, hook, pull, monkeypatch):
    lines = []
    monkeypatch.setattr("airflow_incremental.engine.log.PROGRESS_SECONDS", 0)
    monkeypatch.setattr(RunLog, "say", lambda self, text: lines.append(text))
    db.execute(f"alter database {db.value('select current_database()')} set idle_in_transaction_session_timeout = 1200")
    slow = "1 as id from pg_sleep(1.4)" if app.kind == "postgres" else "distinct 1 + sleep(0.7) as id from seq_1_to_2"
    assert pull(f"select {slow}", checkpoint_column="id").rows_inserted == 1
    assert any(re.match(r"Still working: read, \d+ rows and \d+ bytes in", line) for line in lines)


@pytest.mark.parametrize("app", ["postgres", "mariadb"], indirect=True)
def test_a_wrong_password_is_not_shown(db, app, pull, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_APP", re.sub(r":[\w-]+@", ":not-the-password@", app.url))
    with pytest.raises(IncrementalError, match="on the source 'app': cannot connect") as caught:
        pull()
    assert "not-the-password" not in "".join(traceback.format_exception(caught.value))
    assert "cannot connect" in db.value("select error from _incremental_runs")


def test_a_connection_that_cannot_be_a_source(pull, monkeypatch):
    with pytest.raises(IncrementalError, match="the Airflow connection 'app' does not exist"):
        pull()
    monkeypatch.setenv("AIRFLOW_CONN_APP", "redis://localhost")
    with pytest.raises(IncrementalError, match="postgres, mysql or sqlite"):
        pull()


def test_the_examples_of_the_docs(db, app, pull):
    app.execute("""
        create table orders (order_id integer, customer_id integer, updated_at date);
        create table customers (customer_id integer, name text);
        insert into orders values (1, 1, '2024-01-01'), (2, 1, '2024-01-05');
        insert into customers values (1, 'one')""")
    names = {}
    for _ in range(2):
        exec(code_blocks("docs/sources.md", "python")[0], names)
        joined = pull(code_blocks("docs/sources.md", "sql")[0], unique_key="order_id", checkpoint_column="updated_at")
    assert (names["result"].mode, joined.rows_inserted) == ("incremental", 0)
    assert db.column("select name from t join analytics.orders using (order_id)") == ["one", "one"]


@pytest.mark.parametrize("sql", ["select * from src", "select distinct id, note, at from src"])
@pytest.mark.parametrize("column", ["id", "at"])
def test_a_row_that_commits_late_arrives_with_no_lookback(db, app, src, pull, monkeypatch, sql, column):
    monkeypatch.setattr("airflow_incremental.engine.scopes.margin.MANY_ROWS", 0)
    app.execute("insert into src values (4, 'd', '2024-01-03 00:00:02')")
    pull(sql, checkpoint_column=column)
    app.execute("insert into src values (3, 'c', '2024-01-03 00:00:00')")
    assert pull(sql, checkpoint_column=column).rows_inserted == 1
    close_margin(db)
    assert "distinct" in sql or pull(sql, checkpoint_column=column).rows_read == 1


def test_ids_that_start_over_arrive(db, app, src, pull):
    model = {"sql": "select id, note, 'x' as run from src", "unique_key": "id", "checkpoint_column": "id"}
    pull(**model)
    app.execute("delete from src")
    app.execute("insert into src values (1, 'x', null), (2, 'y', null), (3, 'z', null)")
    pull(**model)
    assert db.column("select note from t order by id") == ["x", "y", "z"]
