"""Hooks as people write them for dbt."""

import pytest

from airflow_incremental import IncrementalError

TABLE = {"materialized": "table"}
AUTO = {"incremental_strategy": "auto"}
INDEXES = "select substring(indexdef from 'USING (.*)') from pg_indexes where tablename = 't' and indexdef !~ 'hash_'"


@pytest.fixture(autouse=True)
def source(db):
    db.execute(
        "create table src as select n as id, n * 10 as v from generate_series(1, 2) n; create table audit (n int)"
    )


def vacuums(db):
    return db.value("select vacuum_count from pg_stat_user_tables where relname = 't'")


def test_a_commit_is_passed_over_so_a_failed_run_still_changes_nothing(db, run):
    hooks = ["begin; insert into audit values (1); COMMIT;", "commit", "vacuum {{ this }}", "", "-- nothing"]
    with pytest.raises(IncrementalError, match="line 2 of post_hook"):
        run(pre_hook="delete from src; commit", post_hook=[*hooks, "select 1;\nselect nonsense"], **TABLE)
    assert ("t" in db.tables(), db.column("select id from src"), db.column("table audit")) == (False, [1, 2], [])
    run(post_hook=hooks, **TABLE)
    assert (db.column("table audit"), vacuums(db)) == ([1], 1)


def test_what_follows_a_statement_that_needs_the_commit_waits_too(db, run):
    hook = "commit; create index concurrently by_v on {{ this }} (v); comment on index by_v is 'x'"
    for _ in range(2):
        run(post_hook=hook, **TABLE)
        assert db.value("select obj_description('by_v'::regclass)") == "x"


@pytest.mark.parametrize(
    "written",
    [
        "after_commit('vacuum t')",
        "upkeep()",
        """'{"sql": "vacuum t", "transaction": false, "index": 1}'""",
        """"{{ after_commit('vacuum t') }}" """,
    ],
)
def test_a_hook_may_be_printed_as_json(db, run, written):
    macro = "{% macro upkeep() %}\n {{ after_commit('vacuum t') }}\n{% endmacro %}"
    run(f"{macro} {{{{ config(post_hook={written}, pre_hook=before_begin('vacuum src')) }}}} table src", **TABLE)
    assert vacuums(db) == 1


@pytest.mark.parametrize("kind", [TABLE, AUTO])
@pytest.mark.parametrize("transaction", [True, False])
def test_a_table_that_another_tool_built_with_the_same_hooks(db, run, kind, transaction):
    made = [
        "alter table t add primary key (id)",
        "create index on t (v)",
        "create index by_both on t (v, id); alter table t add constraint positive check (v > 0)",
    ]
    db.execute(f"create table t as table src; {';'.join(made)}")
    for number in (3, 4, 5):
        db.execute(f"insert into src values ({number}, 1)")
        run(post_hook=[{"sql": sql, "transaction": transaction} for sql in made], **kind)
        assert sorted(db.column(INDEXES)) == ["btree (id)", "btree (v)", "btree (v, id)"]
        assert db.value("select count(*) from t") == number


@pytest.mark.parametrize("kind", [TABLE, AUTO])
@pytest.mark.parametrize("has_view", [False, True])
def test_hooks_may_clean_the_rows_before_they_constrain_them(db, run, kind, has_view):
    db.execute("insert into src values (null, 1), (3, null), (4, 10)")
    hooks = [
        "delete from {{ this }} where id is null or id = 4; update {{ this }} set v = 0 where v is null",
        "alter table {{ this }} add primary key (id)",
        "alter table {{ this }} alter v set not null; create index on {{ this }} (v, id)",
        "create unique index on {{ this }} (v)",
    ]
    for _ in range(3):
        run(post_hook=hooks, **kind)
        db.execute("create or replace view v as table t" if has_view else "select")
        assert db.rows("table t order by id") == [(1, 10), (2, 20), (3, 0)]
        assert sorted(db.column(INDEXES)) == ["btree (id)", "btree (v)", "btree (v, id)"]
        assert (
            db.value("select count(*) from pg_attribute where attrelid = 't'::regclass and attnum > 0 and attnotnull")
            == 2
        )


def test_another_tool_may_rebuild_the_table_between_two_runs(db, run):
    run(post_hook="create index on {{ this }} (v)", **TABLE)
    db.execute("alter table t rename to old; create table t as table old; create index on t (v); drop table old")
    run(post_hook="create index on {{ this }} (v)", **TABLE)
    assert db.column(INDEXES) == ["btree (v)"]


@pytest.mark.parametrize("kind", [TABLE, AUTO])
def test_statistics_and_rules_are_made_again_too(db, run, kind):
    hooks = ["create statistics pairs on id, v from t", "create rule told as on update to t do also notify t"]
    db.execute(f"create table t as table src; {';'.join(hooks)}")
    for _ in range(2):
        run(post_hook=hooks, **kind)
        assert db.rows("select stxname, rulename from pg_statistic_ext, pg_rules where tablename = 't'") == [
            ("pairs", "told")
        ]


def test_an_edited_hook_replaces_its_primary_key(db, run):
    run(post_hook="alter table {{ this }} add primary key (id)", **TABLE)
    run(post_hook="alter table {{ this }} add primary key (id, v)", **TABLE)
    assert db.column(INDEXES) == ["btree (id, v)"]


def test_a_name_that_another_table_has_is_still_an_error(db, run):
    db.execute("create index taken on src (id)")
    with pytest.raises(IncrementalError, match='"taken" already exists'):
        run(post_hook="create index taken on {{ this }} (id)", **TABLE)
    assert db.value("select tablename from pg_indexes where indexname = 'taken'") == "src"


def test_a_hook_may_drop_its_own_table(db, run):
    for _ in range(2):
        run(post_hook=["insert into audit select count(*) from {{ this }}", "drop table {{ this }}"], **TABLE)
    assert (db.column("table audit"), "t" in db.tables()) == ([2, 2], False)
