"""`auto` with `source_conn_id`."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from uuid import uuid4

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.engine.compare import narrowing
from airflow_incremental.engine.compare.comparison import Comparison
from airflow_incremental.engine.compare.sums import PartSums
from airflow_incremental.engine.sources import lazy_connection
from airflow_incremental.engine.sources.postgres import source as postgres_source
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from airflow_incremental.monitoring import methods
from tests.support.apps import numbers
from tests.support.docs import code_blocks

ROWS = 20_000


@pytest.fixture
def auto(pull):
    return partial(pull, incremental_strategy="auto")


@pytest.mark.parametrize("key", [None, "id"])
def test_every_kind_of_change_arrives(db, app, auto, key):
    app.execute("create table src (id integer, note varchar(9));\n insert into src values (1, 'a'), (2, 'b'), (3, 'c')")
    assert auto(unique_key=key).rows_inserted == 3
    untouched = db.value("select xmin::text from t where id = 3")
    app.execute(
        "update src set note = 'x' where id = 1;\n delete from src where id = 2;\n insert into src values (4, 'd')"
    )
    auto(unique_key=key)
    assert db.rows("select * from t order by id") == [(1, "x"), (3, "c"), (4, "d")]
    assert db.value("select xmin::text from t where id = 3") == untouched
    app.execute("alter table src add extra integer default 7")
    assert auto(unique_key=key).mode == "full_refresh"
    assert db.column("select extra from t") == [7, 7, 7]
    app.execute("delete from src")
    assert auto(unique_key=key).rows_deleted == 3
    app.execute("insert into src values (5, 'e', 1)")
    assert auto(unique_key=key).rows_inserted == 1


def fill(app, key="n", kind="bigint"):
    rows = f"generate_series(1, {ROWS}) seq" if app.kind == "postgres" else numbers(ROWS)
    app.execute(f"""
        create table src (id {kind} primary key, amount integer, note varchar(99));
        insert into src select {key}, n % 7, repeat('x', 60) from (select seq as n from {rows}) s""")


@pytest.fixture
def source(postgres_app):
    postgres_app.kind = "postgres"
    return postgres_app


def assert_equal(db, app, sql="select * from src"):
    assert Counter(db.rows("select * from t")) == Counter(app.rows(sql))


def crossed(log):
    """The bytes that the source has sent since the last call."""
    sent = [re.match(r"Read .* and ([\d,]+) bytes", line) for line in log]
    log.clear()
    return sum(int(each[1].replace(",", "")) for each in sent if each)


@pytest.mark.parametrize(
    ("app", "key", "kind", "unique_key"),
    [
        ("postgres", "n", "bigint", "id"),
        ("postgres", "n * 1000003::bigint - 9000000000", "bigint", None),
        ("postgres", "md5(n::text)::uuid", "uuid", "id"),
        ("postgres", "md5(n::text)", 'text collate "und-x-icu"', "id"),
        ("mariadb", "n + 18446744073709000000", "bigint unsigned", "id"),
        ("mariadb", "concat(if(n % 2, 'a', 'B'), n)", "varchar(9)", "id"),
    ],
    indirect=["app"],
)
def test_only_the_parts_that_differ_cross_the_network(db, app, auto, log, key, kind, unique_key):
    fill(app, key, kind)
    assert auto(unique_key=unique_key).method == "full"
    whole = crossed(log)
    result = auto(unique_key=unique_key)
    assert (result.method, result.rows_read) == ("skipped", 0)
    low, high = app.rows("select id from src order by id limit 1") + app.rows(
        "select id from src order by id desc limit 1"
    )
    app.execute("update src set amount = -1 where id = %s", low)
    app.execute("delete from src where id = %s", high)
    crossed(log)
    result = auto(unique_key=unique_key)
    assert result.method == "partial" and re.match("the hashes of [123] of", result.reason)
    assert crossed(log) < whole / 30
    assert result.rows_inserted + result.rows_updated == 1
    assert_equal(db, app)


def test_the_source_is_scanned_once_and_its_index_fetches_the_rest(source, auto):
    fill(source)
    source.execute("analyze src")
    auto()
    source.execute("update src set amount = -1 where id in (5, 10000)")
    source.execute("select pg_stat_force_next_flush()")
    source.wait_for("select count(*) = 1 from pg_stat_activity where datname = current_database() and usesysid > 0")
    before = source.value("select seq_tup_read from pg_stat_user_tables")
    assert auto().method == "partial"
    source.wait_for("select count(*) = 1 from pg_stat_activity where datname = current_database() and usesysid > 0")
    assert source.value("select seq_tup_read from pg_stat_user_tables") - before == ROWS


def test_a_sample_tells_when_to_read_everything(db, source, auto, log, monkeypatch):
    monkeypatch.setattr(narrowing, "_WORTH_A_SAMPLE", 1000)
    fill(source)
    auto(unique_key="id")
    source.execute("update src set amount = -1 where id % 10 = 0")
    result = auto(unique_key="id")
    assert (result.method, result.rows_updated) == ("full", ROWS // 10)
    assert "sampled parts differ" in result.reason
    assert sum(" hashes and " in line for line in log) == 1
    assert_equal(db, source)


@pytest.mark.parametrize("app", ["postgres", "mariadb"], indirect=True)
def test_hashes_and_rows_are_of_one_instant(db, app, auto, monkeypatch):
    fill(app)
    auto()
    app.execute("update src set amount = 100 where id = 1")
    expected, fetch = app.rows("select * from src"), PartSums.fetch

    def after_a_transfer(*arguments):
        app.execute(f"update src set amount = 50 where id in (1, {ROWS})")
        return fetch(*arguments)

    monkeypatch.setattr(PartSums, "fetch", after_a_transfer)
    monkeypatch.setattr(lazy_connection, "IDLE_SECONDS", 0)
    assert auto().method == "partial"
    assert sorted(db.rows("select * from t")) == sorted(expected)


def test_a_query_that_answers_differently_each_time_is_read_whole(db, source, auto):
    fill(source)
    sql = "select id, case when id = 5 then random() end as luck from src"
    auto(sql)
    result = auto(sql)
    assert (result.method, result.reason) == (
        "full",
        "the rows that were read are not those that the source had hashed",
    )
    assert (result.rows_inserted, result.rows_deleted) == (1, 1)


def test_hand_edits_are_undone_by_a_role_that_can_only_read(db, source, auto, monkeypatch):
    fill(source)
    role = source.create_role(f"reader_{uuid4().hex[:8]}")
    source.execute(f"grant select on src to {role}; alter role {role} set default_transaction_read_only = on")
    monkeypatch.setenv("AIRFLOW_CONN_APP", source.url_as(role))
    auto()
    db.execute("""update t set note = null where id = 1; delete from t where id = 999;
        insert into t select * from t where id = 5000; insert into t values (null, 1, 'x'), (-70, 1, 'x')""")
    result = auto()
    assert (result.method, result.rows_inserted, result.rows_deleted) == ("partial", 2, 4)
    assert_equal(db, source)


def test_stamps_change_only_with_their_row(db, source, auto):
    fill(source)
    sql = "select *, now() as seen, '{{ run_started_at }}'::timestamptz as started from src"
    auto(sql, unique_key="id", batch_timestamp_column="loaded")
    source.execute("update src set amount = -1 where id = 7")
    db.execute("update t set loaded = null where id = 9000")
    result = auto(sql, unique_key="id", batch_timestamp_column="loaded")
    assert (result.method, result.rows_updated) == ("partial", 2)
    for stamp in ("seen", "started", "loaded"):
        assert db.column(f"select id from t where {stamp} > (select min({stamp}) from t) order by 1") == [7, 9000]


def test_a_key_is_checked_and_new_checks_are_tried_on_all_rows(db, source, auto):
    source.execute("create table src as select n as id, n % 5 as kind from generate_series(1, 500) n")
    auto(unique_key="id")
    with pytest.raises(IncrementalError, match="more than once"):
        auto(unique_key="kind")
    with pytest.raises(IncrementalError, match="check"):
        auto(unique_key="id", checks=[{"condition": "id > 1"}])
    source.execute("insert into src select * from src where id = 3")
    with pytest.raises(IncrementalError, match="more than once"):
        auto(unique_key="id")
    assert db.value("select count(*) from t") == 500


def test_a_key_that_has_two_spellings_stays_one_key(db, source, auto):
    source.execute("create table src as select n::numeric as id, 1 as v from generate_series(1, 500) n")
    auto(unique_key="id")
    source.execute("update src set id = 3.0 where id = 3")
    result = auto(unique_key="id")
    assert (result.method, result.rows_inserted, result.rows_deleted) == ("partial", 0, 0)
    assert db.value("select id::text from t where id = 3") == "3.0"
    source.execute("insert into src values (4.0, 2)")
    with pytest.raises(IncrementalError, match="more than once"):
        auto(unique_key="id")


@pytest.mark.parametrize("columns", ["id::integer, amount, note", "id, note", "note, id, amount"])
def test_other_columns_rebuild_the_table(db, source, auto, columns):
    fill(source)
    auto()
    result = auto(f"select {columns} from src")
    assert (result.mode, result.method, result.reason) == ("full_refresh", "full", "the query's columns have changed")
    source.execute(f"create view v as select {columns} from src")
    assert list(db.types().items()) == list(source.types("v").items())


def test_a_flawed_value_is_named(mariadb_app, auto):
    mariadb_app.execute(f"create table src as select seq as id, date '2024-03-01' as day from {numbers(500)}")
    auto()
    mariadb_app.execute("update src set day = '0000-00-00' where id = 9")
    with pytest.raises(IncrementalError, match="column day holds a zero or impossible date"):
        auto()


def test_a_partitioned_table_of_many_columns_with_awkward_names(db, source, auto):
    extra = ", ".join(f"n + {n} as c{n}" for n in range(900))
    source.execute(f"""create table src as
        select n as part, date '2024-01-01' + n as total, n::text as "a ""%", n as hash, n as size, {extra}
        from generate_series(1, 100) n""")
    options = {"partition_by": {"column": "total", "interval": "month"}}
    auto(**options)
    source.execute("update src set total = total + 400, c899 = 0 where part = 3")
    assert auto(**options).method == "partial"
    assert_equal(db, source)


def test_a_plan_tells_the_method_and_reads_no_rows(db, hook, source, auto, log):
    fill(source)
    auto()
    source.execute("delete from src where id = 77")
    options = {"source_conn_id": "app", "incremental_strategy": "auto"}
    log.clear()
    found = hook.dry_run(Definition(Template.load("select * from src"), "t", options))
    assert not any(" rows and " in line for line in log)
    assert (found.method, found.failure) == ("partial", None)
    assert db.value("select count(*) from t") == ROWS
    result = auto()
    assert methods.summary(result.method, result.reason, result.source_changes) == found.reason


def test_a_table_that_is_refilled_after_the_snapshot_is_not_taken_for_empty(db, source, auto, monkeypatch):
    fill(source)
    auto()
    describe = postgres_source._Query._check_fields

    def after_a_refill(reader, session):
        session.execute("select")
        source.execute("truncate src; insert into src values (1, 1, 'x')")
        monkeypatch.setattr(postgres_source._Query, "_check_fields", describe)
        describe(reader, session)

    monkeypatch.setattr(postgres_source._Query, "_check_fields", after_a_refill)
    with pytest.raises(IncrementalError, match="was replaced or truncated") as caught:
        auto()
    assert caught.value.retryable and db.value("select count(*) from t") == ROWS


def test_the_example_in_the_docs(db, source):
    source.execute("create table customers as select n as customer_id, 'a' as name from generate_series(1, 50) n")
    example, names = code_blocks("docs/auto.md", "python")[0], {}
    exec(example, names)
    source.execute("update customers set name = 'b' where customer_id = 1; delete from customers where customer_id = 2")
    exec(example, names)
    assert (names["result"].method, names["result"].rows_updated, names["result"].rows_deleted) == ("partial", 1, 1)


def test_both_sides_hash_at_once_and_a_cancel_stops_both(db, source, auto, monkeypatch):
    source.execute("create table src as select generate_series(1, 9) as id, 0 as pause")
    sql = "select id, pg_sleep(pause)::text as slept from src"
    auto(sql)
    source.execute("update src set pause = 3600")
    monkeypatch.setattr(Comparison, "spoiled", lambda self, row_hash: f"{row_hash} + length(pg_sleep(3600)::text)")
    asleep = "select pid from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(auto, sql)
        source.wait_for(asleep)
        db.execute(f"select pg_cancel_backend({db.wait_for(asleep)})")
        with pytest.raises(IncrementalError, match="canceling statement"):
            running.result()
    assert source.wait_for(f"select not exists ({asleep})")
