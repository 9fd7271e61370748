"""The guard on the target, privileges, pruning and removal."""

import json
import re

import pytest

from airflow_incremental.engine.auto import capture
from airflow_incremental.postgres import catalog
from airflow_incremental.postgres.tables import swap
from tests.support.capture import Follower, logs, triggers
from tests.support.cli import incremental
from tests.support.docs import code_blocks


@pytest.fixture
def model(db):
    db.execute("create table src (id int, secret text)")
    follower = Follower(db, src=["id"])
    assert follower.run().edited is None
    return follower


@pytest.fixture
def guest(db, make_role):
    """A role with the least that a capture needs."""
    role = make_role()
    db.execute(f"""create table if not exists src (id int, secret text); grant select (id), trigger on src to {role};
        grant create on schema public to {role};
        grant create on database {db.value("select current_database()")} to {role}""")
    return role


@pytest.mark.parametrize(
    "edit",
    [
        "insert into t values (1)",
        "set session_replication_role = replica; update t set id = 2",
        "truncate t",
        "alter table t alter id type int using id + 1",
        "alter table t drop id, add id int",
        "drop table t; create table t (id int)",
        "alter table t disable trigger all",
        "alter table t disable trigger all; insert into t values (1); alter table t enable trigger all",
        "create table child () inherits (t)",
        "drop table t",
    ],
)
def test_edits_are_noticed_once(db, model, edit):
    db.execute(edit)
    assert "public.t" in model.run().edited
    assert model.run().edited is None


def test_only_the_refreshs_own_writes_are_no_edit(db, model):
    insert = "insert into t values (1)"
    assert model.run(write=insert).edited is None
    assert model.run(pre=insert).edited
    assert model.run(post=insert).edited is None
    assert model.run().edited
    editor = db.begin(insert)
    assert model.run(write=insert, meanwhile=editor.commit).edited is None
    assert model.run().edited
    db.begin(insert).rollback()
    assert model.run().edited is None


def test_tables_that_the_run_makes_are_guarded(db, model):
    model.run(write="drop table t; create table t (id int) partition by list (id)")
    assert model.run(write="create table one partition of t for values in (1); insert into t values (1)").edited is None
    reading = model.run(write="alter table t add more int")
    assert (reading.edited, reading.needs_install, model.look().edited) == (None, False, None)
    db.execute("delete from one")
    assert "written to" in model.run().edited
    db.execute("drop table one")
    assert "partition" in model.run().edited


def test_an_existing_table_is_not_taken_for_guarded_while_an_edit_is_open(db):
    db.execute("create table src (id int); create table t (id int)")
    editor = db.begin("insert into t values (1)")
    model = Follower(db, src=["id"])
    model.run(meanwhile=editor.commit)
    assert "was not guarded" in model.run().edited
    assert model.run().edited is None


def test_our_triggers_do_not_count_as_the_users(db, model):
    Follower(db, "downstream", t=["id"]).run()
    with model.session() as session:
        table = catalog.existing(session, model.target)
        assert (table.has_triggers, swap.obstacle(session, table)) == (False, None)
        db.execute("create trigger theirs before update on t execute function suppress_redundant_updates_trigger()")
        assert catalog.existing(session, model.target).has_triggers
        assert "theirs" in swap.obstacle(session, table)


def test_missing_privileges_are_gaps_with_their_grants(db, make_role):
    role, name = make_role(), db.value("select current_database()")
    db.execute(f"create table src (id int); grant select on src to {role}; grant create on schema public to {role}")
    model = Follower(db, role=role, src=["id"])
    gap = model.changes()
    grants = re.findall(r"\((GRANT .*?)\)", gap)
    assert grants == [f"GRANT CREATE ON DATABASE {name} TO {role}", f"GRANT TRIGGER ON public.src TO {role}"]
    assert not model.look().needs_install
    assert Follower(db, "volatile", role).run().sources == {}
    db.execute(";".join(grants))
    model.run()
    db.execute("insert into src values (1)")
    assert model.changes() == 1


def test_a_role_that_may_run_as_a_replica_is_an_obstacle_to_a_guest(db, guest, make_role):
    db.execute(
        f"alter role {guest} in database {db.value('select current_database()')} set session_replication_role = replica"
    )
    gap = Follower(db, role=guest, src=["id"]).changes()
    assert "an ordinary owner" in gap and "GRANT" not in gap
    owner = make_role()
    db.execute(f"alter table src owner to {owner}")
    assert f"(GRANT {owner} TO {guest})" in Follower(db, role=guest, src=["id"]).changes()


def test_the_log_is_private_and_any_writer_reaches_it(db, guest, make_role):
    writer = make_role()
    for kind in ("tables", "sequences", "functions", "schemas"):
        db.execute(f"alter default privileges for role {guest} grant all on {kind} to public, {writer}")
    model = Follower(db, role=guest, src=["id"])
    model.run()
    with model.session() as session:
        intermediate = capture.intermediate_name(session, model.target, 1)
        session.execute(f"create table {intermediate} ()")
        capture.make_private(session, intermediate)
    assert not db.rows(f"""select from (
            select relacl from pg_class where relnamespace = '{intermediate.schema}'::regnamespace
            union all select proacl from pg_proc where pronamespace = '{intermediate.schema}'::regnamespace
            union all select nspacl from pg_namespace where oid = '{intermediate.schema}'::regnamespace
        ) lists(acl), aclexplode(acl) where grantee <> '{guest}'::regrole""")
    db.execute(f"""grant insert on src to {writer}; create schema own authorization {writer};
        create function own.pg_current_xact_id() returns xid8 language sql as $$ select '3'::xid8 $$""")
    shadows = (
        "set search_path = own, pg_catalog; create temp table new_rows (id int); create domain pg_temp.int4 as date"
    )
    db.begin(f"{shadows}; insert into public.src values (1, 'x')", writer).commit()
    assert model.changes() == 1


@pytest.mark.parametrize(
    ("closing", "gap"),
    [
        ("revoke select (id) on src from {}", "GRANT SELECT ON public.src"),
        ("alter table src enable row level security", "row security"),
    ],
)
def test_the_log_takes_nothing_that_the_role_may_not_read(db, guest, closing, gap):
    model = Follower(db, role=guest, src=["id"])
    model.run()
    db.execute(closing.format(guest))
    db.execute("insert into src values (1, 'x')")
    assert db.value(f"select count(*) from {logs(db)[0]}") == 0
    assert gap in model.changes()


def test_a_column_that_the_role_may_not_read_is_not_captured(db, guest):
    assert "GRANT SELECT" in Follower(db, role=guest, src=["secret"]).changes()
    assert triggers(db, "src") == []


def test_a_schema_that_another_role_made_is_not_used(db, guest):
    db.execute(f"create schema _incremental_{guest}; grant all on schema _incremental_{guest} to {guest}")
    assert "belongs to another role" in Follower(db, role=guest, src=["id"]).changes()


def test_a_look_with_nothing_installed(db):
    db.execute("create table src as select generate_series(1, 1000) id; analyze src")
    reading = Follower(db, src=["id"]).look()
    assert [(log.rows, log.changes, log.gap) for log in reading.sources.values()] == [(1000, None, None)]
    assert (reading.needs_install, reading.edited, db.tables()) == (True, None, ["src"])


def test_rows_are_kept_until_every_model_has_them(db, model):
    slow = Follower(db, "slow", src=["id"])
    slow.run()
    db.execute("insert into src values (1)")
    # A transaction in any database of the server would hold pruning back.
    db.wait_for(f"select pg_snapshot_xmin(pg_current_snapshot()) > xid from {logs(db)[0]}")
    count = f"select count(*) from {logs(db)[0]}"
    assert (model.changes(), db.value(count)) == (1, 1)
    assert (slow.changes(), db.value(count)) == (1, 0)


def test_an_idle_run_writes_nothing_and_skips_what_a_slower_model_needs(db, model):
    Follower(db, "slow", src=["id"]).run()
    db.execute(
        "do $$ begin for n in 1..60 loop insert into src select generate_series(1, 60); commit; end loop; end $$"
    )
    assert model.changes() == 3600
    with model.session() as session, session.transaction():
        reading = capture.look(session, model.target, model.needs(session), model.stored)
        assert capture.finish(session, model.target, reading) == model.stored
        read = f"select pg_stat_get_xact_tuples_returned('{logs(db)[0]}'::regclass), pg_current_xact_id_if_assigned()"
        assert session.row(read) == (0, None)


def test_the_documented_statement_removes_it_all(db, guest):
    Follower(db, role=guest, src=["id"]).run()
    (statement,) = code_blocks("docs/capture.md", "sql")[-1:]
    db.begin(statement.replace("etl", guest), guest).commit()
    assert (triggers(db, "src") + triggers(db, "t"), db.tables()) == ([], ["src", "t"])


def test_rows_are_kept_for_a_first_run_that_has_yet_to_commit(db, model):
    def overtake():
        db.execute("insert into src values (1)")
        assert model.changes() == 1

    db.execute("create table first (id int)")
    first = Follower(db, "first", src=["id"])
    first.run(meanwhile=overtake)
    assert first.changes() == 1


def test_a_model_with_no_needs_lets_go(db, model):
    model.sources = {}
    reader = db.begin("select from src")
    model.run()
    assert logs(db) == []
    db.execute("insert into src values (1)")
    reader.rollback()
    model.run()
    assert triggers(db, "src") + triggers(db, "t") == []


def test_a_dropped_model_loses_its_captures_and_intermediates(db, model):
    db.execute("create table second (id int)")
    gone = Follower(db, "gone", second=["id"])
    gone.run()
    with gone.session() as session:
        intermediates = [capture.intermediate_name(session, owner.target, 0) for owner in (gone, model)]
    db.execute(f"create table {intermediates[0]} (); create table {intermediates[1]} (); drop table gone")
    model.run()
    assert [intermediate.name.text in db.tables() for intermediate in intermediates] == [False, True]
    assert (triggers(db, "second"), len(logs(db))) == ([], 1)


def test_the_command_lists_and_removes_as_a_guest(db, guest, capfd, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(guest))
    db.execute(f"create table second (id int); grant select, trigger on second to {guest}")
    model, other = Follower(db, role=guest, src=["id"]), Follower(db, "u", guest, second=[])
    model.run(), other.run()
    db.execute("insert into src select generate_series(1, 40)")

    def captures(*arguments):
        result = incremental(capfd, "captures", "--conn-id", "warehouse", "-o", "json", *arguments)
        return result.code or json.loads(result.out)

    listed = [(row["source"], row["columns"], row["models"], row["pending_rows"]) for row in captures()]
    assert listed == [("public.second", [], ["public.u"], 0), ("public.src", ["id"], ["public.t"], 40)]
    assert "has no capture" in captures("--remove", "nothing")
    reader = db.begin("select from src")
    assert "in use" in captures("--remove", "src")
    reader.rollback()
    assert [row["source"] for row in captures("--remove", "src")] == ["public.second"]
    assert triggers(db, "src") == []
    assert "had no working capture" in model.changes()
    assert captures("--remove-all") == []
    assert [triggers(db, table) for table in ("src", "second", "t", "u")] == [[]] * 4
    assert db.tables() == ["second", "src", "t", "u"]
