"""A run costs what changed. These count rows touched and round trips, never time."""

import pytest

from airflow_incremental.engine.scopes import margin
from airflow_incremental.postgres.session import Session
from tests.support.margin import close_margin

ROWS = 40_000
# The newest stored rows are found, and compared with the source's.
MARGIN = 2 * margin.NEWEST_COMPARED + 50
# Postgres counts per transaction, so a post_hook sees exactly what this run did to the target.
NOTE_WORK = """insert into work
    select seq_tup_read + idx_tup_fetch, n_tup_ins + n_tup_upd + n_tup_del from pg_stat_xact_user_tables
    where relid = '{{ this }}'::regclass"""

MODELS = {
    "append": {},
    "merge": {"unique_key": "id"},
    "text key": {"unique_key": "code"},
    "key with NULLs": {"unique_key": ["part", "id"]},
    "delete+insert": {"unique_key": "id", "incremental_strategy": "delete+insert"},
    "delete+insert with NULLs": {"unique_key": ["part", "id"], "incremental_strategy": "delete+insert"},
    "by id": {"checkpoint_column": "id"},
}


@pytest.fixture
def add_rows(db, monkeypatch):
    # The work of parallel workers would not be counted.
    monkeypatch.setenv("PGOPTIONS", "-c max_parallel_workers_per_gather=0")
    db.execute("""
        create table work (touched bigint, written bigint);
        create table src (id serial, code text default gen_random_uuid(), part int, amount int, at timestamptz)""")

    def add(count, part="nullif(n % 2, 0)"):
        db.execute(f"""
            insert into src (part, at)
            select {part}, coalesce((select max(at) from src), '2024-01-01') + n * interval '1 s'
            from generate_series(1, {count}) n""")

    return add


@pytest.fixture
def work(db, run):
    """Run the model, and return how many of the target's rows it read and wrote."""

    def measure(**options):
        db.execute("truncate work")
        run(**{"checkpoint_column": "at", **options}, post_hook=NOTE_WORK)
        return db.rows("select * from work")[0]

    return measure


@pytest.mark.parametrize("model", MODELS)
def test_a_small_batch_right_after_the_first_load_does_not_scan_the_target(db, add_rows, work, model):
    add_rows(ROWS)
    work(**MODELS[model])
    close_margin(db)
    if "unique_key" in MODELS[model]:
        db.execute("update src set amount = 1, at = (select max(at) from src) + '1 s' where id % 201 = 0")
    add_rows(2000)
    touched, written = work(**MODELS[model])
    assert 2000 <= written < 2500
    assert touched < 1500 + MARGIN + 2 * 2000


def test_the_margin_of_a_large_load_of_ids_is_compared_and_not_read(db, add_rows, work, run):
    add_rows(ROWS)
    db.execute("create index on src (id)")
    work(checkpoint_column="id")
    assert run(checkpoint_column="id").rows_read == 1
    close_margin(db)
    assert work(checkpoint_column="id")[0] < MARGIN


@pytest.mark.parametrize("model", ["key with NULLs", "delete+insert with NULLs"])
def test_null_keys_that_the_statistics_have_not_seen_cost_one_pass_at_most(db, add_rows, work, model):
    add_rows(ROWS, part="1")
    work(**MODELS[model])
    db.execute("alter table t set (autovacuum_enabled = off)")
    add_rows(3000, part="null")
    work(**MODELS[model])
    db.execute("update src set amount = 1, at = at + '1 day' where part is null")
    touched, _ = work(**MODELS[model])
    assert touched < ROWS + 5 * 3000 + MARGIN


def test_a_lookback_reads_its_window_once_and_writes_only_what_changed(db, add_rows, work):
    options = {"unique_key": "id", "lookback": "1 hour"}
    add_rows(ROWS)
    work(**options)
    db.execute(f"update src set amount = 1 where id > {ROWS - 10}")
    touched, written = work(**options)
    assert written == 10
    assert touched < 3600 + MARGIN
    assert db.rows("table src except table t") == []


def test_a_large_lookback_still_lets_the_newest_version_of_a_key_win(db, add_rows, run):
    options = {"unique_key": ["part", "id"], "checkpoint_column": "at", "lookback": "1 hour"}
    add_rows(2000)
    run(**options)
    db.execute("insert into src select id, 'older', part, 0, at - interval '1 s' from src where id in (1001, 1002)")
    db.execute("insert into src select id, 'newer', part, 0, at + interval '1 s' from src where id in (1003, 1004)")
    result = run(**options)
    assert (result.rows_read, result.rows_updated, result.checkpoint_after) == (2004, 2, result.checkpoint_before)
    assert db.column("select id from t where code in ('older', 'newer') order by 1") == [1003, 1004]


@pytest.mark.parametrize("model", ["append", "merge", "delete+insert"])
def test_a_small_run_takes_few_round_trips(add_rows, run, monkeypatch, model):
    options = {"target": "public.t", "checkpoint_column": "at", **MODELS[model]}
    add_rows(10)
    run(**options)
    add_rows(10)
    trips, fetch = [], Session._fetch
    monkeypatch.setattr(Session, "_fetch", lambda *arguments: trips.append(arguments[-1]) or fetch(*arguments))
    assert run(**options).rows_inserted == 10
    # Waiting for others' transactions depends on what else the server is doing.
    assert len([sql for sql in trips if "pg_sleep" not in sql and "pg_locks" not in sql]) <= 26


def test_the_user_s_query_and_hooks_are_planned_as_the_user_set(db, run):
    sql = "select 1 as id, current_setting('work_mem') as memory, current_setting('enable_nestloop') as loops"
    for _ in range(2):
        run(sql, unique_key="id", post_hook="update t set loops = loops || current_setting('enable_nestloop')")
    assert db.rows("select memory, loops from t") == [(db.value("show work_mem"), "onon")]


@pytest.mark.parametrize("own", ["select", "set local work_mem = '5MB'; set local enable_mergejoin = off"])
def test_hooks_get_back_each_setting_that_the_run_changed(db, add_rows, run, own):
    note = "create table {} as select name, setting from pg_settings"
    options = {"unique_key": "id", "checkpoint_column": "at"}
    add_rows(2000)
    run(**options)
    # Few rows for a large table, so that the joins are steered.
    add_rows(1)
    run(**options, pre_hook=[own, note.format("before")], post_hook=note.format("after"))
    assert db.rows("table after except table before") == []


@pytest.mark.parametrize("model", ["merge", "delete+insert"])
def test_triggers_are_planned_as_the_user_set(db, add_rows, work, model):
    add_rows(1000)
    work(**MODELS[model])
    db.execute("""create function note() returns trigger language plpgsql
        as $$ begin new.code := current_setting('enable_hashjoin'); return new; end $$;
        create trigger note before insert on t for each row execute function note()""")
    add_rows(1)
    work(**MODELS[model])
    assert db.value("select code from t where id = 1001") == "on"


def test_an_index_in_another_collation_does_not_pass_for_the_key_s(db, add_rows, work):
    add_rows(ROWS)
    db.execute('create table t as table src; create index on t (code collate "C"); analyze t')
    work(unique_key="code")
    add_rows(100)
    assert work(unique_key="code")[0] < 200 + MARGIN


def test_a_large_lookback_updates_each_copy_of_a_key_that_is_stored_twice(db, add_rows, run):
    options = {"unique_key": "id", "checkpoint_column": "at", "lookback": "1 hour"}
    add_rows(2000)
    db.execute("create table t as table src")
    run(**options)
    db.execute("insert into t select id, 'stale', part, amount, at from src where id = 1999")
    run(**options)
    assert db.rows("table t except table src") == []
