"""Each logged row is consumed exactly once. `Follower` checks every delta against the table."""

import io
import threading
from types import SimpleNamespace

import pytest

from airflow_incremental.engine.auto.capture import installing
from airflow_incremental.postgres.names import Name
from tests.support.capture import Follower, logs


@pytest.fixture
def model(db):
    db.execute("create table src (id int primary key, v text, other int); insert into src values (1, 'a'), (2, 'b')")
    follower = Follower(db, src=["id", "v"])
    assert follower.changes() is None
    return follower


@pytest.mark.parametrize("size", [1, 32, 33, 64, 65, 2500])
def test_statements_of_any_size(db, model, size):
    db.execute(f"insert into src select n, nullif(n % 3, 0) from generate_series(10, 9 + {size}) n")
    assert model.changes() == size
    db.execute("update src set v = repeat(id::text, id % 7 * 100) where id >= 10")
    assert model.changes() == size
    db.execute("delete from src where id >= 10")
    assert model.changes() == size
    reading = model.run()
    assert [log.changes for log in reading.sources.values()] == [0]
    assert (reading.edited, reading.needs_install) == (None, False)


def test_no_columns(db, model):
    counter = Follower(db, "counter", src=[])
    counter.run()
    db.execute("insert into src select generate_series(10, 109); delete from src where id < 30")
    assert counter.changes() == 122


def test_a_late_commit_is_consumed_once(db, model):
    late = db.begin("insert into src values (3, 'late')")
    db.execute("insert into src values (4, 'prompt')")
    assert model.changes() == 1
    assert model.changes() == 0
    assert model.changes(meanwhile=late.commit) == 0
    assert model.changes() == 1
    assert model.changes() == 0


def test_rolled_back_writes_are_not_consumed(db, model):
    db.execute("begin; savepoint s; delete from src; rollback to s; insert into src values (3); commit")
    db.begin("delete from src").rollback()
    assert model.changes() == 1


def test_the_runs_own_writes_are_split_at_the_look(db, model):
    other = Follower(db, "other", src=["id"])
    other.run()
    insert = "insert into src select generate_series({}, {})".format
    assert model.changes(pre=insert(10, 10), write=insert(20, 21), post=insert(30, 33)) == 1
    assert model.changes(write=insert(40, 47)) == 6
    assert model.changes() == 8
    assert model.changes() == 0
    assert other.changes() == 15


def test_a_writer_that_began_before_the_install(db):
    db.execute("create table src (id int)")
    writer = db.begin("set transaction isolation level repeatable read; select * from src")
    model = Follower(db, src=["id"])
    model.run()
    writer.cursor().execute("insert into src values (1)")
    writer.commit()
    assert model.changes() == 1


def test_installing_gives_way_to_an_open_writer(db):
    db.execute("create table src (id int)")
    writer = db.begin("insert into src values (1)")
    model = Follower(db, src=["id"])
    assert model.run().needs_install
    assert "kept public.src in use" in model.warnings[0]
    writer.commit()
    assert "not captured at the last run" in model.changes()
    db.execute("insert into src values (2)")
    assert model.changes() == 1


@pytest.mark.parametrize(("writers_end", "asked"), [(True, [50, 100, 200]), (False, [50, 50, 50])])
def test_installing_asks_for_longer_only_while_writers_keep_ending(db, writers_end, asked):
    db.execute("create table src (id int)")
    writer, member = (
        db.begin("insert into src values (1)"),
        SimpleNamespace(oid=db.value("select 'src'::regclass::oid")),
    )
    asks, found = installing._asks(db, member), []
    for _ in asked:
        found.append(next(asks))
        if writers_end:
            writer.commit()
        writer.cursor().execute("insert into src values (1)")
    assert found == asked


def test_more_columns_wait_for_writers_that_logged_without_them(db, model):
    writer = db.begin("insert into src values (3, 'c', 30)")
    second = Follower(db, "second", src=["other"])
    assert second.run().needs_install
    writer.commit()
    assert "not captured at the last run" in second.changes()
    writer.cursor().execute("update src set other = 5")
    writer.commit()
    assert (second.changes(), model.changes()) == (3, 4)


def test_a_second_model_adds_columns_while_the_first_reads_the_log(db, model):
    db.execute("alter table src add extra float8; update src set extra = 0.1")
    reader = db.begin(f"select from {logs(db)[0]}")
    second = Follower(db, "second", src=["other", "extra"])
    assert not second.run().needs_install
    reader.rollback()
    db.execute("set extra_float_digits = -5; update src set extra = extra / 3, other = id")
    assert (model.changes(), second.changes(), len(logs(db))) == (4, 2, 1)


def test_a_model_whose_needs_grew_has_a_gap(db, model):
    Follower(db, "second", src=["other"]).run()
    model.sources = {"src": ["id", "other"]}
    assert model.changes() == "the column other of public.src is new to the model"
    assert model.changes() == 0


def test_models_install_at_once(db):
    db.execute("create table src (c0 int, c1 text, c2 date, c3 int)")
    models = [Follower(db, f"t{n}", src=[f"c{n}"]) for n in range(4)]
    threads = [threading.Thread(target=model.run) for model in models]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    db.execute("insert into src values (1, 'a', '2020-01-01', 2)")
    assert [model.changes() for model in models] == [1] * 4
    assert len(logs(db)) == 1


def test_values_types_and_collations_come_back_exactly(db):
    db.execute("""
        create type mood as enum ('sad', 'glad'); create type pair as (x float8, d date);
        create domain positive as numeric(6, 2) check (value > 0); create domain list as int[];
        create table src (
            j json, p point, a int[], m mood, ms mood[], c pair, d positive, l list, s varchar(5) collate "POSIX",
            ch char(3), b bit(3), n numeric, f float8[], i interval[], r int4range, by bytea, nm name,
            xid int, kind text, size int, written int, tg_op text, "new" int, "r.""; $$ %s {x} \\'" text,
            g int generated always as (size * 2) stored)""")
    names = list(db.types("src"))
    model = Follower(db, src=names)
    model.run()
    insert = """insert into src select '{"a":  1}', '(1,2)', '[0:1][1:1]={{1},{null}}', 'sad', '{glad}',
        case when n % 2 = 0 then (null, null)::pair else (0.1::float8 / 3, '2020-02-01')::pair end, 1.5, '{}', 'x ',
        'a', '101', 1.10, '{NaN,0.123456789012345}', '{-1 day -2 hours}', '[1,5)', '\\x00', 'n',
        1, '', 2, 3, 'op', 4, 'q' from generate_series(1, 70) n; insert into src default values"""
    writer = db.connect(autocommit=True).cursor()
    writer.execute("set datestyle = 'SQL, DMY'; set intervalstyle = sql_standard; set extra_float_digits = -9")
    writer.execute(f"{insert}; update src set size = 7; set session_replication_role = replica; {insert}")
    (log,) = model.run(prune=False).sources.values()
    assert log.changes == 213
    db.execute(f"create view delta as {log.select([Name(name) for name in names])}")
    described = (
        "select atttypid, atttypmod, attcollation from pg_attribute where attrelid = %s::regclass and attnum > 0"
    )
    described += " order by attnum"
    assert db.rows(described, ["delta"]) == [*db.rows(described, ["src"]), (23, -1, 0)]


def test_generated_columns(db):
    kind = "virtual" if int(db.value("show server_version_num")) >= 180000 else "stored"
    db.execute(f"create table src (a int, g numeric(5, 1) generated always as (a / 3.0) {kind})")
    model = Follower(db, src=["g"])
    model.run()
    db.execute("insert into src select generate_series(1, 70); update src set a = a + 1")
    db.execute("set session_replication_role = replica; update src set a = 0 where a = 2; reset all")
    assert model.changes() == 141


def test_merge_upsert_copy_and_cascades(db, model):
    db.execute("create table child (id int references src on delete cascade on update cascade, up int)")
    db.execute("insert into child select id from src")
    model.sources["child"] = ["id"]
    model.run()
    db.execute("""merge into src using (values (1), (2), (3)) s(id) on src.id = s.id
        when matched and s.id = 1 then delete when matched then update set id = 20
        when not matched then insert values (s.id)""")
    db.execute("insert into src values (3, 'x'), (4, 'y') on conflict (id) do update set v = excluded.v")
    db.execute("with gone as (delete from src where id = 4 returning id) insert into src select id + 1 from gone")
    db.connect(autocommit=True).cursor().copy_expert("copy src (id) from stdin", io.StringIO("7\n8\n"))
    assert [log.changes for log in model.run().sources.values()] == [9, 2]


def test_a_users_trigger_changes_a_row_twice(db, model):
    db.execute("""
        create function again() returns trigger language plpgsql as
            $$ begin update src set v = v || '!' where id = new.id and v not like '%!'; return null; end $$;
        create trigger again after update on src for each row execute function again();
        update src set v = 'z'""")
    assert model.changes() == 4


PARTITIONS = """
    create table src (id int, v text) partition by range (id);
    create table low partition of src for values from (0) to (100) partition by hash (id);
    create table low0 partition of low for values with (modulus 2, remainder 0);
    create table low1 partition of low for values with (modulus 2, remainder 1);
    create table high (gone int, v text, id int); alter table high drop gone;
    alter table src attach partition high default
"""


@pytest.mark.parametrize("table", ["src", "low", "low1", "high"])
@pytest.mark.parametrize("role", ["origin", "replica"])
def test_partitions_written_at_any_level(db, table, role):
    db.execute(PARTITIONS)
    model = Follower(db, **{table: ["id", "v"]})
    model.run()
    db.execute(f"""set session_replication_role = {role};
        insert into src select n, 'a' from generate_series(60, 140) n; insert into low values (1), (2), (3);
        insert into high values ('h', 500); update low1 set v = 'b'; update src set id = 200 - id where id < 190;
        delete from low where id % 3 = 0""")
    assert model.changes() > 0


def test_a_merge_that_moves_rows_is_a_gap(db):
    db.execute(f"{PARTITIONS}; insert into src select generate_series(1, 9)")
    model = Follower(db, src=["id", "v"])
    model.run()
    merge = (
        "merge into src using (values (1), (2)) s(id) on src.id % 100 = s.id {} when matched then update set {}".format
    )
    move = merge("", "id = src.id + 100")
    db.execute(f"prepare p as {merge('', 'id = s.id')}")
    for sql in (
        move,
        "execute p",
        f"do $$ begin {move}; end $$",
        merge("when matched and s.id = 2 then delete", "id = 1"),
    ):
        db.execute(sql)
        assert "a MERGE may have moved rows" in model.changes()
    for sql in ("begin", "delete from src where id = 9", merge("", "v = 'in place'"), "commit"):
        db.execute(sql)
    db.execute("do $$ begin update src set id = 108 where id = 8; end $$")
    assert model.changes() == 3


@pytest.mark.parametrize("table", ["src", "child", "other"])
def test_inheritance(db, table):
    db.execute("create table src (id int); create table child (extra int) inherits (src)")
    db.execute("create table other (id int); create table grandchild () inherits (child)")
    db.execute("create table mixed () inherits (other, child)" if table == "other" else "select")
    model = Follower(db, **{table: ["id"]})
    model.run()
    db.execute("insert into src values (1); insert into child values (2); insert into grandchild values (3)")
    db.execute("insert into mixed values (4)" if table == "other" else "update only child set id = 9")
    db.execute("update src set id = id + 10; delete from src where id = 13")
    assert model.changes() == {"src": 8, "child": 6, "other": 2}[table]


def test_a_chain_passes_the_runs_writes_down(db, model):
    downstream = Follower(db, "downstream", t=["id"])
    downstream.run()
    model.run(write="insert into t values (1), (2)")
    assert downstream.changes() == 2
    assert model.run().edited is None
