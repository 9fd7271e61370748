"""The checks that look at one row at a time share a scan."""

import pytest

from airflow_incremental import IncrementalError
from tests.support.plans import nodes, record_plans

COLUMNS = [f"c{n}" for n in range(50)]
CHECKS = [{"not_null": COLUMNS, "severity": "warn"}, "c0 > 0", {"sql": "c1 < 60 -- a comment", "severity": "warn"}]


def scans_of_the_target(plans):
    return sum(node.get("Relation Name") == "t" for plan in plans for node in nodes(plan["Plan"]))


@pytest.mark.parametrize(("value", "scans", "findings"), [("n", 1, 0), ("nullif(n, {} + 1)", 2, 50)])
def test_fifty_columns_take_one_scan_and_their_samples_another(run, log, monkeypatch, value, scans, findings):
    outputs = ", ".join(f"{value.format(n)} as {name}" for n, name in enumerate(COLUMNS))
    plans = record_plans(monkeypatch)
    result = run(f"select {outputs} from generate_series(1, 50) n", materialized="table", checks=CHECKS)
    assert scans_of_the_target(plans) == scans
    assert result.warnings == [f"Check failed: not_null {name} (1 row)" for name in COLUMNS[:findings]]
    assert sum(line.count(", for example:") for line in log) == findings


def test_a_check_that_few_rows_fail_has_its_sample_beside_one_that_all_fail(run):
    with pytest.raises(IncrementalError, match=r"n < 0 \(2,000 rows\); n < 2000 \(1 row\)") as failure:
        run("select n from generate_series(1, 2000) n", materialized="table", checks=["n < 0", "n < 2000"])
    assert [line.strip() for line in failure.value.sample.splitlines()] == [
        *("Rows that fail n < 0, for example:", '{"n":1}', '{"n":2}', '{"n":3}'),
        *("Rows that fail n < 2000, for example:", '{"n":2000}'),
    ]


@pytest.mark.parametrize("bad", ["m > 0", "1 / (n - 1) > 0", "n >"])
def test_the_one_that_cannot_be_run_is_named(run, bad):
    with pytest.raises(IncrementalError) as failure:
        run("select 1 as n", materialized="table", checks=[{"not_null": "n"}, bad, "n > 0"])
    assert f"the check {bad!r} cannot be run" in str(failure.value)
