"""Which tables a schema's copy finds, and what it does with each."""

import pytest

from airflow_incremental import IncrementalError
from tests.support.database import quoted


def copied(db):
    return sorted(db.column("select tablename from pg_tables where schemaname = 'raw' and tablename !~ '^_incr'"))


def key_of(db, table):
    return db.column("select substring(indexdef from '\\(.*') from pg_indexes where tablename = %s", [table])


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql", "sqlite"])
def test_tables_and_keys_are_found_and_followed(request, kind, db, replicate):
    app = request.getfixturevalue(f"{kind}_app")
    app.execute("""
        create table order_lines (n int, order_id int, note text, primary key (order_id, n));
        insert into order_lines values (1, 1, 'a'), (2, 1, 'b');
        create table visits (page text);
        insert into visits values ('x'), ('x');
        create table old (id int primary key);
        insert into old values (1);
        create view pages as select page from visits;
        create table _incremental_runs (id int)""")
    assert replicate().keys() == {"order_lines", "visits", "old"}
    assert (key_of(db, "order_lines"), key_of(db, "visits")) == (["(order_id, n)"], [])
    app.execute("""
        update order_lines set note = 'c' where n = 1;
        delete from order_lines where n = 2;
        alter table visits add seconds int;
        drop table old;
        create table fresh (id int primary key)""")
    assert replicate()["order_lines"].mode == "incremental"
    assert copied(db) == ["fresh", "old", "order_lines", "visits"]
    assert db.rows("table raw.order_lines") == [(1, 1, "c")]
    assert db.rows("table raw.visits") == [("x", None)] * 2
    assert db.rows("table raw.old") == [(1,)]


def test_awkward_names_stay_as_they_are(db, postgres_app, replicate):
    names = ["orders", "Orders", 'a.b "c"', "{{ x }} {% endraw %} {#", "100%s [*]", "é\\n\r\n'𝄞", "x.sql", "select"]
    postgres_app.execute('create schema "App"')
    for number, name in enumerate(names):
        postgres_app.execute(f"""create table "App".{quoted(name)} ("Id" int primary key, id int);
            insert into "App".{quoted(name)} values ({number}, 0), (-1, 0)""")
    replicate(source_schema="App")
    assert [db.value(f'select max("Id") from raw.{quoted(name)}') for name in names] == list(range(len(names)))
    assert replicate(source_schema="App", include=["Orders", "100%s [*]"]).keys() == {'"Orders"', '"100%s [*]"'}


def test_each_row_of_a_tree_of_tables_is_copied_once(db, postgres_app, replicate):
    postgres_app.execute("""
        create table events (id int primary key) partition by range (id);
        create table early partition of events for values from (0) to (10) partition by range (id);
        create table earliest partition of early for values from (0) to (10);
        create table people (id int primary key); create table staff (pay int) inherits (people);
        insert into events values (1); insert into people values (1); insert into staff values (1, 5)""")
    assert {name: each.rows_inserted for name, each in replicate().items()} == {"events": 1, "people": 1, "staff": 1}


def test_a_key_that_select_leaves_out_is_no_key(db, mysql_app, replicate):
    mysql_app.execute("set sql_generate_invisible_primary_key = on;\n create table t (a int);\n insert t values (1)")
    replicate()
    assert db.rows("table raw.t") == [(1,)]


def test_a_key_that_holds_nulls_is_no_key(db, sqlite_app, replicate):
    sqlite_app.execute("create table t (code text primary key);\n insert into t values ('a')")
    replicate()
    sqlite_app.execute("insert into t values (null), (null)")
    replicate()
    assert db.column("select code from raw.t order by 1") == ["a", None, None]


def test_a_name_that_postgres_would_cut_needs_another(sqlite_app, replicate):
    sqlite_app.execute(f"create table {'x' * 64} (id int)")
    with pytest.raises(IncrementalError, match="Set a shorter target"):
        replicate()
    assert replicate(overrides={"x*": {"target": "x"}}).keys() == {"x"}


def test_the_index_of_a_virtual_table_is_left_out(sqlite_app, replicate):
    sqlite_app.execute("""create virtual table search using fts5(body);
        create table t (id integer primary key autoincrement)""")
    assert replicate().keys() == {"t"}


@pytest.fixture
def shop(postgres_app):
    postgres_app.execute("""
        create table customers (id int primary key, password text);
        create table log_1 (n int); create table log_2 (n int);
        create table orders (id int primary key);
        insert into customers values (1, 'secret'); insert into log_1 values (1);
        insert into orders select generate_series(1, 2000); analyze""")
    return postgres_app


def test_include_exclude_and_overrides(db, shop, replicate, log):
    overrides = {
        "customers": {"sql": "select id from customers;", "target": "Buyers", "batch_timestamp_column": "seen"},
        "*": {"batch_timestamp_column": "loaded_at"},
        "orders": {"checkpoint_column": "id"},
        "log_1": {"materialized": "table"},
    }
    options = {"include": ["customers", "orders", "log_*"], "exclude": ["log_2", "tmp_*"], "overrides": overrides}
    assert list(replicate(**options, concurrent_tables=1)) == ["orders", '"Buyers"', "log_1"]
    assert any(line.startswith("::group::Table 1 of 3, raw.orders: 2,000 rows read") for line in log)
    assert list(db.types('raw."Buyers"')) == ["id", "seen"]
    shop.execute("alter table orders add note text; insert into orders values (2001, 'new')")
    again = replicate(**options)
    assert (again["orders"].checkpoint_before, again["orders"].rows_inserted) == (2000, 1)
    assert list(db.types("raw.orders")) == ["id", "loaded_at", "note"]
    assert {each.mode for each in replicate(**options, full_refresh=True).values()} == {"full_refresh"}


def test_a_table_with_a_checkpoint_does_not_fall_to_appending_when_it_loses_its_key(db, shop, replicate):
    replicate(overrides={"orders": {"checkpoint_column": "id"}})
    shop.execute("alter table orders drop constraint orders_pkey")
    with pytest.raises(IncrementalError, match=r"1 of 4 tables failed.\nraw.orders: .*unique_key"):
        replicate(overrides={"orders": {"checkpoint_column": "id"}})
    assert replicate(overrides={"orders": {"checkpoint_column": "id", "incremental_strategy": "append"}})["orders"]


def test_what_a_hook_sets_stays_with_its_table(db, shop, replicate):
    seen = "create table seen as select current_setting('shop.mark', true) as mark"
    overrides = {"orders": {"pre_hook": "set shop.mark = 'x'"}, "log_2": {"post_hook": seen}}
    replicate(overrides=overrides, concurrent_tables=1)
    assert db.rows("table seen") == [(None,)]


def test_a_table_that_is_not_fresh_is_committed_and_fails_the_copy(db, shop, replicate):
    shop.execute("create table events as select timestamptz '2020-01-01' as at")
    with pytest.raises(IncrementalError, match=r"1 of 5 tables failed.\nraw.events: the rows are committed"):
        replicate(overrides={"events": {"event_time": "at", "freshness": {"error_after": "1 day"}}})
    assert db.value("select count(*) from raw.events") == 1


def test_mistakes_are_refused_before_any_table_is_copied(db, shop, replicate):
    for options, message in [
        ({"include": ["order"]}, "include names 'order'.*\nDid you mean 'orders'"),
        ({"include": "tmp_*"}, "include names 'tmp_\\*'"),
        ({"include": []}, "include is empty"),
        ({"exclude": "customer"}, "exclude names 'customer'"),
        ({"exclude": "*"}, "no table to copy"),
        ({"overrides": {"Orders": {}}}, "overrides names 'Orders'"),
        ({"overrides": {"orders": {"checkpoint": "id"}}}, "Did you mean 'checkpoint_column'"),
        ({"overrides": {"orders": {"schema": "other"}}}, "schema cannot be set for a single table"),
        ({"overrides": {"log_*": {"target": "log"}}}, "would be copied to raw.log"),
        ({"source_schema": "pubic"}, "no schema 'pubic'.\nDid you mean 'public'"),
        ({"source_conn_id": "warehouse"}, "a connection of its own"),
        ({"exlude": "orders"}, "Did you mean 'exclude'"),
        ({"concurrent_tables": 0}, "concurrent_tables cannot be 0"),
    ]:
        with pytest.raises(IncrementalError, match=message):
            replicate(**options)
    assert db.tables() == []


def test_a_table_that_the_role_cannot_read_fails_alone(db, shop, replicate, monkeypatch, log):
    role = shop.create_role("schema_reader")
    shop.execute(f"grant select on customers, log_1, log_2 to {role}; alter table log_1 enable row level security")
    monkeypatch.setenv("AIRFLOW_CONN_APP", shop.url_as(role))
    with pytest.raises(IncrementalError, match=r"1 of 4 tables failed.\nraw.orders: .*permission denied") as failed:
        replicate(concurrent_tables=1)
    assert not failed.value.retryable
    assert copied(db) == ["customers", "log_1", "log_2"]
    assert db.column("select target from raw._incremental_runs where status = 'failed'") == ["orders"]
    assert any("raw.log_1: Row security" in line for line in log)


def test_a_table_that_is_not_the_copy_s_own_is_kept_until_it_is_taken_over(db, shop, run, replicate, monkeypatch):
    run("select 7 as id", target="raw.orders", materialized="table")
    db.execute("create table raw.customers as select 7 as id; create table raw.log_1 (n int)")
    with pytest.raises(IncrementalError, match="2 of 4 tables failed") as failed:
        replicate(full_refresh=True)
    assert "raw.orders: the target was built by another model" in str(failed.value)
    assert "raw.customers: the target exists, and no recorded run built it" in str(failed.value)
    assert db.rows("table raw.orders union all table raw.customers") == [(7,), (7,)]
    replicate(take_over=["orders", "customers"], overrides={"customers": {"checkpoint_column": "id"}})
    assert db.rows("table raw.customers") == [(1, "secret")]
    assert replicate()["orders"].rows_inserted == 0
    monkeypatch.setenv("AIRFLOW_CONN_OTHER_APP", shop.url)
    with pytest.raises(IncrementalError, match="copied from another table or connection"):
        replicate(source_conn_id="other_app", include="orders")


def test_a_table_that_was_made_in_place_of_a_copy_is_kept(db, shop, replicate):
    replicate()
    db.execute("drop table raw.orders, raw.customers; create table raw.orders as select 'mine' as note")
    db.execute("create table raw.customers (id int)")
    with pytest.raises(IncrementalError, match=r"1 of 4 tables failed.\nraw.orders: .* no recorded run built it"):
        replicate()
    assert db.rows("table raw.orders") == [("mine",)]
    replicate(take_over="orders")
    assert replicate()["orders"].method == "skipped"


def test_copies_that_are_restored_with_their_history_carry_on(db, shop, replicate):
    replicate(include="orders")
    db.execute("""
        alter schema raw rename to dumped; create schema raw; create table raw.orders as table dumped.orders;
        create table raw._incremental_runs (like dumped._incremental_runs including all);
        insert into raw._incremental_runs overriding system value table dumped._incremental_runs;
        select setval('raw._incremental_runs_id_seq', 9)""")
    assert replicate(include="orders")["orders"].method == "skipped"


def test_a_schema_is_not_copied_onto_itself(db, replicate, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_APP", db.url)
    db.execute("create table t as select 1 as id")
    with pytest.raises(IncrementalError, match="onto itself"):
        replicate(schema="PUBLIC", take_over="*")
    assert db.tables() == ["t"]
    assert replicate()["t"].rows_inserted == 1
