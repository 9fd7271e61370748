"""What `status` prints of a verify and of freshness. The history is real; the list of Airflow's tasks is given."""

import json
from contextlib import nullcontext

from airflow_incremental.monitoring import overview, writers
from airflow_incremental.monitoring.dags import Dag
from airflow_incremental.monitoring.targets import Target
from airflow_incremental.monitoring.writers import Writer
from tests.monitoring.test_monitoring import timetable
from tests.support.cli import incremental

MODEL = {"sql": "table src", "target": "t", "unique_key": "id", "checkpoint_column": "at"}


def test_status_gives_the_age_and_then_the_difference(db, hook, capfd, monkeypatch):
    writer = Writer(Dag("dag", timetable(None), []), "task", None, None, False, [])
    monkeypatch.setattr(overview, "create_session", nullcontext)
    monkeypatch.setattr(writers, "find", lambda *_: [(Target("warehouse", "public", "t"), writer)])
    db.execute("create table src as select 1 as id, 'secret' as v, now() - interval '3 hours' as at")
    hook.materialize(**MODEL, freshness={"warn_after": "2 hours"})

    [old] = json.loads(incremental(capfd, "status", "-o", "json").out)
    assert (old["health"], old["freshness"]["status"], old["verify"]) == ("warning", "warn", None)
    assert old["note"].startswith("The newest at is 3 hours")

    db.execute("update t set v = 'secret too'")
    hook.verify(**MODEL)

    printed = incremental(capfd, "status", "-o", "json").out
    [wrong] = json.loads(printed)
    assert (wrong["health"], wrong["verify"]["columns"], "secret" in printed) == ("differs", {"v": 1}, False)
    assert "1 different (in v)" in incremental(capfd, "status", "-o", "plain").out
