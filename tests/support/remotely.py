"""
A pytest plugin that runs the tests marked `repeat_remotely` again, with the query read through `source_conn_id`.

The source is a second connection to the test's own database, so a test fills its tables as it always does.
Of a test with several cases only one is repeated, unless INCREMENTAL_TEST_REMOTELY is `all`.
A query on another database cannot read the target's tables, nor become a view there: mark those `needs_one_database`.
"""

import os

import pytest


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("repeat_remotely") and "hook" in metafunc.fixturenames:
        metafunc.parametrize("query_runs", ["locally", "remotely"], indirect=True)


def pytest_collection_modifyitems(config, items):
    cases = {}
    for item in filter(_is_remote, items):
        if not item.get_closest_marker("needs_one_database"):
            cases.setdefault(item.function, []).append(item)
    wants_all = os.environ.get("INCREMENTAL_TEST_REMOTELY") == "all"
    kept = {item for found in cases.values() for item in (found if wants_all else found[:1])}
    config.hook.pytest_deselected(items=[item for item in items if _is_remote(item) and item not in kept])
    items[:] = [item for item in items if item in kept or not _is_remote(item)]


def _is_remote(item):
    return hasattr(item, "callspec") and item.callspec.params.get("query_runs") == "remotely"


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

    for name in ("materialize", "diff_schema", "verify"):
        monkeypatch.setattr(IncrementalHook, name, through_the_source(getattr(IncrementalHook, name)))
