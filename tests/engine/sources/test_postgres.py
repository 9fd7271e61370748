"""Another Postgres database as the source."""

import subprocess
from contextlib import closing
from datetime import datetime, timezone
from urllib.parse import urlsplit

import pytest
from harness.pgbouncer import throwaway_pgbouncer
from harness.postgres import server_account, throwaway_postgres
from psycopg2.extensions import make_dsn

from airflow_incremental import IncrementalError
from airflow_incremental.engine.sources import lazy_connection
from tests.support.database import Database
from tests.support.margin import close_margin

BUILT_IN = {
    "numeric(32,16)": "1234567890123456.1234567890123456",
    "numeric(5,-2)": "12300",
    "character varying(7)[]": '{"a,b",NULL}',
    "character(3)": "a  ",
    "bit(3)": "101",
    "timestamp(3) with time zone": "2024-02-03 04:05:06.789+00",
    "time(2) with time zone": "04:05:06.78+05:30",
    "date": "0044-03-15 BC",
    "interval day to second(1)": "-1 days +02:03:04.5",
    "interval": "-1 years -2 mons -3 days -04:00:00",
    "double precision": "0.30000000000000004",
    "real": "NaN",
    "integer[]": "[0:1][2:3]={{1,2},{3,NULL}}",
    "json": '{"b": 1,  "b": "\\u0000"}',
    "jsonb": '{"a": 1.10}',
    "bytea": "\\x00ff",
    "money": "$1,234.56",
    "tstzmultirange": '{["2024-01-01 00:00:00+00",)}',
    "xml": "a<b/>",
    "point": "(0.1,2)",
    "tsvector": "'a':1",
    '"char"': "x",
}
OWN_TYPES = """
    create extension citext; create extension hstore;
    create type mood as enum ('sad', 'fine');
    create domain price as numeric(10, 2) not null;
    create domain moods as mood[];
    create domain counts as integer[];
    create type pair as (mood mood, price numeric(4, 1), day date)"""
# A value, and its type in a target that lacks the source's.
OWN = {
    "mood": ("sad", "text"),
    "mood[]": ("{sad,NULL}", "text[]"),
    "price": ("1.50", "numeric(10,2)"),
    "price[]": ("{1.50}", "numeric(10,2)[]"),
    "moods": ("{fine}", "text[]"),
    "counts": ("{1,2}", "integer[]"),
    "counts[]": ('{"{1,2}","{3}"}', "text[]"),
    "pair": ("(sad,1.5,2024-02-03)", "text"),
    "pair[]": ('{"(,,)"}', "text[]"),
    "citext": ("MiXed", "text"),
    "hstore": ('"a"=>NULL', "text"),
}


@pytest.fixture
def app(postgres_app):
    return postgres_app


def fill(app, values):
    columns = ", ".join(f"%s::{kind} as c{n}" for n, kind in enumerate(values))
    app.execute(f"create table src as select {columns}", list(values.values()))


def printed(db):
    outputs = ", ".join(f"concat({name})" for name in db.types())
    return list(db.rows(f"select {outputs} from t")[0])


def configure(db, **settings):
    for name, value in settings.items():
        db.execute(f"alter database {db.value('select current_database()')} set {name} = '{value}'")


@pytest.mark.parametrize("beside", [{}, {"mood": "sad"}], ids=["binary", "text"])
def test_built_in_types_arrive_exactly_under_any_settings(db, app, pull, beside):
    for each in (app, db):
        each.execute("create type mood as enum ('sad')")
    values = BUILT_IN | beside
    fill(app, values)
    configure(app, datestyle="SQL, DMY", intervalstyle="sql_standard", timezone="Asia/Kolkata", extra_float_digits=-5)
    configure(db, datestyle="Postgres, MDY", timezone="America/Lima", bytea_output="escape")
    pull()
    assert (list(db.types().values()), printed(db)) == (list(values), list(values.values()))


@pytest.mark.parametrize("target_has_them", [True, False])
def test_a_database_s_own_types(db, app, pull, target_has_them):
    app.execute(OWN_TYPES)
    if target_has_them:
        db.execute(OWN_TYPES)
    fill(app, {kind: value for kind, (value, _) in OWN.items()})
    pull()
    assert list(db.types().values()) == [kind if target_has_them else other for kind, (_, other) in OWN.items()]
    assert printed(db) == [value for value, _ in OWN.values()]
    assert pull(on_schema_change="fail").rows_inserted == 1


def test_a_namesake_that_differs_is_not_used(db, app, pull):
    app.execute(OWN_TYPES)
    db.execute(OWN_TYPES.replace("'sad', 'fine'", "'fine'").replace("(10, 2)", "(10, 0)"))
    pull("select 1.55::price as a, 'sad'::mood as b, row('sad', 1, null)::pair as c, row(1) as d, 'pair'::regclass e")
    assert list(db.types().values()) == ["numeric(10,2)", "text", "text", "text", "text"]
    assert printed(db) == ["1.55", "sad", "(sad,1.0,)", "(1)", "pair"]


def test_money_of_another_locale_becomes_a_number(db, app, pull):
    configure(app, lc_monetary="C.utf8")
    pull("select 12.34::money as a, array[5::money] as b")
    assert (list(db.types().values()), printed(db)) == (["numeric", "numeric[]"], ["12.34", "{5.00}"])


def test_a_text_checkpoint_moves_only_if_both_sort_it_alike(db, app, pull):
    app.execute("""
        create collation natural_order (provider = icu, locale = 'und-u-kn');
        create table src (shared text collate "und-x-icu", own text collate natural_order);
        insert into src values ('a', 'v9'), ('B', 'v10')""")
    assert pull(checkpoint_column="shared").checkpoint_after == "B"
    assert db.rows("select pg_collation_for(shared), pg_collation_for(own) from t")[0] == ('"und-x-icu"', '"default"')
    result = pull(target="other", checkpoint_column="own")
    assert result.checkpoint_after is None
    assert "sort own differently" in result.warnings[0]


def test_another_encoding(db, app, pull, monkeypatch):
    name = f"{app.value('select current_database()')}_encoded"
    app.execute(f"create database {name} encoding 'WIN1251' locale 'C' template template0")
    url = urlsplit(app.url)._replace(path=f"/{name}").geturl()
    monkeypatch.setenv("AIRFLOW_CONN_APP", url)
    try:
        with closing(Database(make_dsn(url, client_encoding="utf8"))) as encoded:
            encoded.execute("create table src as select 'размер' as размер, array['я'] as letters")
        pull()
    finally:
        app.execute(f"drop database {name} with (force)")
    assert db.rows("select размер, letters from t") == [("размер", ["я"])]


@pytest.mark.parametrize(
    ("conn_id", "encoding", "letter"),
    [("WAREHOUSE", "LATIN1", "chr(1103)"), ("APP", "SQL_ASCII", "chr(233)"), ("APP", "WIN1251", "chr(152)")],
)
def test_a_letter_that_cannot_arrive_is_named(db, app, pull, monkeypatch, conn_id, encoding, letter):
    name = f"{db.value('select current_database()')}_encoded"
    db.execute(f"create database {name} encoding '{encoding}' locale 'C' template template0")
    monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id}", f"{db.url}_encoded")
    sql = f"select case when id = 17000 then {letter} end as note, id from generate_series(1, 20000) id"
    try:
        with pytest.raises(
            IncrementalError, match=r"column note holds a character.*\nIt is in the row with id=17000\."
        ):
            pull(sql, unique_key="id")
    finally:
        db.execute(f"drop database {name} with (force)")


def test_a_value_that_the_target_s_domain_refuses_is_named(db, app, pull):
    app.execute("create domain amount as integer")
    db.execute("create domain amount as integer check (value > 0)")
    with pytest.raises(
        IncrementalError, match=r"column n holds a value that is not a valid amount.*\n.* row with id=17\."
    ):
        pull("select id, (17 - id)::amount as n, E'a\\nb' as lines from generate_series(1, 20) id", unique_key="id")
    assert "17" not in db.value("select error from _incremental_runs")


def test_an_empty_tsquery(db, app, pull):
    pull("select ''::tsquery as words, array[''::tsquery] as many")
    assert (list(db.types().values()), printed(db)) == (["tsquery", "tsquery[]"], ["", '{""}'])


def test_a_connection_that_idled_is_replaced(db, app, pull, monkeypatch):
    monkeypatch.setattr(lazy_connection, "IDLE_SECONDS", 0.1)
    drop = f"""select pg_sleep(0.3); select pg_terminate_backend(pid, 60000) from pg_stat_activity
        where datname = '{app.value("select current_database()")}' and application_name = 'airflow-incremental'"""
    assert pull("select 1 as id", pre_hook=drop).rows_inserted == 1


def test_a_row_with_no_partition(db, app, pull):
    db.execute("create table t (id integer) partition by range (id)")
    with pytest.raises(IncrementalError, match=r"(?s)no partition of relation.*Set partition_by.*add that partition"):
        pull("select 1 as id")


@pytest.mark.parametrize("stamp", ["bigint default nextval('stamps')", "timestamptz default now()"])
def test_a_late_commit_arrives_for_a_role_that_can_only_read(db, app, pull, monkeypatch, stamp):
    role = app.create_role(f"reader_{app.value('select current_database()')}")
    app.execute(f"""
        create sequence stamps; create table src (id int, at {stamp}); grant select on src to {role};
        revoke temporary on database {app.value("select current_database()")} from public;
        alter role {role} set default_transaction_read_only = on;
        alter role {role} set default_transaction_isolation = 'repeatable read';
        insert into src values (1)""")
    monkeypatch.setenv("AIRFLOW_CONN_APP", app.url_as(role))
    pull(checkpoint_column="at")
    late = app.begin("insert into src values (2)")
    app.execute("insert into src values (3); select pg_sleep(0.3)")
    pull(checkpoint_column="at")
    late.commit()
    pull(checkpoint_column="at")
    assert db.column("select id from t order by id") == [1, 2, 3]
    assert pull(checkpoint_column="at").rows_read == 1


def test_a_missing_privilege_is_the_source_s(app, pull, monkeypatch):
    app.execute("create table src (id int); create sequence numbers")
    with pytest.raises(IncrementalError, match="The source is opened read-only") as caught:
        pull("select nextval('numbers')")
    assert not caught.value.retryable
    monkeypatch.setenv("AIRFLOW_CONN_APP", app.url_as(app.create_role(f"r_{app.value('select current_database()')}")))
    with pytest.raises(IncrementalError, match=r"(?s)on the source 'app': permission denied.*There, the role r_"):
        pull()


def test_an_error_points_at_the_user_s_line(app, pull):
    with pytest.raises(IncrementalError, match=r"on the source 'app': .* at line 2 of the query:\n    nope\n    \^"):
        pull("select\nnope")


def test_the_checkpoint_uses_the_source_s_index(db, app, pull):
    app.execute("""
        create domain moment as timestamptz;
        create table src as select n as id, (timestamptz '2024-01-01' + n * interval '1 s')::moment as at
        from generate_series(1, 20000) n;
        alter table src add primary key (id); create index on src (at); analyze src""")
    idle = "select count(*) = 1 from pg_stat_activity where datname = current_database() and usesysid > 0"
    scanned = "select seq_tup_read from pg_stat_user_tables"
    for column in ("at", "id"):
        pull(target=column, unique_key="id", checkpoint_column=column)
    close_margin(db)
    app.execute("select pg_stat_force_next_flush()")
    before = app.wait_for(idle) and app.value(scanned)
    assert [pull(target=column, unique_key="id", checkpoint_column=column).rows_read for column in ("at", "id")] == [
        1,
        1,
    ]
    assert app.wait_for(idle) and app.value(scanned) == before


def test_the_source_is_not_held_while_the_target_works(db, app, pull):
    app.execute("create table src as select 1 as id")
    held = f"""select xact_start from pg_stat_activity
        where datname = '{app.value("select current_database()")}' and application_name = 'airflow-incremental'"""
    pull(checkpoint_column="id", post_hook=f"create table held as {held}")
    assert db.rows("table held") == [(None,)]


def test_another_source_is_read_from_its_start(db, app, run, pull):
    db.execute("create table src as select 9 as id")
    app.execute("create table src as select 1 as id")
    run(checkpoint_column="id")
    assert pull(checkpoint_column="id").rows_inserted == 1


def test_a_source_behind_pgbouncer(db, app, pull, monkeypatch):
    app.execute("create table src as select 1 as id")
    with throwaway_pgbouncer(app.url, {"default_pool_size": "1"}) as url:
        monkeypatch.setenv("AIRFLOW_CONN_APP", url)
        pull(checkpoint_column="id")
        app.execute("insert into src values (2)")
        assert pull(checkpoint_column="id").checkpoint_after == 2


def test_a_replica(db, pull, monkeypatch):
    with throwaway_postgres() as replica:
        with closing(Database(replica.url)) as primary:
            primary.execute("""
                create table src (id int, at timestamptz);
                insert into src values (1, '2024-01-01'), (2, '2024-01-05'), (3, '2999-01-01')""")
        # A standby with no primary to follow, which is as read-only as any.
        replica.stop()
        subprocess.run(["touch", replica.folder / "data/standby.signal"], check=True, **server_account())
        replica.start()
        monkeypatch.setenv("AIRFLOW_CONN_APP", replica.url)
        with closing(Database(replica.url)) as standby:
            assert standby.value("select pg_is_in_recovery()")
            standby.begin("select from src")
            results = [pull(unique_key="id", checkpoint_column="at", lookback="1 day") for _ in range(2)]
            pull(target="mirror", incremental_strategy="auto")
            db.execute("delete from mirror where id = 2")
            repaired = pull(target="mirror", incremental_strategy="auto")
    assert (repaired.method, repaired.rows_inserted) == ("partial", 1)
    assert [result.rows_read for result in results] == [3, 2]
    assert results[1].checkpoint_after == datetime(2024, 1, 5, tzinfo=timezone.utc)
