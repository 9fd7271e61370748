"""Which tables a schema's copy stands for, and how each of them is doing."""

from datetime import datetime, timezone

from airflow_incremental.monitoring import targets
from airflow_incremental.monitoring.dags import ModelTask
from airflow_incremental.monitoring.instances import Instance

TASK = ModelTask("app", {"conn_id": "warehouse", "schema": "raw"}, copies_schema=True)


def instance(state, run_id="run", **statuses):
    result = {"tables": [{"target": f"raw.{name}", "status": status} for name, status in statuses.items()]}
    return Instance("dag", "app", run_id, -1, 1, state, datetime.now(timezone.utc), {}, result if statuses else {})


def states(instances, successes=()):
    loads = targets.loads(TASK, instances, successes)
    return [(load.target and load.target.label, load.instance and load.instance.state) for load in loads]


def test_a_failed_task_fails_only_the_tables_that_it_did_not_commit():
    failed = instance("failed", a="success", b="failed", c="pending")
    assert states([failed]) == [("raw.a", "success"), ("raw.b", "failed"), ("raw.c", "failed")]
    assert len({load.part for load in targets.loads(TASK, [failed], [])}) == 3


def test_a_task_that_has_listed_nothing_stands_for_the_tables_that_were_listed_last():
    stopped, earlier = (
        instance("upstream_failed"),
        [instance("success", "2", a="success"), instance("success", "1", b="success")],
    )
    assert not targets.are_known(TASK, [stopped])
    assert states([stopped], earlier) == [("raw.a", "upstream_failed")]
    assert states([]) == [(None, None)]
