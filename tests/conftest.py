"""A real Postgres for every test, and an Airflow home that is thrown away."""

import os
import tempfile

# Airflow reads these when it is first imported.
_airflow_home = tempfile.TemporaryDirectory(prefix="airflow-home-")
os.environ["AIRFLOW_HOME"] = _airflow_home.name
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"

from uuid import uuid4  # noqa: E402

import pytest  # noqa: E402
from harness.postgres import throwaway_postgres  # noqa: E402

from tests.support.database import Database, Server  # noqa: E402


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"A skipped test is a failure: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def server():
    if url := os.environ.get("INCREMENTAL_TEST_POSTGRES_URL"):
        yield Server(url)
    else:
        with throwaway_postgres() as postgres:
            yield Server(postgres.url)


@pytest.fixture
def db(server, monkeypatch):
    """An empty database, which is also the Airflow connection `warehouse`."""
    with server.database() as database:
        monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", database.url)
        yield database


@pytest.fixture
def hook(db):
    from airflow_incremental import IncrementalHook

    return IncrementalHook(conn_id="warehouse")


@pytest.fixture
def run(hook):
    """Materialize a query, by default all of `src` into `t`."""

    def materialize(sql="select * from src", target="t", **options):
        return hook.materialize(sql=sql, target=target, **options)

    return materialize


class Lines(list):
    def info(self, message, *args):
        self.append(message % args)

    warning = info


@pytest.fixture
def log(monkeypatch):
    """The lines that hooks log."""
    lines = Lines()
    monkeypatch.setattr("airflow_incremental.IncrementalHook.log", lines)
    return lines


@pytest.fixture
def make_role(db: Database):
    """Create a role that can log in, and return its name. Roles span databases, so each name is made unique."""

    def make(prefix="role"):
        return db.create_role(f"{prefix}_{uuid4().hex[:8]}")

    return make
