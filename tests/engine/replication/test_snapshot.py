"""What a schema's copy makes of the things that happen while it runs."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from datetime import timedelta

import pytest
from harness.pgbouncer import throwaway_pgbouncer
from harness.postgres import server_account, throwaway_postgres

from airflow_incremental import IncrementalError
from airflow_incremental.engine.sources import watermarks
from airflow_incremental.engine.sources.postgres import snapshots
from tests.support.database import Database
from tests.support.margin import let_time_pass

STALL = {"pre_hook": "select pg_advisory_xact_lock_shared(1)"}
WAITING = "select count(*) = {} from pg_locks where locktype = 'advisory' and not granted"


@pytest.fixture(autouse=True)
def source(postgres_app, monkeypatch):
    """Two tables, of which `a` is copied first."""
    monkeypatch.setattr(snapshots, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(watermarks, "_FULL_READ_PATIENCE_SECONDS", 0)
    postgres_app.execute("""
        create table a (id serial primary key); create table b (id serial primary key, at timestamptz default now());
        insert into a default values; insert into b (at) values ('2024-01-01')""")
    return postgres_app


@pytest.fixture
def stalled(db, replicate):
    """Start a copy that has its snapshot, but reads no table until the block ends."""

    @contextmanager
    def start(b=None, workers=1, **options):
        with ThreadPoolExecutor() as threads:
            gate = db.begin("select pg_advisory_xact_lock(1)")
            try:
                overrides = {"*": STALL, "b": b or {}}
                running = threads.submit(replicate, overrides=overrides, concurrent_tables=workers, **options)
                db.wait_for(WAITING.format(workers))
                yield running
            finally:
                gate.rollback()

    return start


def ids(db, table):
    return db.column(f"select id from raw.{table} order by 1")


@pytest.mark.parametrize("is_pooled", [False, True])
def test_all_tables_show_the_instant_at_which_the_copy_began(db, source, stalled, is_pooled, monkeypatch):
    with throwaway_pgbouncer(source.url) if is_pooled else nullcontext(source.url) as url:
        monkeypatch.setenv("AIRFLOW_CONN_APP", url)
        for expected in ([1], [1, 2]):
            with stalled(workers=2) as running:
                source.execute("insert into a default values; insert into b default values")
            running.result()
            assert ids(db, "a") == ids(db, "b") == expected


def test_a_replica_gives_a_snapshot_too(db, replicate, monkeypatch, log):
    with throwaway_postgres() as replica:
        with closing(Database(replica.url)) as primary:
            primary.execute("create table a as select 1 as id; create table b as select 1 as id")
        replica.stop()
        subprocess.run(["touch", replica.folder / "data/standby.signal"], check=True, **server_account())
        replica.start()
        monkeypatch.setenv("AIRFLOW_CONN_APP", replica.url)
        assert replicate(overrides={"b": {"checkpoint_column": "id", "unique_key": "id"}})["b"].checkpoint_after == 1
    assert ids(db, "a") == [1]
    assert "Copying 2 tables, 2 at a time, all from one snapshot of the source" in log


def test_without_a_single_snapshot_each_table_is_read_as_it_then_is(db, source, stalled):
    with stalled(single_snapshot=False) as running:
        source.execute("insert into b default values")
    assert running.result()["b"].rows_inserted == 2


@pytest.mark.parametrize("column", ["id", "at"])
def test_a_row_that_commits_between_snapshot_and_read_is_not_left_behind(db, source, stalled, replicate, column):
    # With no margin, only the listing of open transactions can bring it.
    b = {"checkpoint_column": column, "lookback": 0}
    replicate(overrides={"b": b})
    late = source.begin("insert into b default values")
    source.execute("select pg_sleep(0.3); insert into b (at) values (now() + '1 millisecond')")
    with stalled(b) as running:
        late.commit()
    running.result()
    assert ids(db, "b") == [1, 3]
    replicate(overrides={"b": b})
    assert ids(db, "b") == [1, 2, 3]
    assert replicate(overrides={"b": b})["b"].rows_read == 1


def test_the_margin_lasts_until_a_run_s_snapshot_is_past_it(db, source, replicate, monkeypatch):
    overrides = {"b": {"checkpoint_column": "at"}}
    replicate(overrides=overrides)
    passes = "jsonb_array_length(resume->'margin'->'passes')"
    let_time_pass(db, 30, "raw")
    for age, kept in ((timedelta(hours=1), 1), (timedelta(0), 0)):
        monkeypatch.setattr(snapshots.Snapshot, "age", age)
        replicate(overrides=overrides)
        assert db.value(f"select {passes} from raw._incremental_runs where target = 'b' order by id desc") == kept


@pytest.mark.parametrize("b", [{}, {"checkpoint_column": "id"}])
def test_a_table_that_is_truncated_after_the_snapshot_fails_and_keeps_its_rows(db, source, stalled, replicate, b):
    replicate(overrides={"b": b})
    with stalled(b) as running:
        source.execute("truncate b; insert into b default values")
    with pytest.raises(IncrementalError, match=r"1 of 2 tables failed.\nraw.b: .*truncated") as failed:
        running.result()
    assert (failed.value.retryable, ids(db, "b")) == (True, [1])


def test_a_snapshot_that_is_lost_fails_the_tables_that_still_need_it(source, stalled):
    with stalled() as running:
        source.execute("""select pg_terminate_backend(pid, 10000) from pg_stat_activity
            where datname = current_database() and backend_xmin is not null and pid <> pg_backend_pid()""")
    with pytest.raises(IncrementalError, match="snapshot from which all tables are read is gone") as failed:
        running.result()
    assert failed.value.retryable


def test_a_second_run_waits_before_it_takes_its_snapshot(db, source, stalled, replicate):
    with ThreadPoolExecutor() as threads, stalled() as first:
        second = threads.submit(replicate)
        db.wait_for(WAITING.format(2))
        source.execute("insert into b default values")
    assert (first.result()["b"].rows_inserted, second.result()["b"].rows_inserted) == (1, 1)


def test_an_older_snapshot_does_not_undo_what_another_task_has_loaded(db, source, stalled, replicate):
    with stalled() as running:
        source.execute("insert into b default values")
        replicate(include="b")
    with pytest.raises(IncrementalError, match=r"raw\.b: another run has loaded the table since"):
        running.result()
    assert ids(db, "b") == [1, 2]


def test_a_cancel_stops_the_tables_under_way_and_starts_no_other(db, source, stalled, hook):
    source.execute("create table c (id int)")
    with stalled(workers=2) as running:
        hook.cancel()
        with pytest.raises(IncrementalError, match="the run was cancelled"):
            running.result()
    assert db.rows("select target, status from raw._incremental_runs order by 1") == [("a", "failed"), ("b", "failed")]
    assert db.tables() == ["_incremental_runs"]


def test_batches_side_by_side_each_have_a_connection_and_the_snapshot(db, source, stalled):
    source.execute("insert into b (at) select now() - n * interval '1 minute' from generate_series(1, 9000) n")
    begin = source.value("select (current_date - 8)::text")
    batches = {"event_time": "at", "batch_size": "day", "begin": begin, "concurrent_batches": 3, "unique_key": None}
    with stalled({"incremental_strategy": "microbatch", **batches}) as running:
        source.execute("delete from b")
    running.result()
    assert ids(db, "b") == list(range(2, 9002))
