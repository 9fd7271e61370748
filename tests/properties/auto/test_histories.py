"""
Random queries under random changes: after each run the table equals the query, and the method is the cheapest one due.

    INCREMENTAL_TEST_SEED=1234 INCREMENTAL_TEST_EXAMPLES=1 python scripts/test.py tests/properties/auto
"""

from collections import Counter
from random import Random

from tests.properties.auto import history
from tests.properties.auto.queries import Draw
from tests.support.search import SEED, examples

STEPS = 6


def test_the_table_equals_its_query_after_every_run(db, hook, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", history.prepare(db))
    for seed in range(int(SEED), int(SEED) + examples(35)):
        history.play(db, hook, seed, STEPS, Counter())


def test_the_queries_use_every_operator():
    draws = [Draw(Random(seed)) for seed in range(500)]
    for draw in draws:
        draw.model()
    assert set().union(*(draw.used for draw in draws)) >= {
        *("join", "left join", "right join", "full join", "using", "comma join", "nested join", "table read twice"),
        *("subquery", "view", "cte", "cte read twice", "values"),
        *("having", "hidden group key", "select distinct", "distinct on"),
        *("inline window", "named window", "two partitionings", "latest row"),
        *("union all", "union", "except", "except all", "intersect", "intersect all"),
        *("exists", "not exists", "in", "not in", "row in", "= any", "> any", ">= all", "<> all", "correlated"),
        *("scalar", "subquery in select", "subquery in having", "subquery in on"),
        *("lateral rows", "lateral limit", "lateral aggregate", "function in from", "function in select"),
    }
