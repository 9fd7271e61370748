"""`sql_header`, whose effects reach the query and end with the run."""

from contextlib import closing

import pytest
from harness.pgbouncer import throwaway_pgbouncer

from airflow_incremental import IncrementalError
from airflow_incremental.hooks.incremental import _define
from tests.support.database import Database

HEADER = """
    SET timezone = 'Asia/Tokyo'; set session app.mark = 'é'; select set_config('work_mem', '77MB', false);
    create function pg_temp.twice(n int) returns int immutable language sql as 'select n * 2';
    create type pg_temp.pair as (a int, b int); commit;"""
QUERY = "select id, pg_temp.twice(id) as n, to_char(at, 'HH24') as hour, at from src"
LEFT = """select current_setting('timezone'), coalesce(current_setting('app.mark', true), ''),
    current_setting('work_mem'), (select count(*) from pg_depend where refobjid = pg_my_temp_schema())"""
KINDS = [
    {"materialized": "table"},
    {"unique_key": "id", "checkpoint_column": "id"},
    {"incremental_strategy": "auto"},
    {"materialized": "snapshot", "unique_key": "id", "strategy": "check", "check_cols": "all"},
]


@pytest.fixture(autouse=True)
def source(db):
    db.execute("create table src as select 1 as id, '2024-01-13 00:00Z'::timestamptz as at")


def test_runs_plans_and_verifies_see_it_and_a_pooled_connection_does_not(db, hook, run, monkeypatch):
    with throwaway_pgbouncer(db.url, {"default_pool_size": "1"}) as url, closing(Database(url)) as client:
        monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", url)
        before = client.rows(LEFT)
        for number, kind in enumerate(KINDS):
            target, options = f"t{number}", {"sql_header": HEADER, **kind}
            run(QUERY, target, **options)
            db.execute("insert into src select max(id) + 1, min(at) from src")
            assert hook.dry_run(_define(QUERY, target, False, options)).failure is None
            run(QUERY, target, **options)
            assert hook.verify(sql=QUERY, target=target, **options).matches
            assert db.rows(f"select max(n), min(hour), max(hour) from {target}") == [(2 * number + 4, "09", "09")]
            assert client.rows(LEFT) == before
        with pytest.raises(IncrementalError, match="division by zero"):
            run("select 1 / 0 as id", sql_header=HEADER, materialized="table")
        assert client.rows(LEFT) == before


def test_auto_computes_only_changes_until_the_header_changes(db, run):
    db.execute("insert into src select n, at from src, generate_series(2, 5000) n; analyze src")

    def method(header):
        sql = f"{{% call set_sql_header(config) %}}{header}{{% endcall %}} {QUERY}"
        return run(sql, incremental_strategy="auto").method

    assert [method(HEADER), method(HEADER)] == ["full", "skipped"]
    db.execute("delete from src where id = 1")
    assert [method(HEADER), method(HEADER.replace("n * 2", "n * 3"))] == ["partial", "full"]
    assert db.value("select min(n) from t") == 6


def test_it_may_choose_the_schema_that_the_query_reads(db, run):
    db.execute("create schema other; create table other.src as select 7 as id")
    for _ in range(2):
        run(sql_header="set search_path = other", incremental_strategy="auto")
        db.execute("insert into other.src values (8)")
    assert db.column("select id from public.t order by 1") == [7, 8]


def test_each_batch_has_it(db, run):
    db.execute("update src set at = now() - interval '2 days'; insert into src values (2, now())")
    batches = {"event_time": "at", "batch_size": "day", "begin": db.value("select min(at) from src")}
    run(QUERY, sql_header=HEADER, incremental_strategy="microbatch", concurrent_batches=2, **batches)
    assert db.column("select n from t order by 1") == [2, 4]


def test_a_new_header_makes_a_checkpoint_read_everything(db, run):
    db.execute("insert into src select 2, at from src")
    for header in (HEADER, HEADER.replace("Asia/Tokyo", "UTC")):
        run(QUERY, sql_header=header, **KINDS[1])
    assert db.column("select hour from t") == ["00", "00"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sql_header": "select 1;\nselct 2", "materialized": "table"}, "line 2 of sql_header"),
        ({"sql_header": "rollback", "materialized": "table"}, "would end the run's transaction"),
        ({"sql_header": HEADER, "materialized": "view"}, "from sql_header cannot be dropped at the end of the run"),
        ({"sql_header": HEADER, "materialized": "table", "source_conn_id": "warehouse"}, "used with sql_header"),
        ({"sql_header": "set datestyle = german", "materialized": "table"}, "sets DateStyle to German"),
    ],
)
def test_refusals(db, run, options, message):
    with pytest.raises(IncrementalError, match=message):
        run(QUERY, **options)
    assert db.value("select to_regclass('t')") is None
