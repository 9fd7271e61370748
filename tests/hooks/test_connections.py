"""What an Airflow connection can say, and what can stand at its other end."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from harness.pgbouncer import throwaway_pgbouncer
from harness.postgres import throwaway_postgres
from psycopg2.extensions import make_dsn

from airflow_incremental import IncrementalError
from tests.support.database import Database

SLEEPING = "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"
SESSION_STATE = """select pg_backend_pid(),
    (select json_object_agg(name, setting) from pg_settings),
    array(select relname::text from pg_class where relnamespace = pg_my_temp_schema()),
    array(select objid from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()),
    array(select name from pg_prepared_statements union all select name from pg_cursors)"""


@pytest.fixture
def connect_to(db, monkeypatch):
    """Point the connection `warehouse` at a URL, with extras."""

    def connect(url, **extras):
        parts = urlsplit(url)
        connection = {
            "conn_type": "postgres",
            "host": parts.hostname,
            "port": parts.port,
            "login": unquote(parts.username),
            "password": unquote(parts.password or ""),
            "schema": parts.path.lstrip("/"),
            "extra": {**dict(parse_qsl(parts.query)), **extras},
        }
        monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps(connection))

    return connect


@pytest.fixture
def pooled(db, connect_to):
    @contextmanager
    def pool(size):
        # In turn, so that a statement that relied on the one before it would meet another server session.
        with throwaway_pgbouncer(db.url, {"default_pool_size": str(size), "server_round_robin": "1"}) as url:
            connect_to(url)
            # PgBouncer itself carries application_name over to the next client, unless that one has its own.
            with closing(Database(make_dsn(url, application_name="observer"))) as client:
                for held in [client.begin("select") for _ in range(size)]:
                    held.commit()
                yield client

    return pool


def exercise(db, hook, run):
    """A first load, a schema change, both kinds of rebuild and a failure."""
    options = {"unique_key": "id", "checkpoint_column": "id", "on_schema_change": "append_new_columns"}
    db.execute("create table src as select generate_series(1, 3) as id")
    assert run(**options).rows_inserted == 3
    db.execute("alter table src add n int default 7; insert into src values (4)")
    assert hook.diff_schema(sql="select * from src", target="t", **options).added == ["n"]
    assert run(**options).rows_inserted == 1
    assert hook.get_checkpoint(target="t", column="id") == 4
    assert run(full_refresh=True, **options).mode == "full_refresh"
    db.execute("create view v as table t; delete from src where id = 1")
    assert run(full_refresh=True, **options).mode == "full_refresh"
    with pytest.raises(IncrementalError, match="division by zero"):
        run("select 5 as id, 5 as n", post_hook="select 1 / 0", **options)
    assert db.rows("select * from v order by id") == [(2, 7), (3, 7), (4, 7)]
    assert db.column("select status from _incremental_runs order by id") == ["success"] * 4 + ["failed"]


def test_pgbouncer_may_change_the_session_between_transactions(db, hook, run, pooled):
    with pooled(size=3):
        exercise(db, hook, run)


def test_nothing_is_left_on_a_pooled_connection(db, hook, run, pooled):
    with pooled(size=1) as client:
        before = client.rows(SESSION_STATE)
        exercise(db, hook, run)
        assert client.rows(SESSION_STATE) == before


def test_runs_take_turns_through_pgbouncer(db, run, pooled):
    db.execute("create table src as select generate_series(1, 100) as id")
    with pooled(size=3), ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: run(checkpoint_column="id"), range(4)))
    assert sorted(result.rows_inserted for result in results) == [0, 0, 0, 100]
    assert db.value("select count(*) from t") == 100


def test_a_cancel_passes_through_pgbouncer(db, hook, run, pooled):
    run("select 1 as id", incremental_strategy="append")
    with ThreadPoolExecutor(1) as thread, pooled(size=1) as client:
        before = client.rows(SESSION_STATE)
        running = thread.submit(run, "select 2 as id", post_hook="select pg_sleep(3600)", incremental_strategy="append")
        db.wait_for(SLEEPING)
        hook.cancel()
        with pytest.raises(IncrementalError, match="cancelled"):
            running.result()
        # The same server session, so it was the cancel that ended the statement and not a closed connection.
        assert client.rows(SESSION_STATE) == before
    assert db.rows("table t") == [(1,)]


@pytest.fixture(scope="module")
def server_without_tls():
    with throwaway_postgres({"ssl": "off"}) as postgres:
        yield postgres.url


@pytest.mark.parametrize("extras", [{"sslmode": "require"}, {"sqlalchemy_query": {"sslmode": "require"}}])
def test_sslmode_require_refuses_a_server_without_tls(run, connect_to, server_without_tls, extras):
    connect_to(server_without_tls)
    assert run("select 1 as id", incremental_strategy="append").rows_inserted == 1
    connect_to(server_without_tls, **extras)
    with pytest.raises(IncrementalError, match="server does not support SSL, but SSL was required") as caught:
        run("select 1 as id")
    assert urlsplit(server_without_tls).password not in str(caught.value)


def test_the_options_extra_reaches_the_server(db, run, connect_to):
    db.execute("create schema dev")
    connect_to(db.url, options="-c search_path=dev -c timezone=Asia/Tokyo")
    run("select current_setting('timezone') as zone", incremental_strategy="append")
    assert db.rows("table dev.t") == [("Asia/Tokyo",)]


@pytest.mark.parametrize("cursor", ["dictcursor", "realdictcursor", "namedtuplecursor"])
def test_the_cursor_extra_changes_nothing(db, hook, run, connect_to, cursor):
    connect_to(db.url, cursor=cursor)
    exercise(db, hook, run)


def test_an_extra_that_postgres_does_not_know_is_named(db, run, connect_to):
    connect_to(db.url, sslmod="require")
    with pytest.raises(IncrementalError, match="sslmod") as caught:
        run("select 1 as id")
    assert not caught.value.retryable
    assert db.tables() == []


@pytest.fixture
def encoded(db, connect_to):
    """Another database, in a given encoding, which becomes the connection `warehouse`."""
    name = f"{db.value('select current_database()')}_encoded"

    def create(encoding):
        db.execute(f"create database {name} encoding '{encoding}' locale 'C' template template0")
        url = urlsplit(db.url)._replace(path=f"/{name}").geturl()
        connect_to(url)
        return closing(Database(make_dsn(url, client_encoding="utf8")))

    yield create
    db.execute(f"drop database if exists {name} with (force)")


@pytest.mark.parametrize(("encoding", "word"), [("LATIN1", "größe"), ("WIN1251", "размер"), ("SQL_ASCII", "размер")])
def test_a_database_that_is_not_utf8(hook, run, encoded, encoding, word):
    with encoded(encoding) as db:
        db.execute(f"create table src as select '{word} 1' as {word}")
        model = {"sql": f"select * from src -- {word}", "target": word, "checkpoint_column": word}
        run(**model)
        db.execute(f"insert into src values ('{word} 2')")
        result = run(**model)
        assert (result.checkpoint_before, result.rows_inserted) == (f"{word} 1", 1)
        assert db.column(f"select {word} from {word} order by 1") == [f"{word} 1", f"{word} 2"]
        assert hook.get_checkpoint(target=word, column=word) == f"{word} 2"


def test_a_letter_that_the_database_cannot_hold_is_an_error(run, encoded):
    with encoded("LATIN1") as db:
        with pytest.raises(IncrementalError, match='no equivalent in encoding "LATIN1"') as caught:
            run("select 'размер' as word")
        assert not caught.value.retryable
        assert "t" not in db.tables()
