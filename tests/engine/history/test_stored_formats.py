"""What released versions stored still opens."""

from pathlib import Path

import pytest

MODEL = {"unique_key": "id", "checkpoint_column": "v"}


@pytest.fixture(autouse=True)
def released(db):
    db.execute("create table src as select n as id, n as v from generate_series(1, 5) n; create table t as table src")
    db.execute((Path(__file__).parent / "stored/format_1.sql").read_text())
    # The only part of a resume point that belongs to one server.
    storage = db.value("select pg_relation_filenode('t')")
    db.execute(f"update _incremental_runs set resume = jsonb_set(resume, '{{storage}}', '{storage}')")


def test_a_run_resumes_from_a_released_resume_point(db, run):
    db.execute("insert into src values (6, 6)")
    result = run(**MODEL)
    assert (result.checkpoint_before, result.rows_read, result.rows_inserted) == (5, 2, 1)


def test_newer_kinds_of_run_fit_the_released_table(db, run):
    assert run(backfill=(1, 3), checks={"sql": "v > 1", "severity": "warn"}, **MODEL).checkpoint_after == 5
    batches = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": "2024-01-01"}
    assert run("select date '2024-05-05' as at", target="batched", **batches).rows_inserted == 1


def test_retention_never_drops_the_resume_point(db, run):
    db.execute("update _incremental_runs set finished_at = now() - interval '10 years'")
    assert run(**MODEL).checkpoint_before == 5
    assert db.value("select count(*) from _incremental_runs") == 1
    assert run(**MODEL).checkpoint_before == 5
