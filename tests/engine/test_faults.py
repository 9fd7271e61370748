"""Whatever breaks during a run, the table is as it was or as it should be, and a retry sets it right."""

import json
import select
import socket
import socketserver
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
from harness.network import LOOPBACK
from harness.postgres import throwaway_postgres

from airflow_incremental import IncrementalError, IncrementalHook, IncrementalOperator
from tests.support.database import Database, Server

STALL = "select pg_sleep(3600)"
STALLED = f"select pid from pg_stat_activity where datname = current_database() and query like '{STALL}%'"
NO_RUN = """select count(*) = 0 from pg_stat_activity
    where datname = current_database() and application_name = 'airflow-incremental'"""
COMMIT_MESSAGE = b"Q\0\0\0\x0bcommit\0"

# The options of the run that is broken, and what is done to the table beforehand.
RUNS = {
    "first load": ({"checkpoint_column": "id"}, "drop table t"),
    "append": ({"checkpoint_column": "id"}, ""),
    "merge": ({"unique_key": "id"}, ""),
    "rebuild by swap": ({"full_refresh": True}, ""),
    "rebuild in place": ({"full_refresh": True}, "create view v as select id from t"),
}


@pytest.fixture(scope="module")
def postgres():
    with throwaway_postgres({"max_prepared_transactions": "2"}) as own:
        yield own


@pytest.fixture(scope="module")
def server(postgres):
    """A server of this module's own, since the tests crash it."""
    return Server(postgres.url)


@pytest.fixture
def thread(db):
    with ThreadPoolExecutor(1) as executor:
        yield executor
        # A failed test must not wait for the stalled statement.
        with closing(Database(db.url)) as fresh:
            fresh.execute(f"select pg_terminate_backend(pid) from ({STALLED}) stalled")


class Case:
    """A run that has rows and a column to add to `t`."""

    def __init__(self, db, run, options, preparation):
        self.options = {**options, "on_schema_change": "append_new_columns"}
        self._url, self._run = db.url, run
        db.execute("create table src as select generate_series(1, 3) as id")
        run(**self.options)
        db.execute(f"alter table src add note text; insert into src values (4, 'new'), (5, 'new'); {preparation}")
        self._old = self._state()
        self._new = ({*self._old[0], "t"}, [{"id": n, "note": "new" if n > 3 else None} for n in range(1, 6)], 2)

    def start(self, thread):
        """Stall the run at its last step, with every change made and none committed."""
        running = thread.submit(self._run, post_hook=STALL, **self.options)
        with closing(Database(self._url)) as db:
            return running, db.wait_for(STALLED)

    def assert_unchanged(self):
        assert self._state() == self._old

    def assert_applied(self):
        assert self._state() == self._new

    def assert_a_retry_works(self):
        self._run(**self.options)
        assert self._state()[:2] == self._new[:2]

    def _state(self):
        """The tables, the target's rows and the number of recorded successes, once the run's session is gone."""
        with closing(Database(self._url)) as db:
            db.wait_for(NO_RUN)
            tables = set(db.tables())
            rows = db.column("select to_json(t) from t order by id") if "t" in tables else None
            return tables, rows, db.value("select count(*) from _incremental_runs where status = 'success'")


@pytest.fixture(params=RUNS)
def case(request, db, run):
    return Case(db, run, *RUNS[request.param])


@contextmanager
def connection_that_breaks_at_commit(db, *, delivers, recovers=True):
    """
    Lead the connection `warehouse` through a proxy that hangs up on the first COMMIT.

    :param delivers: whether that COMMIT reaches the server. Its reply never reaches the client.
    :param recovers: whether later connections get through.
    """
    parts, broken = urlsplit(db.url), []

    def relay(client, _address, _proxy):
        with socket.create_connection((LOOPBACK, parts.port)) as upstream:
            while recovers or not broken:
                [sender, *_], _, _ = select.select([client, upstream], [], [])
                if not (data := sender.recv(65536)):
                    return
                if data == COMMIT_MESSAGE and not broken:
                    broken.append(True)
                    if delivers:
                        upstream.sendall(data)
                        upstream.recv(65536)
                    return
                (upstream if sender is client else client).sendall(data)

    with (
        socketserver.ThreadingTCPServer((LOOPBACK, 0), relay) as proxy,
        ThreadPoolExecutor(1) as thread,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url.replace(f":{parts.port}/", f":{proxy.server_address[1]}/"))
        thread.submit(proxy.serve_forever, poll_interval=0.02)
        try:
            yield
        finally:
            proxy.shutdown()
    assert broken


def failure_of(running):
    with pytest.raises(IncrementalError) as caught:
        running.result()
    assert caught.value.retryable
    return str(caught.value)


def test_a_killed_worker(db, case):
    code = """
import json, sys
from airflow_incremental import IncrementalHook
IncrementalHook("warehouse").materialize(sql="select * from src", target="t", **json.loads(sys.argv[1]))"""
    with subprocess.Popen([sys.executable, "-c", code, json.dumps({**case.options, "post_hook": STALL})]) as worker:
        try:
            db.wait_for(STALLED)
        finally:
            worker.kill()
    case.assert_unchanged()
    case.assert_a_retry_works()


def test_a_terminated_backend(db, case, thread):
    running, pid = case.start(thread)
    db.execute("select pg_terminate_backend(%s)", [pid])
    assert failure_of(running).startswith("t: ")
    case.assert_unchanged()
    assert db.value("select status from _incremental_runs order by id desc") == "failed"
    case.assert_a_retry_works()


def test_a_restarted_server(postgres, case, thread):
    running, _ = case.start(thread)
    postgres.restart()
    assert failure_of(running).startswith("t: ")
    case.assert_unchanged()
    case.assert_a_retry_works()


def test_a_cancelled_run(db, hook, case, thread):
    running, _ = case.start(thread)
    hook.cancel()
    assert failure_of(running) == "t: the run was cancelled."
    case.assert_unchanged()
    assert db.value("select error from _incremental_runs order by id desc") == "the run was cancelled."
    case.assert_a_retry_works()


def test_a_run_can_be_cancelled_while_it_waits_for_its_turn(db, hook, run, thread):
    run("select 1 as id", incremental_strategy="append")
    other = IncrementalHook("warehouse")
    thread.submit(other.materialize, sql="select 2 as id", target="t", post_hook=STALL, incremental_strategy="append")
    db.wait_for(STALLED)
    with ThreadPoolExecutor(1) as second:
        waiting = second.submit(run, "select 3 as id", incremental_strategy="append")
        db.wait_for("select count(*) from pg_stat_activity where wait_event = 'advisory'")
        hook.cancel()
        assert failure_of(waiting) == "t: the run was cancelled."
    assert len(db.rows(STALLED)) == 1


def test_a_task_that_is_killed_before_it_connects_does_not_run(db):
    operator = IncrementalOperator(
        task_id="t", conn_id="warehouse", target="t", sql="select 1 as id", materialized="table"
    )
    operator.on_kill()
    with pytest.raises(IncrementalError, match="cancelled"), operator.hook_for("warehouse") as hook:
        hook.materialize(sql=operator.sql, target=operator.target)
    assert db.tables() == []


def test_a_lost_commit(db, run, case):
    with connection_that_breaks_at_commit(db, delivers=False), pytest.raises(IncrementalError) as caught:
        run(**case.options)
    assert caught.value.retryable
    case.assert_unchanged()
    case.assert_a_retry_works()


def test_a_lost_reply_to_commit_is_found_out_from_the_history(db, run, case):
    with connection_that_breaks_at_commit(db, delivers=True):
        result = run(**case.options)
    case.assert_applied()
    history = db.rows("select status, rows_inserted from _incremental_runs order by id")
    assert history == [("success", 3), ("success", result.rows_inserted)]
    case.assert_a_retry_works()


def test_a_lost_reply_to_commit_with_the_server_out_of_reach(db, run, case):
    with connection_that_breaks_at_commit(db, delivers=True, recovers=False), pytest.raises(IncrementalError) as caught:
        run(**case.options)
    assert caught.value.retryable
    case.assert_applied()
    case.assert_a_retry_works()


def test_an_unlogged_table_that_a_crash_emptied_is_filled_again(postgres, db, run):
    db.execute("create table src as select generate_series(1, 3) as id")
    run(checkpoint_column="id", unlogged=True)
    postgres.restart()
    assert run(checkpoint_column="id", unlogged=True).rows_inserted == 3


@pytest.mark.parametrize("column", ["id", "stamp"])
@pytest.mark.parametrize("prepared", ["before a run", "after a run"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_row_of_a_prepared_transaction_arrives(postgres, db, run, column, prepared, restarts):
    # The pause outlasts the margin that a run keeps behind the clock, which would cover the late row by luck.
    insert = "insert into src default values; commit; select pg_sleep(0.3)"
    db.execute(f"create table src (id serial, stamp timestamptz default now()); {insert}")
    run(checkpoint_column=column)
    late = db.connect(autocommit=True).cursor()
    late.execute("begin; insert into src default values")
    db.execute(insert)
    if prepared == "after a run":
        run(checkpoint_column=column)
    late.execute("prepare transaction 'late'")
    run(checkpoint_column=column)
    if restarts:
        postgres.restart()
    with closing(Database(db.url)) as fresh:
        try:
            fresh.execute(insert)
            run(checkpoint_column=column)
            run(checkpoint_column=column)
        finally:
            fresh.execute("commit prepared 'late'")
        assert fresh.column("select id from (table src except table t) missing") == [2]
        result = run(checkpoint_column=column)
        assert fresh.rows("table t order by id") == fresh.rows("table src order by id")
        assert result.checkpoint_after == fresh.value(f"select max({column}) from src")
