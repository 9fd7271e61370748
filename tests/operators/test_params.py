"""What the Trigger form's fields ask of tasks outside a project."""

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from airflow_incremental import IncrementalError, IncrementalOperator
from airflow_incremental.cli import loading
from airflow_incremental.internals import manual_run

YEAR = {"backfill_start": "2024-01-01", "backfill_end": "2025-01-01"}


def model(name, **options):
    return IncrementalOperator(task_id=name, target=name, sql="select 1 as id", unique_key="id", **options)


def define(task, conf):
    return loading.define(task, manual_run(task.dag, None, conf))[1]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [("a c", "ac"), ("+b", "ab"), ("b+", "bcd"), ("a+1", "ab"), ("1+c+", "bcd"), ("@c", "abcdx"), ("a+,+c", "abc")],
)
def test_selectors_follow_the_dag_past_other_tasks(entry, expected):
    with DAG("shop"):
        tasks = {name: model(name) for name in "abcdx"}
        tasks["a"] >> EmptyOperator(task_id="between") >> tasks["b"] >> tasks["c"] >> tasks["d"] << tasks["x"]
    conf = {"full_refresh_models": entry}
    assert "".join(name for name, task in tasks.items() if define(task, conf).arguments["full_refresh"]) == expected


@pytest.mark.parametrize(("declared", "start"), [({}, "2024-01-01"), (YEAR, "2024-03-01")])
def test_a_task_keeps_its_own_window_only_if_the_dag_declares_the_dates(declared, start):
    with DAG("shop", params=declared):
        task = model("a", backfill=("2024-03-01", "2024-04-01"))
    assert define(task, YEAR).backfill.start == start


def test_half_a_window_is_refused_under_the_form_s_labels():
    with DAG("shop"):
        task = model("a")
    with pytest.raises(IncrementalError, match=r'"Backfill from" \(backfill_start\) and "Backfill up to"'):
        define(task, {"backfill_start": "2024-01-01"})
