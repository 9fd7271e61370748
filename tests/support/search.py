"""What the property tests share: how far they search, and the faults that they cause."""

import os

SEED = os.environ.get("INCREMENTAL_TEST_SEED", "0")

FAULTS = {
    "query": {"sql": "select * from src where 1 / 0 = 1"},
    "pre_hook": {"pre_hook": ["drop table if exists {{ this }} cascade", "select 1 / 0"]},
    "post_hook": {"post_hook": "select 1 / 0"},
    "connection": {"post_hook": "select pg_terminate_backend(pg_backend_pid())"},
}


def examples(default):
    return int(os.environ.get("INCREMENTAL_TEST_EXAMPLES", default))
