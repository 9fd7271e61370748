"""Runs that overlap take turns, and readers are not held up."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_incremental import IncrementalError

WAITING = "select count(*) from pg_stat_activity where datname = current_database() and wait_event = '{}'"


@pytest.fixture
def pool(db):
    with ThreadPoolExecutor(8) as executor:
        yield executor
        # A failed test must not leave a thread waiting on a lock that it holds.
        db.close()


@pytest.fixture
def gate(db):
    """SQL that blocks until `gate.commit()`: `pg_advisory_xact_lock_shared(1)`."""
    return db.begin("select pg_advisory_xact_lock(1)")


GATED = "select pg_advisory_xact_lock_shared(1)"


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("isolation", ["read\\ committed", "serializable"])
def test_two_runs_at_once(db, run, pool, gate, monkeypatch, exists, isolation):
    monkeypatch.setenv("PGOPTIONS", f"-c default_transaction_isolation={isolation} -c lock_timeout=1")
    db.execute("create table src as select 1 as id")
    if exists:
        db.execute("create table t as select * from src; insert into src values (2)")
    sql = "select * from src {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
    runs = [pool.submit(run, sql, post_hook=GATED) for _ in range(2)]
    db.wait_for(WAITING.format("advisory") + " having count(*) = 2 and to_regclass('_incremental_runs') is not null")
    gate.commit()
    assert sorted(future.result().rows_inserted for future in runs) == [0, 1]
    assert db.rows("select * from t order by 1") == db.rows("select * from src order by 1")


def test_many_models_in_one_new_schema(db, run, pool):
    list(pool.map(lambda n: run("select 1 as id", target=f"fresh.t{n}", unique_key="id"), range(8)))
    assert db.value("select count(*) from fresh._incremental_runs where status = 'success'") == 8


@pytest.mark.parametrize("change", [{"full_refresh": True}, {"on_schema_change": "append_new_columns"}])
def test_a_run_that_waits_for_a_reader_lets_other_readers_pass(db, run, pool, change):
    run("select 1 as id", incremental_strategy="append")
    reader = db.begin("select * from t")
    waiting = pool.submit(run, "select 2 as id, 1 as extra", incremental_strategy="append", **change)
    db.wait_for(WAITING.format("relation"))
    assert db.rows("select * from t") == [(1,)]
    assert not waiting.done()
    reader.commit()
    waiting.result()
    assert (2, 1) in db.rows("select * from t")


@pytest.mark.parametrize(
    ("blocker", "options"), [("select * from t", {"full_refresh": True}), ("update t set n = 0", {})]
)
def test_after_lock_wait_the_blocker_is_named(db, run, blocker, options):
    run("select 1 as id, 1 as n", unique_key="id")
    pid = db.begin(blocker).get_backend_pid()
    with pytest.raises(IncrementalError, match=f"pid {pid} .* on t") as caught:
        run("select 1 as id, 2 as n", unique_key="id", lock_wait=0.3, **options)
    assert caught.value.retryable


@pytest.mark.parametrize("options", [{"full_refresh": True}, {"on_schema_change": "append_new_columns"}])
def test_readers_pass_while_an_index_is_built(db, run, pool, gate, options):
    run("select 1 as id", incremental_strategy="append")
    db.execute("""create function slow(n int) returns int immutable language plpgsql
        as 'begin perform pg_advisory_xact_lock_shared(1); return n; end'""")
    building = pool.submit(
        run, "select 2 as id, 1 as extra", indexes=[{"columns": "slow(id)"}], incremental_strategy="append", **options
    )
    db.wait_for(WAITING.format("advisory"))
    assert db.rows("set lock_timeout = '20s'; select * from t") == [(1,)]
    gate.commit()
    building.result()


@pytest.mark.parametrize("has_view", [False, True])
def test_readers_see_the_old_rows_or_the_new(db, run, pool, has_view):
    sql = "select generate_series(1, 2000) as id, {} as version"
    run(sql.format(0), incremental_strategy="append")
    if has_view:
        db.execute("create view v as select * from t")
    rebuilds = pool.submit(lambda: [run(sql.format(n), full_refresh=True) for n in range(1, 6)])
    seen = set()
    while not (seen and rebuilds.done()):
        seen.update(db.rows("select count(*), count(distinct version) from t"))
    rebuilds.result()
    assert seen == {(2000, 1)}


def test_a_run_that_waits_for_its_source_holds_up_no_other_thread(db, run, pool):
    db.execute("create table src as select 1 as id")
    holder = db.begin("lock table src")
    waiting = pool.submit(run, unique_key="id", lock_wait="1 minute")
    db.wait_for(WAITING.format("relation"))
    run("select 1 as id", target="other", unique_key="id")
    assert not waiting.done()
    holder.commit()
    assert waiting.result().rows_inserted == 1
