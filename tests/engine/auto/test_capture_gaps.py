"""The source's writers never fail or wait, and whatever is not logged becomes a gap that the next install mends."""

import subprocess
from contextlib import closing

import pytest
from harness.postgres import throwaway_postgres

from airflow_incremental.engine.auto.capture import building
from tests.support.capture import Follower, logs, triggers
from tests.support.database import Database

WRITE = "insert into src (id) values (7); update src set id = id + 1; delete from src where id = 8"
SCHEMA = "_incremental_postgres"


@pytest.fixture
def model(db):
    db.execute("""create type mood as enum ('sad', 'glad'); create domain small as int; create type pair as (x int);
        create table src (id int, a int, b int, m mood, d small, p pair, spare int);
        insert into src values (1, 10, 20, 'sad', 5, row(1))""")
    follower = Follower(db, src=["id", "a", "b", "m", "d", "p"])
    follower.run()
    return follower


def assert_recovers(db, model):
    db.execute("insert into src (id) values (50)")
    assert model.changes() == 1


@pytest.mark.parametrize(
    ("change", "gap"),
    [
        ("truncate src", "truncated"),
        ("set session_replication_role = replica; truncate src; reset all", "truncated"),
        ("alter table src alter a type int using a + 1", "column of public.src was altered"),
        ("alter table src alter a type text; update src set a = 'x'", "altered"),
        ("alter table src drop a; alter table src add a date", "new to the model"),
        ("alter table src rename a to c; {write}; alter table src rename c to a", "altered"),
        ("alter table src rename a to c; alter table src rename b to a; alter table src rename c to b", "altered"),
        ("{write}; alter type mood rename value 'sad' to 'blue'", "dropped or changed"),
        ("alter type pair add attribute y int", "dropped or changed"),
        ("update src set d = 1; alter domain small add check (value < 3)", "dropped or changed"),
        ("alter table src disable trigger all", "disabled"),
        ("alter table src disable trigger all; {write}; alter table src enable trigger all", "disabled"),
        ("alter table src rename to old; create table src (like old)", "replaced"),
        ("create table new (like src); drop table src; alter table new rename to src", "replaced"),
        (
            "create table child () inherits (src); insert into child values (1); delete from src; drop table child",
            "could not be logged",
        ),
        (
            "create table up (like src) partition by list (id); alter table up attach partition src default;"
            "insert into up values (3); alter table up detach partition src",
            "altered",
        ),
        (
            "create table twin (like src); create trigger {insert} after insert on twin referencing new table new_rows "
            "execute function {function}(); insert into twin values (1)",
            "could not be logged",
        ),
        ("drop table {log}", "could not be logged"),
        ("{write}; truncate {log}", "dropped, altered or restored"),
        ("alter table {log} drop c1", "could not be logged"),
        ("drop sequence {state}", "dropped, altered or restored"),
        ("drop function {function} cascade", "dropped, altered or restored"),
        ("drop table {schema}.captures", "had no working capture"),
        ("drop table {schema}.readers", "was not kept"),
        ("alter schema {schema} rename to away; {write}; alter schema away rename to {schema}", "could not be logged"),
        ("drop schema {schema} cascade", "had no working capture"),
    ],
)
def test_gaps(db, model, change, gap):
    (log,) = logs(db)
    parts = {"log": log, "state": log.replace("log_", "state_"), "function": log.replace("log_", "capture_")}
    (insert,) = (name for name in triggers(db, "src") if name.endswith("insert"))
    db.execute(change.format(write=WRITE, schema=SCHEMA, insert=insert, **parts))
    db.execute(WRITE)
    assert gap in model.changes()
    assert_recovers(db, model)
    assert len(logs(db)) == 1
    assert db.value("select count(*) from pg_largeobject_metadata") == 0


def test_harmless_changes_are_no_gap(db, model):
    db.execute("alter table src drop spare, add more int default 1; create index on src (id); analyze src")
    db.execute(f"grant select on src to public; alter table src rename to was; alter table was rename to src; {WRITE}")
    assert model.changes() == 4


def test_nothing_of_ours_blocks_a_drop(db, model):
    db.execute("alter table src drop m, drop d, drop p; drop type mood, pair; drop domain small")
    db.execute(WRITE)
    model.sources = {"src": ["id"]}
    assert "could not be logged" in model.changes()
    assert_recovers(db, model)
    db.execute("drop table src, t")


@pytest.mark.parametrize("holding", ["lock table {log}", "drop table {log}; drop sequence {state}"])
def test_a_write_that_meets_a_lock_is_lost_and_noticed(db, model, holding):
    (log,) = logs(db)
    holder = db.begin(holding.format(log=log, state=log.replace("log_", "state_")))
    writer = db.begin("set statement_timeout = '20s'; insert into src values (2)")
    holder.rollback()
    model.run()
    writer.commit()
    assert isinstance(model.changes(), str)
    assert_recovers(db, model)


def test_a_log_dropped_after_the_snapshot(db, model):
    assert "no working capture" in model.changes(meanwhile=lambda: db.execute(f"drop table {logs(db)[0]}"))
    model.run()
    assert_recovers(db, model)


def test_the_schema_dropped_after_the_snapshot(db, model):
    assert "no working capture" in model.changes(meanwhile=lambda: db.execute(f"drop schema {SCHEMA} cascade"))
    model.run()
    assert_recovers(db, model)


def test_a_second_truncate_in_the_runs_own_transaction(db, model):
    model.run(pre="truncate src; insert into src values (1)", post="truncate src")
    assert "truncated" in model.changes()


def test_a_log_stops_at_its_cap(db, monkeypatch):
    monkeypatch.setattr(building, "SMALLEST_CAP", 100_000)
    db.execute("create table src (id int)")
    model, idle = Follower(db, src=["id"]), Follower(db, "idle", src=["id"])
    model.run(), idle.run()
    size = f"select pg_total_relation_size('{logs(db)[0]}')"
    db.execute("insert into src select generate_series(1, 30000)")
    reached = db.value(size)
    db.execute("delete from src")
    assert db.value(size) == reached
    assert "reached its cap" in model.changes()
    assert_recovers(db, model)
    assert len(logs(db)) == 1
    assert "reached its cap" in idle.changes()


@pytest.mark.parametrize(
    "change",
    [
        "create table two partition of src for values in (2); insert into two values (2)",
        "alter table src detach partition one",
        "drop table one",
        "alter table src detach partition one; insert into one values (1); "
        "alter table src attach partition one for values in (1)",
        "create table two partition of src for values in (2); insert into src values (2); drop table two",
        "truncate one",
    ],
)
def test_partitions_that_come_and_go(db, change):
    db.execute("""create table src (id int) partition by list (id);
        create table one partition of src for values in (1); create table rest partition of src default""")
    model = Follower(db, src=["id"])
    model.run()
    db.execute("insert into src values (1)")
    db.execute(change)
    assert isinstance(model.changes(), str)
    assert_recovers(db, model)


def test_a_foreign_partition_is_an_obstacle_and_our_triggers_go(db):
    db.execute("create table src (id int) partition by list (id)")
    model, idle = Follower(db, src=["id"]), Follower(db, "idle", src=["id"])
    model.run(), idle.run()
    db.execute("""create foreign data wrapper nothing; create server nowhere foreign data wrapper nothing;
        create foreign table far partition of src default server nowhere""")
    assert not model.look().needs_install
    assert model.changes() == "public.far, a part of public.src, is a foreign table"
    assert triggers(db, "src") == []


def test_a_domain_with_unchecked_values_is_an_obstacle(db, model):
    db.execute("alter domain small add constraint tiny check (value < 3) not valid; update src set id = 2")
    assert "ALTER DOMAIN small VALIDATE CONSTRAINT tiny" in model.changes()


def test_an_older_position_is_not_trusted(db, model):
    older = model.stored
    assert_recovers(db, model)
    model.stored = older
    assert "was not kept" in model.changes()
    model.stored = {"format": 99}
    assert "not captured at the last run" in model.changes()


def test_serializable_writers_do_not_conflict_over_the_log(db, model):
    writers = [db.begin("set transaction isolation level serializable; insert into src values (2)") for _ in range(3)]
    model.run()
    for writer in writers:
        writer.cursor().execute("insert into src values (3)")
    for writer in writers:
        writer.commit()
    assert model.changes() == 6


@pytest.fixture(scope="module")
def own_server():
    with throwaway_postgres({"max_prepared_transactions": "2", "wal_level": "logical"}) as server:
        yield server


def database(server, name):
    with closing(Database(server.url)) as admin:
        admin.execute(f"create database {name}")
    return closing(Database(server.database_url(name)))


def test_prepared_transactions_and_a_crash(own_server):
    with database(own_server, "crashing") as db:
        db.execute("create unlogged table src (id int); create table kept (id int)")
        model = Follower(db, src=["id"], kept=["id"])
        model.run()
        db.execute("begin; insert into src values (1); prepare transaction 'p'")
        assert [log.changes for log in model.run().sources.values()] == [0, 0]
        db.execute("commit prepared 'p'")
        assert [log.changes for log in model.run().sources.values()] == [1, 0]
        db.execute("insert into kept values (1); checkpoint")
    own_server.restart()
    reading = model.run()
    assert all("emptied by a crash" in gap for gap in [reading.edited, *(log.gap for log in reading.sources.values())])


def test_a_subscription_is_logged_for_an_owner_and_an_obstacle_for_others(own_server):
    with database(own_server, "publisher") as publisher, database(own_server, "subscriber") as db:
        for side in (publisher, db):
            side.execute("create table src (id int primary key, v text)")
        publisher.execute("insert into src values (1), (2); create publication p for table src")
        publisher.execute("select pg_create_logical_replication_slot('s', 'pgoutput')")
        model = Follower(db, src=["id", "v"])
        model.run()
        db.execute(f"create subscription s connection '{publisher.url}' publication p with (create_slot = false)")
        publisher.wait_for("select active from pg_replication_slots where slot_name = 's'")
        db.wait_for("select count(*) = 2 from src")
        publisher.execute("update src set v = 'x' where id = 1; delete from src where id = 2")
        db.wait_for("select count(*) = 1 from src")
        assert model.changes() == 4
        db.create_role("guest")
        db.execute("grant select, trigger on src to guest; grant create on database subscriber to guest")
        (log,) = Follower(db, "g", "guest", src=["id"]).look().sources.values()
        assert log.gap.startswith("a subscription writes to public.src") and "an ordinary owner" in log.gap


def test_a_dump_restored_into_another_cluster(db, model, own_server):
    db.execute(WRITE)
    with database(own_server, "restored") as copy:
        dump = subprocess.run([own_server.binaries / "pg_dump", db.url], capture_output=True, check=True).stdout
        psql = [own_server.binaries / "psql", "-v", "ON_ERROR_STOP=1", copy.url]
        subprocess.run(psql, input=dump, capture_output=True, check=True)
        count = len(triggers(copy, "src"))
        copy.execute(WRITE)
        model.url = copy.url
        reading = model.run()
        assert reading.edited and all(log.gap for log in reading.sources.values())
        assert_recovers(copy, model)
        assert (len(logs(copy)), len(triggers(copy, "src"))) == (1, count)
