import pytest


@pytest.fixture
def replicate(hook):
    """Copy the schema of `app` into `raw`, and give each table's result by its target."""

    def copy(**options):
        results = hook.replicate(**{"source_conn_id": "app", "schema": "raw", **options})
        return {result.target.removeprefix("raw."): result for result in results}

    return copy
