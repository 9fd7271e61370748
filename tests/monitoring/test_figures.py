"""What the history and the log say that a run did."""

from datetime import date

import pytest
from airflow.sdk import DAG

from airflow_incremental import IncrementalError, IncrementalOperator, SchemaDiffOperator
from airflow_incremental.engine.history import reader
from airflow_incremental.engine.result import Batches
from airflow_incremental.monitoring import databases
from airflow_incremental.monitoring.targets import Target
from tests.operators.test_verify import execute

MONTHS = {"incremental_strategy": "microbatch", "event_time": "day", "batch_size": "month", "begin": "2024-01-01"}
QUARTER = ("2024-01-01", "2024-04-01")


@pytest.fixture
def days(db):
    db.execute("create table src as select n as id, date '2024-01-01' + n as day from generate_series(0, 90) n")


def last_run():
    target = Target("warehouse", "public", "t")
    answers = databases.ask(
        [target], lambda session, found: reader.latest(session, found, reader.Audience(), 1, in_full=True)
    )
    return answers.values[target][0]


def test_a_microbatch_run_records_its_batches_and_which_of_them_its_sql_is_of(days, run):
    sql, start, end = (
        "select * from src /* {{ model.batch.id }} */",
        "2024-01-01T00:00:00+00:00",
        "2024-04-01T00:00:00+00:00",
    )
    run(sql, backfill=QUARTER, **MONTHS)
    assert (last_run().batches, "202401" in last_run().compiled_sql) == (Batches(3, "month", start, end, start), True)
    with pytest.raises(IncrementalError):
        run(sql, backfill=QUARTER, checks=["id < 70"], **MONTHS)
    assert (last_run().batches.shown, "202403" in last_run().compiled_sql) == ("2024-03-01T00:00:00+00:00", True)


@pytest.mark.parametrize("options", [{"checkpoint_column": "day"}, {**MONTHS, "batch_size": "year"}])
def test_a_checkpoint_that_is_a_day_stays_one(days, run, options):
    run(**options)
    assert run(**options).checkpoint_after == date(2024, 3, 31)
    assert (last_run().checkpoint_before, last_run().checkpoint_after) == ("2024-03-31", "2024-03-31")


def test_a_snapshot_counts_keys(db, run, log):
    options = {"materialized": "snapshot", "unique_key": "id", "strategy": "check", "check_cols": "all"}
    db.execute("create table src as select n as id, 0 as v from generate_series(1, 6) n")
    run(**options, hard_deletes="new_record")
    db.execute("update src set v = 1 where id <= 3; delete from src where id = 6")
    db.execute("insert into src select generate_series(7, 10), 0")
    run(**options, hard_deletes="new_record")
    assert db.column("select count(*) from t") == [6 + 8]
    assert last_run().rows_in_words == "9 read, 4 new keys, 3 changed, 1 gone, 2 unchanged"
    assert f"Rows: {last_run().rows_in_words}" in log


def test_a_schema_diff_says_what_a_run_would_do(days, db, run, log, monkeypatch):
    options = {"unique_key": "id", "on_schema_change": "sync_all_columns"}
    run(**options)
    monkeypatch.setattr(SchemaDiffOperator, "log", log)
    with DAG("guarded"):
        model = IncrementalOperator(task_id="m", conn_id="warehouse", target="t", sql="select id from src", **options)
        execute(SchemaDiffOperator(task_id="guard", model=model))
    assert [line for line in log if "column day" in line] == [
        "Schema difference: column day (date) is gone from the query: a run would drop it from the table"
    ]
