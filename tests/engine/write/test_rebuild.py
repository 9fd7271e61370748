"""A full refresh replaces the rows and keeps everything else."""

import pytest

from airflow_incremental import IncrementalError

pytestmark = pytest.mark.repeat_remotely

FIXTURES = """
    select indexdef from pg_indexes where tablename = 't'
    union all select conname || pg_get_constraintdef(oid) from pg_constraint where conrelid = 't'::regclass
    union all select description from pg_description where objoid >= 16384
    union all select concat(relowner, reloptions, relpersistence) from pg_class where oid = 't'::regclass
    union all select unnest(relacl)::text from pg_class where oid = 't'::regclass
    union all select concat(attname, attnotnull, attacl) from pg_attribute where attrelid = 't'::regclass and attnum > 0
    order by 1"""


@pytest.fixture
def table(db, run):
    db.execute("create table src as select n as id, 'old ' || n as name from generate_series(1, 3) n")
    run(unique_key="id")
    db.execute(
        "delete from src where id = 3; update src set name = 'new' where id = 2; insert into src values (4, 'four')"
    )


@pytest.fixture(params=["swap", "refill"])
def path(request, db, table):
    if request.param == "refill":
        db.execute("create view on_top as select id from t")
    oid = db.value("select 't'::regclass::oid")
    return lambda: (db.value("select 't'::regclass::oid") == oid) == (request.param == "refill")


def assert_rebuilt(db):
    assert db.rows("select * from t order by 1") == [(1, "old 1"), (2, "new"), (4, "four")]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"unique_key": "id", "merge_update_columns": [], "incremental_predicates": "false"},
        {"unique_key": "id", "incremental_strategy": "delete+insert", "incremental_predicates": "false"},
    ],
)
def test_the_rows_are_those_of_a_first_load(db, run, path, options):
    assert run(full_refresh=True, **options).mode == "full_refresh"
    assert_rebuilt(db)
    assert path()


@pytest.mark.parametrize("options", [{}, {"unique_key": "id"}])
def test_the_columns_are_those_of_a_first_load(db, run, path, options):
    db.execute("alter table t add gone int")
    run(
        "select id::bigint, id * 2 as name, true as extra from src",
        full_refresh=True,
        on_schema_change="fail",
        **options,
    )
    assert db.types() == {"id": "bigint", "name": "integer", "extra": "boolean"}
    assert db.rows("select * from t order by 1") == [(1, 2, True), (2, 4, True), (4, 8, True)]


def test_indexes_constraints_grants_and_comments_survive(db, run, path, make_role):
    owner, reader, revoked = make_role(), make_role(), make_role()
    db.execute(f"""
        alter table t add constraint t_pk primary key (id), add constraint "Named %" check (id > 0),
            add constraint later unique (name) deferrable, alter name set not null, set (fillfactor = 70);
        create index "By name" on t (lower(name) desc) include (id) with (fillfactor = 80) where id > 0;
        comment on table t is 'a ''table'''; comment on column t.name is 'a column';
        comment on index "By name" is 'an index'; comment on index t_pk is 'a key';
        comment on constraint "Named %" on t is 'a check';
        grant create on schema public to {owner}; alter table t owner to {owner};
        grant select on t to {reader} with grant option; grant update (name) on t to public;
        alter default privileges grant select on tables to {revoked}""")
    before = db.column(FIXTURES)
    for _ in range(2):
        run(unique_key="id", full_refresh=True)
        assert path()
    assert db.column(FIXTURES) == before
    assert_rebuilt(db)


@pytest.mark.parametrize(
    ("create", "count"),
    [
        ("create materialized view m as select * from t", "pg_matviews"),
        (
            "create trigger x before update on t for each row execute function suppress_redundant_updates_trigger()",
            "pg_trigger",
        ),
        ("create policy p on t using (true)", "pg_policy"),
        ("alter table t add primary key (id); create publication p for table t", "pg_publication_rel"),
        ("create statistics s on id, name from t", "pg_statistic_ext"),
        ("alter table t alter name set default 'x'", "pg_attrdef where adrelid = 't'::regclass"),
        ("alter table t replica identity full", "pg_class where relreplident = 'f'"),
        ("create function f(t) returns int return 1", "pg_proc where proname = 'f'"),
        (
            "create table p as select generate_series(1, 9) as id; alter table p add primary key (id);"
            "alter table t add foreign key (id) references p",
            "pg_constraint where contype = 'f'",
        ),
    ],
)
def test_whatever_else_hangs_on_the_table_survives(db, run, table, create, count):
    db.execute(create)
    run(unique_key="id", full_refresh=True)
    assert db.value(f"select count(*) from {count}") == 1
    assert_rebuilt(db)


@pytest.mark.parametrize("options", [{"unique_key": "id"}, {"materialized": "table"}])
@pytest.mark.parametrize("on_delete", ["no action", "cascade", "set null"])
def test_a_foreign_key_keeps_its_rows_or_fails_the_run_by_name(db, run, table, on_delete, options):
    db.execute(f"""alter table t add primary key (id);
        create table child (id int constraint to_parent references t on delete {on_delete});
        insert into child values (2), (3)""")
    with pytest.raises(IncrementalError, match="to_parent"):
        run(full_refresh=True, **options)
    assert db.column("select id from child order by 1") == [2, 3]
    db.execute("delete from child where id = 3")
    run(full_refresh=True, **options)
    assert db.column("select id from child") == [2]
    assert_rebuilt(db)


def test_a_refill_clears_doubled_keys_and_lets_rows_trade_unique_values(db, run):
    db.execute("""create table t (id int, name text unique); create view v as select * from t;
        insert into t values (1, 'a'), (2, 'b'), (2, 'c'), (null, 'd')""")
    for rows in ("(1, 'a'), (2, 'b')", "(1, 'b'), (2, 'a')"):
        run(f"select * from (values {rows}) v(id, name)", unique_key="id", full_refresh=True)
        assert db.rows("select * from t order by 1") == db.rows(f"values {rows}")


def test_a_failure_leaves_the_old_table_and_nothing_else(db, run, path):
    db.execute("alter table t add check (id < 4)")
    before = db.tables()
    with pytest.raises(IncrementalError, match="t_id_check"):
        run(unique_key="id", full_refresh=True)
    assert (db.tables(), db.column("select id from t order by 1")) == (before, [1, 2, 3])


def test_an_index_goes_with_its_column(db, run, table):
    db.execute("create index by_name on t (name)")
    run("select id from src", unique_key="id", full_refresh=True)
    assert db.value("select count(*) from pg_indexes where tablename = 't'") == 1


def test_a_protected_table_runs_incrementally_and_says_so(db, run, table):
    for sql, options in (("", {"allow_full_refresh": False}), ("{{ config(full_refresh=false) }}", {})):
        result = run(f"{sql} select * from src", unique_key="id", full_refresh=True, **options)
        assert (result.mode, "protects" in result.reason) == ("incremental", True)
    assert db.value("select count(*) from t") == 4


@pytest.mark.parametrize("kind", ["always", "by default"])
def test_an_identity_column_survives_and_takes_the_query_s_values(db, run, kind):
    db.execute(f"create table t (serial_no bigint generated {kind} as identity primary key, id int)")
    for full_refresh in (False, True):
        run("select 1 as id", unique_key="id", full_refresh=full_refresh)
    assert db.rows("select * from t") == [(1, 1)]
    run("select 7 as serial_no, 1 as id", unique_key="id", full_refresh=True)
    assert db.rows("insert into t (id) values (2); select * from t order by id") == [(7, 1), (2, 2)]


@pytest.mark.parametrize("scope", ["table t", "all tables"])
@pytest.mark.parametrize("options", [{"unique_key": "id"}, {"materialized": "table"}])
def test_a_published_table_with_no_replica_identity(db, run, table, scope, options):
    db.execute(f"create publication p for {scope}")
    assert "REPLICA IDENTITY FULL" in run(full_refresh=True, **options).warnings[0]
    assert_rebuilt(db)
    assert run("select 1 as id from src", target="other", unique_key="id").rows_inserted == 1
    assert db.value("select count(*) from pg_publication_tables where tablename = 't'") == 1


def test_a_foreign_key_to_a_unique_column_bears_changed_rows_and_types(db, run, table):
    db.execute("alter table t add unique (id); create table child as select 2 as id")
    db.execute("alter table child add foreign key (id) references t (id)")
    run("select id, id * 2 as name from src", materialized="table")
    assert db.rows("select * from t order by 1") == [(1, 2), (2, 4), (4, 8)]


def test_a_refill_does_not_hide_a_duplicate_of_the_primary_key(db, run):
    db.execute("create table t (id int primary key, v text); create view v as table t; insert into t values (1, 'a')")
    with pytest.raises(IncrementalError, match="t_pkey"):
        run("select * from (values (1, 'a'), (1, 'b')) v(id, v)", materialized="table")


def test_a_refill_replaces_keys_that_do_not_fit_their_new_type_and_follows_a_collation(db, run, table):
    db.execute("create view on_top as table t")
    run("""select id as name, name collate "C" as id from src""", unique_key="name", full_refresh=True)
    assert db.rows("select name, id, pg_collation_for(id) from on_top order by 1")[0] == (1, "old 1", '"C"')


def test_a_zoneless_stamp_stays_in_utc(db, run, path, monkeypatch):
    db.execute("alter table t add loaded_at timestamp default null; update t set loaded_at = timezone('utc', now())")
    monkeypatch.setenv("PGOPTIONS", "-c timezone=Asia/Tokyo")
    run(unique_key="id", batch_timestamp_column="loaded_at", full_refresh=True)
    assert db.types()["loaded_at"] == "timestamp without time zone"
    assert db.value("select bool_and(loaded_at <= timezone('utc', now())) from t")


@pytest.mark.needs_one_database
def test_what_a_post_hook_adds_is_added_once(db, run, path):
    hooks = [
        "alter table {{ this }} add primary key (id)",
        "create index on {{ this }} (name); create policy mine on {{ this }} using (true)",
    ]
    db.execute("create index by_hand on t (name)")
    run(materialized="table", post_hook=hooks)
    once = db.column(FIXTURES)
    for _ in range(2):
        run(materialized="table", post_hook=hooks)
    assert db.column(FIXTURES) == once
    assert db.value("select count(*) from pg_indexes where indexname in ('by_hand', 't_pkey', 't_name_idx')") == 3


@pytest.mark.needs_one_database
def test_a_key_that_a_post_hook_adds_bears_an_emptied_table_and_a_foreign_key(db, run):
    hook = "{% if not is_incremental() %} alter table {{ this }} add primary key (id) {% endif %}"
    run("select 1 as id", post_hook=hook, incremental_strategy="append")
    db.execute("truncate t")
    run("select 1 as id", post_hook=hook, incremental_strategy="append")
    db.execute("create table child (id int references t)")
    run("select 2 as id", post_hook=hook, full_refresh=True)
    assert db.rows("insert into child values (2); table t") == [(2,)]
