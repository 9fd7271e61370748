"""MySQL and MariaDB as the source, for a user who can only select."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import pytest

from airflow_incremental import IncrementalError
from tests.support.apps import numbers
from tests.support.margin import close_margin

# A column's type and value there, and its type and value here.
TYPES = [
    ("bigint unsigned", "18446744073709551615", "numeric(20,0)", "18446744073709551615"),
    ("bigint", "-9223372036854775808", "bigint", "-9223372036854775808"),
    ("int unsigned", "4294967295", "bigint", "4294967295"),
    ("int(5) zerofill", "42", "bigint", "42"),
    ("mediumint unsigned", "16777215", "integer", "16777215"),
    ("smallint unsigned", "65535", "integer", "65535"),
    ("tinyint(1)", "2", "smallint", "2"),
    ("bit(64)", "x'ffffffffffffffff'", "numeric(20,0)", "18446744073709551615"),
    ("bit(1)", "1", "numeric(20,0)", "1"),
    ("decimal(32,16)", "1234567890123456.1234567890123450", "numeric", "1234567890123456.1234567890123450"),
    ("float", "1.2345678", "real", "1.2345678"),
    ("double", "0.30000000000000004", "double precision", "0.30000000000000004"),
    ("double(6,2)", "1.25", "double precision", "1.25"),
    ("date", "'1000-01-01'", "date", "1000-01-01"),
    ("datetime(6)", "'2024-03-31 02:30:00.000001'", "timestamp without time zone", "2024-03-31 02:30:00.000001"),
    ("timestamp(6) null", "'2024-01-01 05:30:00.5'", "timestamp with time zone", "2024-01-01 00:00:00.5+00"),
    ("time(6)", "'-838:59:58.000001'", "interval", "-838:59:58.000001"),
    ("year", "2024", "smallint", "2024"),
    ("varbinary(9)", "x'00ff5c0a'", "bytea", "\\x00ff5c0a"),
    ("blob", "''", "bytea", "\\x"),
    ("varchar(9) collate utf8mb4_bin", "'😀'", "text", "😀"),
    ("text character set latin1", "'größe'", "text", "größe"),
    ("text character set cp1251", "'размер?'", "text", "размер?"),
    ("varchar(9) character set utf16", "'размер'", "text", "размер"),
    ("enum('a', 'b')", "'b'", "text", "b"),
    ("set('a', 'b')", "'a,b'", "text", "a,b"),
    ("point", "point(0, 0)", "bytea", "\\x000000000101000000" + "00" * 16),
]
OWN_TYPES = {
    "mariadb": [
        ("json", """'{"b": 1.10,  "a": "\\\\n"}'""", "text", '{"b": 1.10,  "a": "\\n"}'),
        ("uuid", "'123e4567-e89b-12d3-a456-426655440000'", "text", "123e4567-e89b-12d3-a456-426655440000"),
        ("inet6", "'::1'", "text", "::1"),
    ],
    "mysql": [("json", """'{"b": 1.10,  "a": "\\\\n"}'""", "json", '{"a": "\\n", "b": 1.1}')],
}


@pytest.fixture(params=["mariadb", "mysql"])
def app(request):
    return request.getfixturevalue(f"{request.param}_app")


@pytest.fixture(params=["mysqlclient", "mysql-connector-python"])
def client(request, app, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_APP", f"{app.url}?client={request.param}")


@pytest.fixture
def set_globally(app):
    names = []

    def change(name, value):
        names.append(name)
        app.execute(f"set global {name} = {value}")

    yield change
    for name in names:
        app.execute(f"set global {name} = default")


@pytest.mark.parametrize("extras", ["", "client=mysql-connector-python", "charset=latin1&cursor=dictcursor"])
def test_types_arrive_exactly(db, app, pull, monkeypatch, extras):
    monkeypatch.setenv("AIRFLOW_CONN_APP", f"{app.url}?{extras}")
    columns, values, types, texts = zip(*TYPES, *OWN_TYPES[app.kind], strict=True)
    app.execute(f"""
        create table src ({", ".join(f"c{n} {kind}" for n, kind in enumerate(columns))});
        insert into src values ({", ".join(values)}), ({", ".join(["null"] * len(values))})""")
    pull()
    assert tuple(db.types().values()) == types
    assert db.rows(f"select {', '.join(f'{name}::text' for name in db.types())} from t") == [
        texts,
        (None,) * len(texts),
    ]


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("datetime not null", "'0000-00-00'", "a zero or impossible date"),
        ("timestamp", "0", "a zero or impossible date"),
        ("date", "'2024-00-10'", "a zero or impossible date"),
        ("text", "'a\\0b'", "a NUL character"),
        ("text character set cp1251", "x'3f98'", "bytes that are not valid text"),
        ("text character set ucs2", "x'd800'", "bytes that are not valid text"),
        ("longblob", "repeat('a', 9000000)", "a value too long for the server's max_allowed_packet"),
    ],
)
def test_a_value_that_cannot_arrive_is_named_with_its_cure(db, app, pull, kind, value, message):
    app.execute(f"""
        create table src (other int, id int, bad {kind});
        insert into src values (0, 1, '2024-01-01'), (0, 17, {value})""")
    with pytest.raises(IncrementalError, match=rf"column bad holds {message}.*\nIt is in the row with id=17") as caught:
        pull(unique_key="id")
    assert not caught.value.retryable
    assert db.tables() == ["_incremental_runs"]
    assert "17" not in db.value("select error from _incremental_runs")
    assert pull(f"select id, {caught.value.remedy.partition('example: ')[2]} from src").rows_inserted == 2


@pytest.mark.parametrize(
    ("kind", "first", "second", "checkpoint"),
    [
        ("timestamp", "'2024-01-01 05:30'", "'2024-01-01 05:31'", datetime(2024, 1, 1, 0, 1, tzinfo=timezone.utc)),
        ("bigint unsigned", "18446744073709551614", "18446744073709551615", 18446744073709551615),
        ("float", "0.1", "0.7", 0.7),
        ("varchar(9)", "'a'", "'b\\\\'''", "b\\'"),
    ],
)
def test_the_checkpoint_keeps_ties_and_uses_the_index(db, app, pull, kind, first, second, checkpoint):
    db.execute(f"alter database {db.value('select current_database()')} set timezone = 'America/Lima'")
    app.execute(f"""
        create table src (id int primary key, pad int, at {kind} null, index (at));
        insert into src select seq, 0, {first} from {numbers(2000)};
        insert into src values (0, 0, {second});
        analyze table src""")
    assert pull(unique_key="id", checkpoint_column="at").checkpoint_after == checkpoint
    close_margin(db)
    app.execute(f"insert into src values (-1, 0, {second})")
    rows_read = f"show global status like '{'innodb_' if app.kind == 'mysql' else ''}rows_read'"
    app.wait_for("select count(*) = 1 from information_schema.processlist where db = database()")
    before = int(app.rows(rows_read)[0][1])
    result = pull(unique_key="id", checkpoint_column="at")
    assert (result.rows_read, result.rows_inserted) == (2, 1)
    app.wait_for("select count(*) = 1 from information_schema.processlist where db = database()")
    assert int(app.rows(rows_read)[0][1]) - before < 100


def test_mysql_s_own_quotes_and_comments(db, app, pull):
    pull("""# it's; a (comment\nselect 'a\\'; b)' as `x;``y`, "c\\";" as z, 5--3 as n /* /* ; */; # done""")
    assert db.rows('select "x;`y", z, n from t') == [("a'; b)", 'c";', 8)]


@pytest.mark.parametrize("mode", ["'ANSI,NO_BACKSLASH_ESCAPES'", "'ORACLE,EMPTY_STRING_IS_NULL'", "TRADITIONAL"])
def test_the_server_s_settings_change_nothing(db, app, pull, set_globally, mode):
    app.execute("create table src (a text, b blob);\n insert into src values ('', ''), ('\\\\', x'00'), (null, null)")
    # Only MariaDB knows the second.
    set_globally("sql_mode", "''" if app.kind == "mysql" and "ORACLE" in mode else mode)
    set_globally("sql_select_limit", 1)
    pull('select "a", b from src' if "ANSI" in mode else "select a, b from src")
    assert db.rows("select a, b::text from t") == [("", "\\x"), ("\\", "\\x00"), (None, None)]


def test_a_table_that_the_user_may_not_read(app, pull):
    with pytest.raises(IncrementalError, match=r"on the source 'app': .*denied"):
        pull("select * from mysql.db")


@pytest.mark.parametrize(
    "sql",
    [
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < 5000) select i from n",
        f"select repeat('a', seq * 20000000) as long_text from {numbers(2)}",
    ],
)
def test_a_result_that_the_server_cuts_short_fails(db, app, pull, sql):
    with pytest.raises(IncrementalError, match=r"'app': (the server cut the result short|Recursive query aborted)"):
        pull(sql)
    assert db.tables() == ["_incremental_runs"]


def test_a_cut_does_not_hide_behind_other_warnings(app, pull):
    sql = f"""select cast(concat(seq, 'x') as signed) as n, repeat('a', if(seq = 66000, 20000000, 1)) as a
        from {numbers(66000)}"""
    with pytest.raises(IncrementalError, match=r"(?s)warnings, and the server lists only .*Truncated incorrect"):
        pull(sql)


def test_harmless_warnings_pass(db, app, client, pull):
    pull(f"select 1 / (seq - seq) as a, cast(if(seq > 500, '1', '1x') as signed) as n from {numbers(66000)}")
    assert db.rows("select count(a), sum(n) from t") == [(0, 66000)]


def test_rows_arrive_before_the_source_has_sent_them_all(db, app, client, hook, pull):
    sql = f"select seq, repeat('a', 1000) as pad, if(seq = 2000, sleep(3600), 0) as z from {numbers(2001)}"
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(pull, sql)
        try:
            db.wait_for("select pid from pg_stat_progress_copy where tuples_processed > 0", seconds=20)
        finally:
            hook.cancel()
        with pytest.raises(IncrementalError, match="cancelled"):
            running.result()
    app.wait_for("select count(*) = 1 from information_schema.processlist where db = database()")


def test_an_error_half_way_is_the_source_s(db, app, client, pull):
    sql = f"select seq, if(seq = 50000, ~0 + seq, 0) as z from {numbers(50000)}"
    with pytest.raises(IncrementalError, match=r"on the source 'app': .*out of range"):
        pull(sql)
    assert db.tables() == ["_incremental_runs"]


def test_a_long_group_concat_arrives_whole(db, app, pull):
    pull(f"select group_concat(repeat('a', 1000) separator '') as joined from {numbers(2000)}")
    assert db.value("select length(joined) from t") == 2_000_000


def test_a_server_that_stops_answering_does_not_hold_up_a_cancel(db, app, hook, pull):
    pid = int(Path(app.value("select @@pid_file")).read_text())
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(pull, f"select sleep(3600) as id from {numbers(2)}")
        query = app.wait_for("select id from information_schema.processlist where state = 'User sleep'")
        os.kill(pid, signal.SIGSTOP)
        try:
            hook.cancel()
            with pytest.raises(IncrementalError, match="cancelled"):
                running.result(timeout=60)
        finally:
            os.kill(pid, signal.SIGCONT)
    app.wait_for(f"select count(*) = 0 from information_schema.processlist where id = {query}")


def test_a_new_column_may_be_a_bare_null(db, app, pull):
    pull("select 1 as id", unique_key="id")
    pull("select 1 as id, null as note", unique_key="id", on_schema_change="append_new_columns")
    assert db.rows("table t") == [(1, None)]
