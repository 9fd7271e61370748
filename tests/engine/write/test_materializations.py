"""Tables, views, and the options that dress them: indexes, grants, hooks and unlogged."""

import pytest

from airflow_incremental import IncrementalError

KIND = "select relkind from pg_class where relname = 't'"


def index_definitions(db):
    sql = "select regexp_replace(indexdef, 'INDEX .* USING ', '') from pg_indexes where tablename = 't' order by 1"
    return db.column(sql)


def test_a_table_is_rebuilt_on_every_run(db, run):
    sql = "select {n} as id, {{{{ is_incremental() }}}} as incremental"
    assert [run(sql.format(n=n), materialized="table").mode for n in (1, 2)] == ["create", "full_refresh"]
    assert db.rows("select * from t") == [(2, False)]


def test_a_view_keeps_its_grants_and_dependents_when_its_columns_change(db, run, make_role):
    reader = make_role()
    run("select 1 as a, 2 as b", materialized="view")
    db.execute(
        f"grant select on t to {reader}; create view on_top as select b from t; alter view t set (security_barrier)"
    )
    for sql, b in (("select 1 as a, 3 as b", 3), ("select 4.5 as b", 4.5)):
        run(sql, materialized="view")
        assert db.value("select b from on_top") == b
        assert db.value(f"select has_table_privilege('{reader}', 't', 'select')")
        assert db.value("select reloptions from pg_class where relname = 't'") == ["security_barrier=true"]
    with pytest.raises(IncrementalError, match=r"view public\.on_top would not work"):
        run("select 1 as c", materialized="view")


def test_a_model_can_change_between_view_and_table(db, run):
    run("select 1 as id", materialized="view")
    db.execute("create view on_top as select id from t")
    for n, (materialized, kind) in enumerate([("incremental", "r"), ("view", "v"), ("table", "r")]):
        run(f"select {n} as id", materialized=materialized)
        assert (db.value(KIND), db.column("select id from on_top")) == (kind, [n])


def test_a_view_replaces_a_table_of_unknown_origin_only_when_asked(db, run):
    db.execute("create table t as select 1 as precious")
    with pytest.raises(IncrementalError, match="Run once with full_refresh"):
        run("select 1 as id", materialized="view")
    run("select 1 as id", materialized="view", full_refresh=True)
    assert db.value(KIND) == "v"


def test_the_key_and_checkpoint_are_indexed_unless_an_index_fits(db, run):
    db.execute("create table t (a int, b int, at int, primary key (b, a))")
    for _ in range(2):
        run("select 1 as a, 1 as b, 1 as at", unique_key=["a", "b"], checkpoint_column="at")
    assert index_definitions(db) == ["CREATE UNIQUE btree (b, a)", "CREATE btree (at)"]


def test_a_newly_declared_index_appears_once(db, run):
    run("select 1 as id, 'a' as email", incremental_strategy="append")
    indexes = [{"columns": ["id"], "type": "hash"}, {"columns": ["lower(email)"], "unique": True}]
    for email, full_refresh in (("b", False), ("c", False), ("d", True)):
        run(
            f"select 1 as id, '{email}' as email",
            indexes=indexes,
            full_refresh=full_refresh,
            incremental_strategy="append",
        )
        assert index_definitions(db) == ["CREATE UNIQUE btree (lower(email))", "CREATE hash (id)"]


def test_a_renamed_copy_does_not_take_the_index_names(db, run):
    run("select 1 as id", unique_key="id")
    db.execute("alter table t rename to t_backup")
    run("select 1 as id", unique_key="id")
    assert index_definitions(db) == ["CREATE UNIQUE btree (id)"]


@pytest.mark.parametrize("materialized", ["incremental", "table", "view"])
def test_grants_follow_the_option(db, run, make_role, materialized):
    first, second = make_role(), make_role('Odd "role" %')

    def readers():
        return [role for role in (first, second) if db.value("select has_table_privilege(%s, 't', 'select')", [role])]

    for grantees, expected in (([first], [first]), (second, [second]), (["PUBLIC"], [first, second]), ([], [])):
        run("select 1 as id", materialized=materialized, grants={"select": grantees})
        assert readers() == expected


def test_hooks_run_in_order_inside_the_transaction(db, run):
    db.execute("create table audit (n serial, what text)")
    hooks = {
        "pre_hook": "insert into audit (what) values ('before {{ this.name }} {{ is_incremental() }}')",
        "post_hook": ["insert into audit (what) select 'after ' || count(*) from {{ this }}", "{# nothing #}"],
    }
    run("select 1 as id", incremental_strategy="append", **hooks)
    run("select 2 as id", incremental_strategy="append", **hooks)
    with pytest.raises(IncrementalError, match="line 1 of post_hook"):
        run("select 3 as id", pre_hook=hooks["pre_hook"], post_hook="select nonsense", incremental_strategy="append")
    assert db.column("select what from audit order by n") == ["before t False", "after 1", "before t True", "after 2"]
    assert db.value("select count(*) from t") == 2


def test_a_hook_outside_the_transaction(db, run):
    with pytest.raises(IncrementalError, match="'transaction': False"):
        run("select 1 as id", post_hook="vacuum {{ this }}", incremental_strategy="append")
    with pytest.raises(IncrementalError, match="would end the run's transaction"):
        run("select 1 as id", post_hook="select 1; ROLLBACK", incremental_strategy="append")
    assert "t" not in db.tables()
    run(
        "{{ config(post_hook={'sql': 'vacuum {{ this }}', 'transaction': false}) }} select 1 as id",
        pre_hook={"sql": "vacuum pg_am", "transaction": False},
        incremental_strategy="append",
    )
    assert db.value("select relallvisible from pg_class where relname = 't'") == 1


def test_unlogged_follows_the_option(db, run):
    steps = [({"unlogged": True}, "u"), ({"full_refresh": True}, "u"), ({"unlogged": False}, "p")]
    for options, persistence in steps:
        run("select 1 as id", incremental_strategy="append", **options)
        assert db.value("select relpersistence from pg_class where relname = 't'") == persistence


def test_a_view_is_not_dropped_from_under_its_own_rule(db, run):
    run("select 1 as id", materialized="view")
    db.execute("create rule quiet as on insert to t do instead nothing")
    with pytest.raises(IncrementalError, match="triggers, rules or defaults"):
        run("select 'a' as id", materialized="view")


def test_an_index_on_a_new_column_bears_a_deferred_foreign_key(db, run):
    db.execute("create table t (id int primary key, parent int references t deferrable initially deferred)")
    run(
        "select 1 as id, 1 as parent, 1 as n",
        on_schema_change="append_new_columns",
        indexes=[{"columns": "n"}],
        incremental_strategy="append",
    )
    assert "CREATE btree (n)" in index_definitions(db)


@pytest.mark.parametrize("full_refresh", [False, True])
@pytest.mark.parametrize(
    "looser",
    [
        {"unique_key": ["id", "n"]},
        {"unique_key": "id", "incremental_strategy": "delete+insert"},
        {"incremental_strategy": "append"},
    ],
)
def test_the_unique_index_on_a_merge_key_goes_when_the_key_may_repeat(db, run, looser, full_refresh):
    run("select 1 as id, 1 as n", unique_key="id")
    assert index_definitions(db) == ["CREATE UNIQUE btree (id)"]
    run("select 2 as id, n from generate_series(1, 2) n", full_refresh=full_refresh, **looser)
    assert db.value("select count(*) from t where id = 2") == 2


def test_duplicate_null_keys_do_not_slip_past_the_unique_index(db, run):
    for full_refresh in (False, True):
        run("select null::int as id from generate_series(1, 2)", unique_key="id", full_refresh=full_refresh)
        assert db.value("select count(*) from t") == 1
