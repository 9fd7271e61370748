"""
A pytest plugin that runs the core behaviour tests a second time, with the query read through `source_conn_id`.

The source is a second connection to the test's own database, so a test fills its tables as it always does.
"""

import os
from fnmatch import fnmatch

import pytest

# Patterns of "module::test".
CORE = ["test_checkpoint::*"]
LOCAL_ONLY = []


def pytest_generate_tests(metafunc):
    name = f"{metafunc.module.__name__.removeprefix('tests.')}::{metafunc.function.__name__}"
    is_core = any(fnmatch(name, each) for each in CORE) and not any(fnmatch(name, each) for each in LOCAL_ONLY)
    if is_core and "hook" in metafunc.fixturenames:
        metafunc.parametrize("query_runs", ["locally", "remotely"], indirect=True)


@pytest.fixture(autouse=True)
def query_runs(request, monkeypatch):
    if getattr(request, "param", None) != "remotely":
        return
    from airflow_incremental import IncrementalHook

    def through_the_source(method):
        def call(hook, **arguments):
            # A test may have pointed the target's connection at another role since it began.
            monkeypatch.setenv("AIRFLOW_CONN_THE_SOURCE", os.environ[f"AIRFLOW_CONN_{hook.conn_id.upper()}"])
            return method(hook, source_conn_id="the_source", **arguments)

        return call

    for name in ("materialize", "diff_schema"):
        monkeypatch.setattr(IncrementalHook, name, through_the_source(getattr(IncrementalHook, name)))
