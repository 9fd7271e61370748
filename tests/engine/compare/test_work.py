"""Hashing is shared among workers, and only the keys that differ are left to judge."""

import pytest

from airflow_incremental.engine.compare import narrowing
from airflow_incremental.postgres import planner


@pytest.mark.parametrize(
    ("kind", "first"), [("smallint", -1000), ("bigint", -(2**63)), ("numeric(20,0)", 2**63 - 1000), ("text", 0)]
)
def test_sifting_leaves_just_the_keys_that_differ(db, postgres_app, pull, monkeypatch, kind, first):
    sizes, sift = [], narrowing.sift

    def watched(*arguments):
        size, condition = sift(*arguments)
        sizes.append(size)
        return size, condition

    monkeypatch.setattr(narrowing, "sift", watched)
    monkeypatch.setattr(narrowing, "_WORTH_SIFTING", 0)
    postgres_app.execute(
        f"create table src as select ({first}::numeric + n)::{kind} as id, n from generate_series(0, 1999) n"
    )
    pull(incremental_strategy="auto", unique_key="id")
    db.execute("update t set n = -1 where mod(n, 5) = 0")
    result = pull(incremental_strategy="auto", unique_key="id")
    assert (result.rows_inserted, result.rows_updated, result.rows_deleted, sizes) == (0, 400, 0, [400])


def test_workers_sum_the_ranges_of_a_unique_column(db):
    db.execute("create table src as select generate_series(1, 20000) as id; analyze src")
    db.execute("set min_parallel_table_scan_size = 0; set parallel_setup_cost = 0")
    rows = planner.in_few_groups("select * from src")
    plan = db.rows(f"explain select id / 64, sum(hashint4extended(id, 1)) from {rows} as r group by 1")
    assert any("Partial HashAggregate" in line for (line,) in plan)
