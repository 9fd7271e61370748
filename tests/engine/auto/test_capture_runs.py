"""Whole runs, where the database has triggers, rules and rights of its own."""

import json
import re
from functools import partial

import pytest

from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from tests.support.capture import triggers
from tests.support.cli import incremental

ROWS = "select id, x from src"
# Its subquery is kept as an intermediate result.
JOINED = "select id, top from other join (select x, max(id) as top from src group by 1) tops on x = id"
FUNCTION = "create or replace function f() returns trigger language plpgsql as $$ begin {}; end $$"
REFUSAL = """create function refuse() returns event_trigger language plpgsql as $$ begin raise 'not here'; end $$;
    create event trigger refuse on ddl_command_start when tag in ('{}') execute function refuse()"""


@pytest.fixture
def role(db, make_role, monkeypatch):
    name = make_role()
    db.execute(f"""create table src as select id, id as x from generate_series(1, 3) id;
        create table other as select id from src;
        grant select, trigger on src, other to {name}; grant create on schema public to {name};
        grant create on database {db.value("select current_database()")} to {name}""")
    write(db, "select")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(name))
    return name


@pytest.fixture
def auto(role, hook):
    return lambda sql=ROWS, **options: hook.materialize(sql=sql, target="t", incremental_strategy="auto", **options)


@pytest.fixture
def captures(capfd):
    command = partial(incremental, capfd, "captures", "--conn-id", "warehouse", "-o", "json")
    return lambda *arguments: [(row["source"], row["state"]) for row in json.loads(command(*arguments).out)]


def write(db, sql):
    """Have Postgres's statistics take in the session's writes at once, and not some seconds later."""
    db.execute(f"{sql}; select pg_stat_force_next_flush()")
    db.execute("select")


def change(db):
    db.execute("update src set x = x + 10 where id = 1")


def is_right(db, sql=ROWS):
    return sorted(db.rows("table t")) == sorted(db.rows(sql))


def private_schemas(db):
    return db.column("select nspname from pg_namespace where nspname ~ '^_incremental_'")


@pytest.mark.parametrize(
    "cure", ["drop trigger f on t", "alter table t disable trigger f", FUNCTION.format("return new")]
)
def test_what_a_before_trigger_did_is_undone_once_it_stops(db, auto, cure):
    auto()
    db.execute(FUNCTION.format("new.x = 0; return new"))
    db.execute("create trigger f before insert on t for each row execute function f()")
    change(db)
    assert "a trigger or rule on public.t" in auto().reason and not is_right(db)
    db.execute(cure)
    assert auto().method == "full" and is_right(db)


def test_a_new_rule_makes_one_run_full(db, auto):
    auto()
    db.execute("create rule r as on update to t do also notify changed")
    assert [auto().method, auto().method] == ["full", "skipped"]


def test_a_triggers_write_during_the_refresh_is_an_edit(db, auto):
    auto()
    db.execute(FUNCTION.format("update t set x = 0 where id = 2; return null"))
    db.execute("create trigger f after insert on t for each row when (new.id = 1) execute function f()")
    auto()
    change(db)
    assert auto().method == "partial" and not is_right(db)
    assert auto().reason == "public.t was written to by a trigger" and is_right(db)
    assert auto().method == "skipped"


def test_audit_triggers_and_foreign_keys_leave_runs_partial(db, auto, role):
    db.execute(f"create table audit (id int); grant insert on audit to {role}; alter table other add unique (id)")
    db.execute(FUNCTION.format("insert into audit values (new.id); return null"))
    audited = partial(auto, post_hook="create trigger f after insert on t for each row execute function f()")
    audited(), audited()
    db.execute("alter table t add foreign key (id) references other (id)")
    for _ in range(2):
        change(db)
        assert audited().method == "partial"
    assert db.column("table audit") == [1, 1]


@pytest.mark.parametrize(
    ("ban", "cause"),
    [
        (REFUSAL.format("CREATE TRIGGER"), "not here"),
        (REFUSAL.format("CREATE SCHEMA"), "not here"),
        ("revoke usage on language plpgsql from public", "permission denied for language plpgsql"),
    ],
    ids=["trigger", "schema", "language"],
)
def test_a_refused_installation_is_a_full_run_that_warns_of_the_cause(db, auto, log, ban, cause):
    db.execute(ban)
    for _ in range(2):
        log.clear()
        change(db)
        assert auto(JOINED).method == "full" and is_right(db, JOINED)
        assert any(cause in line for line in log)


def test_each_grant_is_advised_once(db, auto, role):
    name = db.value("select current_database()")
    db.execute(f"revoke create on database {name} from {role}; revoke trigger on src, other from {role}")
    grants = re.findall(r"\((GRANT .*?)\)", auto(JOINED).reason)
    assert [grant.split()[1] for grant in grants] == ["CREATE", "TRIGGER"]
    db.execute(";".join(grants))
    assert re.fullmatch(r"public\.\w+ was not captured at the last run", auto(JOINED).reason)
    assert auto(JOINED).method == "skipped"


def test_a_schema_that_the_role_was_given_is_emptied_and_kept(db, auto, role, captures):
    db.execute(f"""revoke create on database {db.value("select current_database()")} from {role};
        create schema _incremental_{role} authorization {role}""")
    auto(JOINED)
    assert captures("--remove-all") == []
    assert not db.rows(f"select from pg_depend where refobjid = '_incremental_{role}'::regnamespace")
    assert [auto(JOINED).method, auto(JOINED).method] == ["full", "skipped"]


def test_the_command_covers_a_schema_taken_over_from_another_role(db, auto, role, captures, make_role, monkeypatch):
    auto(JOINED)
    heir = make_role()
    db.execute(f"reassign owned by {role} to {heir}")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(heir))
    assert captures("--remove", "other") == [("public.src", "abandoned")]
    assert captures("--remove-all") == []
    assert triggers(db, "src") + triggers(db, "t") + private_schemas(db) == []


def test_a_guard_goes_with_its_models_last_capture(db, auto, captures):
    auto(JOINED)
    assert captures("--remove", "src") == [("public.other", "logging")] and triggers(db, "t")
    assert captures("--remove", "other") == [] and not triggers(db, "t")


AS_REPLICA = "set session_replication_role = replica; {}; reset session_replication_role".format


@pytest.mark.parametrize(
    "unseen",
    [
        "insert into src values (4, 4)",
        "update src set x = 0 where id = 2",
        "delete from src where id = 3",
    ],
)
def test_a_superusers_write_as_a_replica_to_a_source_of_another_owner_arrives(db, auto, hook, unseen):
    auto()
    write(db, f"update src set x = 9 where id = 1; {AS_REPLICA(unseen)}")
    planned = hook.dry_run(Definition(Template.load(ROWS), "t", {"incremental_strategy": "auto"}))
    result = auto()
    assert is_right(db) and "session_replication_role" in result.reason and planned.reason == result.reason
    change(db)
    assert auto().method == "partial"


@pytest.mark.parametrize("erase", ["analyze src", "select pg_stat_reset()"])
def test_a_write_as_a_replica_arrives_although_its_count_was_started_again(db, auto, erase):
    auto()
    write(db, AS_REPLICA("delete from src where id = 3"))
    write(db, erase)
    assert auto().method == "full" and is_right(db)
    assert auto().method == "skipped"


def test_a_write_as_a_replica_to_a_partition_arrives(db, auto, role):
    write(
        db,
        f"""drop table src; create table src (id int, x int) partition by list (id);
        create table part partition of src default; insert into src values (1, 1);
        grant select, trigger on src, part to {role}""",
    )
    auto()
    write(db, AS_REPLICA("insert into part values (2, 2)"))
    assert auto().method == "full" and is_right(db)


def test_ordinary_writes_to_a_source_of_another_owner_leave_runs_partial(db, auto):
    auto()
    write(db, "begin; delete from src; rollback")
    assert auto().method == "skipped"
    late = db.begin("update src set x = 7")
    assert auto().method == "skipped"
    # Until the session is idle, its statistics stay behind.
    late.cursor().execute("commit; begin")
    assert auto().method == "partial"
    late.cursor().execute("select pg_stat_force_next_flush(); commit; ")
    late.cursor().execute("select")
    write(db, "analyze src")
    assert db.value("select n_tup_upd from pg_stat_all_tables where relname = 'src'") == 3
    assert auto().method == "skipped" and is_right(db)
