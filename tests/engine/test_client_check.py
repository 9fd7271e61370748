"""A server that refuses client_connection_check_interval, as Postgres does on Windows."""

import pytest

from airflow_incremental.postgres import session

pytestmark = pytest.mark.repeat_remotely


@pytest.fixture
def refusing(monkeypatch):
    """Any server refuses this value with the SQLSTATE that Windows has for all but 0, and names the setting too."""
    monkeypatch.setattr(session, "_CLIENT_CHECK", session._CLIENT_CHECK.replace("1000", "-1"))


def load_twice(db, run, **options):
    db.execute("create table src as select 1 as id; create table calls (n int)")
    for _ in range(2):
        db.execute("insert into src select max(id) + 1 from src")
        run(pre_hook="insert into calls values (1)", **options)
    assert db.column("select id from t order by 1") == [1, 2, 3]
    assert db.value("select count(*) from calls") == 2


def test_runs_do_without_it(db, run, refusing):
    load_twice(db, run, checkpoint_column="id")


@pytest.mark.needs_one_database
def test_auto_does_without_it(db, run, refusing):
    load_twice(db, run, incremental_strategy="auto")


def test_other_servers_keep_it(db, run):
    run("select current_setting('client_connection_check_interval') as value", materialized="table")
    assert db.value("table t") == "1s"
