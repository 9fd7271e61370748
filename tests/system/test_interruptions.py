"""Stopping a task ends its query on the server, and changes nothing."""

import os
import signal

import pytest
from harness.waiting import wait_for

TABLES = ["guarded", "marked_failed", "terminated", "timed_out"]
STALLED = ("marked_failed", "terminated", "terminated_guard", "timed_out")


def stalled_tasks(db):
    queries = db.column("""select query from pg_stat_activity
        where datname = current_database() and state = 'active' and query like 'select pg_sleep(3600)%'""")
    return {query.split()[-1] for query in queries}


@pytest.fixture(scope="module")
def db(server):
    with server.database() as database:
        for table in TABLES:
            database.execute(f"create table {table} as select 1 as id")
        yield database


@pytest.fixture(scope="module")
def run(airflow_server, db):
    """A DAG run in which each task was stopped in its own way, in the middle of a statement that takes an hour."""
    api = airflow_server.api
    api.set_postgres_connection("interruptions", db.url)
    run = api.trigger("interruptions")
    seen = set()
    wait_for("every task to reach its long statement", lambda: seen.update(stalled_tasks(db)) or seen >= {*STALLED})
    api.request("PATCH", f"{run.path}/taskInstances/marked_failed", {"new_state": "failed"})
    for task in ("terminated/0", "terminated_guard"):
        os.kill(api.get(f"{run.path}/taskInstances/{task}")["pid"], signal.SIGTERM)
    run.wait()
    return run


@pytest.mark.parametrize("task_id", STALLED)
def test_the_task_fails_and_its_query_ends(run, db, task_id):
    wait_for("the query to end", lambda: task_id not in stalled_tasks(db))
    assert run.task_states()[task_id] == "failed"


def test_nothing_changes(run, db):
    db.wait_for("select count(*) = 1 from pg_stat_activity where datname = current_database() and usesysid is not null")
    assert db.tables() == ["_incremental_runs", *TABLES]
    assert [db.rows(f"table {table}") for table in TABLES] == [[(1,)]] * len(TABLES)


def test_the_history_tells_why_each_run_stopped(run, db):
    db.wait_for("select count(*) = 3 from _incremental_runs")
    errors = dict(db.rows("select target, error from _incremental_runs where status = 'failed'"))
    assert "AirflowTaskTimeout" in errors["timed_out"]
    assert "the run was cancelled" in errors["marked_failed"]
    assert "the run was cancelled" in errors["terminated"]
