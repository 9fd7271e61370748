"""A model that reads a table of ours gets every row that our runs write there."""

import pytest

MERGE = {"unique_key": "id", "checkpoint_column": "at"}
LOOKING_BACK = {**MERGE, "lookback": "1000 days"}
LATE = "insert into src values (0, '2024-01-10 12:00+00', 1, 1)"


@pytest.fixture(autouse=True)
def source(db):
    db.execute("""
        create table src as
        select id, '2024-01-01 00:00+00'::timestamptz + id * interval '1 day' as at, 1 as amount, id % 2 as kind
        from generate_series(1, 20) id;
        create table kinds as select kind, 'old' as name, '2024-01-01 00:00+00'::timestamptz as at
        from generate_series(0, 1) kind""")


@pytest.fixture
def load_a(run):
    return lambda **options: run(target="a", **(options or LOOKING_BACK))


def differences(db, sql, table="t"):
    return db.rows(f"(({sql}) except all table {table}) union all (table {table} except all ({sql}))")


@pytest.mark.repeat_remotely
@pytest.mark.parametrize(
    "again",
    [
        LOOKING_BACK,
        {**MERGE, "backfill": ("2024-01-05", "2024-01-15")},
        {**MERGE, "full_refresh": True},
        {"materialized": "table"},
        {"unique_key": "id"},
    ],
    ids=["lookback", "backfill", "rebuild", "table", "no checkpoint"],
)
def test_a_row_that_is_written_behind_the_checkpoint_arrives(db, run, load_a, again):
    load_a(**MERGE)
    run("table a", **MERGE)
    db.execute(LATE)
    load_a(**again)
    result = run("table a", **MERGE)
    assert differences(db, "table src") == []
    is_swapped = again.keys() & {"full_refresh", "materialized"}
    assert result.rows_read == (21 if is_swapped else 12)
    assert ("public.a was rebuilt" if is_swapped else "rows of public.a changed") in result.reason
    assert run("table a", **MERGE).rows_read == 1


def test_an_ordinary_chain_reads_what_is_new_and_never_searches_the_table(db, run, load_a):
    db.execute("insert into src select -n, '2023-01-01'::date + n * interval '1 s' from generate_series(1, 20000) n")
    db.execute("create table work (touched bigint)")
    note = "insert into work select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables where relname = 'a'"
    load_a()
    run("table a", **MERGE)
    for new in (0, 1):
        db.execute(f"insert into src select 21, '2024-02-01' limit {new}")
        assert load_a().rows_inserted == new
        result = run("table a", post_hook=note, lookback="0 days", **MERGE)
        assert (result.rows_read, result.reason) == (1 + new, "the target has rows")
    assert db.value("select max(touched) from work") < 50


@pytest.mark.parametrize(
    ("sql", "read"),
    [
        ("select id, changed as at from other.staged", 12),
        ("with x as (select * from a) select id, date_trunc('day', at) as at from x", 13),
        ("select id, at from a where kind = 0 union all select id, at from a where kind = 1", 12),
        ("select id, greatest(a.at, k.at) as at from a join kinds k using (kind)", 12),
        ("select id, at from a {% if is_incremental() %} where at >= {{ checkpoint }} {% endif %}", 12),
        ("select id, id as at from a", 21),
        ("select id, case when id >= 0 then at end as at from a", 21),
        ("select id, at from listed()", 21),
    ],
)
def test_the_checkpoint_is_traced_or_else_all_rows_are_read(db, run, load_a, sql, read):
    load_a()
    db.execute("""
        create schema other; create view other.staged(id, changed) as select id, at from a;
        create function listed() returns setof a language plpgsql as 'begin return query table a; end'""")
    run(sql, **MERGE)
    db.execute(LATE)
    load_a()
    assert run(sql, **MERGE).rows_read == read
    assert db.value("select count(*) from t") == 21


def test_a_stamp_needs_no_row_read_again(db, run, load_a):
    stamped = {**LOOKING_BACK, "batch_timestamp_column": "loaded_at"}
    for change in ("select", "update src set amount = 2 where id = 20", LATE):
        db.execute(change)
        load_a(**stamped)
        result = run("table a", unique_key="id", checkpoint_column="loaded_at")
    assert (result.rows_inserted, result.rows_read) == (1, 2)


def test_a_joined_table_that_changes_corrects_the_rows_and_doubles_none(db, run):
    options = {**MERGE, "incremental_predicates": ["dbt_internal_dest.at > '2024-01-19'"]}
    sql = "select id, src.at, name from src join dimension using (kind)"
    run("table kinds", "dimension", unique_key="kind")
    run(sql, **options)
    db.execute("update kinds set name = 'new' where kind = 0")
    run("table kinds", "dimension", unique_key="kind")
    assert "rows of public.dimension changed, and at does not show" in run(sql, **options).reason
    assert differences(db, sql) == []
    run("table kinds", "dimension", unique_key="kind")
    assert run(sql, **options).rows_read == 1


def test_an_append_keeps_what_its_table_has_lost(db, run, load_a):
    db.execute("insert into src select 100 + id, at from src where id = 2")
    load_a()
    run("table a", checkpoint_column="at")
    db.execute("delete from src where id = 1")
    load_a(materialized="table")
    assert run("table a", checkpoint_column="at").rows_deleted == 0
    assert db.column("select id from t where at < '2024-01-03 12:00+00' order by 1") == [1, 2, 102]


def test_a_row_without_a_value_is_found_where_another_column_hides_that(db, run, load_a):
    sql = "select id, coalesce(at, '2020-01-01') as at from a"
    load_a()
    run(sql, **MERGE)
    db.execute("insert into src (id) values (0)")
    load_a()
    assert run(sql, **MERGE).rows_inserted == 1


def test_a_run_that_commits_during_the_next_model_s_is_not_missed(db, run, load_a, monkeypatch):
    from airflow_incremental.engine.history import store

    load_a()
    run("table a", **MERGE)
    db.execute(LATE)
    record = store.record_success

    def load_a_first(*arguments):
        monkeypatch.setattr(store, "record_success", record)
        load_a()
        record(*arguments)

    monkeypatch.setattr(store, "record_success", load_a_first)
    assert [run("table a", **MERGE).rows_inserted for _ in range(2)] == [0, 1]


@pytest.mark.parametrize(
    "loss",
    ["update _incremental_runs set finished_at = finished_at - interval '100 days'", "delete from _incremental_runs"],
)
def test_runs_that_the_history_no_longer_has_are_not_missed(db, run, load_a, loss):
    load_a()
    run("table public.a", "other.t", **MERGE)
    db.execute(LATE)
    load_a()
    db.execute(loss)
    load_a()
    assert run("table public.a", "other.t", **MERGE).rows_inserted == 1


def test_a_role_that_cannot_read_the_history_gets_the_rows_and_is_told_the_grant(
    db, run, load_a, make_role, monkeypatch
):
    role = make_role()
    load_a()
    db.execute(f"create schema own authorization {role}; grant select on a to {role}")

    def load_b():
        with monkeypatch.context() as patch:
            patch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(role))
            return run("table a", "own.t", **MERGE)

    load_b()
    db.execute(LATE)
    load_a()
    result = load_b()
    assert result.rows_inserted == 1
    assert f"GRANT SELECT ON public._incremental_runs TO {role}" in result.warnings[0]
