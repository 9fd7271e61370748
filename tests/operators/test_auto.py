"""What the operators and the DAG's params ask of an auto model."""

import pytest
from airflow.sdk import DAG

from airflow_incremental import IncrementalError, IncrementalOperator
from airflow_incremental.cli import loading
from airflow_incremental.internals import manual_run

WINDOW = {"backfill_start": "2024-01-01", "backfill_end": "2024-01-02"}


@pytest.fixture
def define(db, hook):
    """The model of a task whose table is built, as a DAG run with this conf sees it."""
    db.execute("create table src as select 1 as id, date '2024-06-01' as day")

    def definition(conf, **options):
        with DAG("shop") as dag:
            task = IncrementalOperator(task_id="t", target="t", sql="table src", incremental_strategy="auto", **options)
        return loading.define(task, manual_run(dag, None, conf))[1]

    hook.run(definition({}))
    return definition


def test_the_full_refresh_param_rebuilds_and_the_next_run_builds_on_that(hook, define):
    rebuilt = hook.run(define({"full_refresh": True}))
    assert (rebuilt.mode, rebuilt.method) == ("full_refresh", "full")
    assert hook.run(define({})).method == "skipped"


@pytest.mark.parametrize("options", [{}, {"event_time": "day"}])
def test_a_backfill_of_the_whole_dag_is_an_ordinary_run(db, hook, define, options):
    db.execute("insert into src values (2, '2024-07-01')")
    assert hook.run(define(WINDOW, **options)).mode == "incremental"
    assert db.column("select id from t order by 1") == [1, 2]


@pytest.mark.parametrize("options", [{}, {"event_time": "day"}])
def test_a_backfill_that_names_the_model_is_refused(hook, define, options):
    with pytest.raises(IncrementalError, match="backfill"):
        hook.run(define({**WINDOW, "backfill_models": ["t"]}, **options))


def test_the_schema_diff_gives_the_changes_and_leaves_them_to_the_run(db, hook, define):
    assert hook.diff(define({})).changes == []
    db.execute("alter table src add note text, drop day; insert into src values (2, 'new')")
    diff = hook.diff(define({}))
    assert (diff.added, diff.removed, diff.failure, diff.is_fresh_start) == (["note"], ["day"], None, False)
    assert list(db.types()) == ["id", "day"]
    hook.run(define({}))
    assert db.rows("table t order by 1") == [(1, None), (2, "new")]


def test_the_schema_diff_consumes_no_changes(db, hook, define):
    db.execute("insert into src values (2)")
    hook.diff(define({}))
    assert hook.run(define({})).source_changes == {"public.src": 1}


def test_an_option_that_auto_cannot_honour_fails_when_the_dag_is_parsed():
    with pytest.raises(IncrementalError, match="checkpoint_column cannot be used with incremental_strategy='auto'"):
        IncrementalOperator(
            task_id="t", target="t", sql="table src", incremental_strategy="auto", checkpoint_column="a"
        )
