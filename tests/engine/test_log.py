"""The log and `_incremental_runs` tell the same story."""

import json

import pytest
from airflow.sdk.log import mask_secret

from airflow_incremental import IncrementalError


def test_the_log_reads_like_a_report(db, run, log):
    db.execute("create table src as select 1 as id")
    options = {"unique_key": "id", "checkpoint_column": "id", "on_schema_change": "append_new_columns"}
    run(**options)
    db.execute("alter table src add note text; insert into src values (2)")
    log.clear()
    run(**options)
    assert log[:-1] == [
        "public.t: incremental run, because the target has rows",
        "Strategy: merge, by id",
        "Checkpoint before: 1; reading id >= '1'::integer, and NULLs",
        "::group::Compiled SQL",
        "select * from src",
        "::endgroup::",
        "Schema change: column note (text) is new in the query: added to the table",
        "Rows: 2 read, 1 inserted, 0 updated, 0 deleted, 1 unchanged",
        "Checkpoint after: 2",
    ]
    assert all(step in log[-1] for step in ("Time:", "read", "apply"))


def test_a_hand_written_filter_beside_a_checkpoint_column_is_pointed_out(run):
    sql = "select 1 as id {% if is_incremental() %} where 1 > (select max(id) from {{ this }}) {% endif %}"
    assert run(sql, checkpoint_column="id").warnings == []
    assert "runs as written" in run(sql, checkpoint_column="id").warnings[0]


def test_a_long_statement_logs_progress(run, log, monkeypatch):
    monkeypatch.setattr("airflow_incremental.engine.log.PROGRESS_SECONDS", 0)
    run("select 1 as id from pg_sleep(0.6)", incremental_strategy="append")
    assert any(line.startswith("Still working: read") for line in log)


def test_the_history_holds_the_figures_of_the_result(db, run):
    run("select 1 as id, date '2024-01-01' as day", checkpoint_column="day")
    result = run("select 2 as id, date '2024-01-02' as day, 1 as extra", checkpoint_column="day")
    figures = json.loads(json.dumps(result.to_json()))
    stored = db.value("select to_json(r) from _incremental_runs r order by id desc")
    stored |= {"method": None, "source_changes": {}, "freshness": None}
    assert {name: stored[name] for name in figures} == {**figures, "target": "t"}
    assert (stored["status"], stored["format_version"], stored["checkpoint_after"]) == ("success", 1, "2024-01-02")


def test_a_failure_is_recorded_without_row_data(db, run):
    db.execute("create table src as select 'private' as v")
    with pytest.raises(IncrementalError, match="private"):
        run("select v::int from src", incremental_strategy="append")
    (stored,) = db.column("select to_json(r) from _incremental_runs r")
    assert (stored["status"], stored["compiled_sql"]) == ("failed", "select v::int from src")
    assert "22P02" in stored["error"]
    assert "private" not in json.dumps(stored)


@pytest.mark.parametrize("name", ["API_PASSWORD", "DBT_ENV_SECRET_KEY"])
def test_secrets_stay_out_of_the_log_the_error_and_the_history(db, run, log, monkeypatch, name):
    mask_secret("known-to-airflow")
    monkeypatch.setenv(name, f"value-of-{name}")
    sql = f"select 'known-to-airflow' as a, '{{{{ env_var('{name}') }}}}' as b"
    run(sql, incremental_strategy="append")
    with pytest.raises(IncrementalError) as caught:
        run(sql + ", missing")
    told = str([log, str(caught.value), db.rows("select r::text from _incremental_runs r")])
    assert "known-to-airflow" not in told
    assert "value-of" not in told


def test_old_history_is_pruned_but_the_resume_point_is_not_lost(db, run):
    db.execute("create table src as select generate_series(1, 3) as id")
    run(checkpoint_column="id")
    db.execute("update _incremental_runs set finished_at = now() - interval '1 year'")
    assert [run(checkpoint_column="id").rows_read for _ in range(2)] == [1, 1]
    assert db.value("select count(*) from _incremental_runs") == 2


def test_history_from_a_later_release_is_not_misread(db, run):
    run("select 1 as id", checkpoint_column="id")
    db.execute("update _incremental_runs set format_version = 99")
    with pytest.raises(IncrementalError, match="Upgrade airflow-incremental"):
        run("select 1 as id", checkpoint_column="id")
