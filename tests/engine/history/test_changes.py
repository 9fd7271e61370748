"""Which runs count as a change of their table, and so send an asset event."""

from dataclasses import replace

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.engine.task import Task
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition

TASK = Task("dag", "run", "task", -1, 1, "run key", "rebuild key")
KEYED = {"unique_key": "id"}


@pytest.fixture(autouse=True)
def source(db):
    db.execute("create table src as select 1 as id, 'a'::text as name, date '2021-06-01' as day")


@pytest.mark.parametrize(
    ("between", "options", "expected"),
    [
        ("select", {}, False),
        ("update src set name = 'b'", {}, True),
        ("update src set id = 0; insert into t table src", {"hard_deletes": "delete"}, True),
        ("alter table src add extra int", {}, False),
        ("alter table src add extra int", {"on_schema_change": "append_new_columns"}, True),
        ("alter table src drop name", {"on_schema_change": "append_new_columns"}, False),
        ("alter table src drop name", {"on_schema_change": "sync_all_columns"}, True),
        ("select", {"full_refresh": True}, True),
        ("truncate src", {"full_refresh": True, "allow_empty": True}, True),
        ("create view above as table t", {"full_refresh": True}, False),
        ("truncate src, t", {}, False),
    ],
)
def test_a_second_run(db, hook, run, between, options, expected):
    run(**KEYED)
    first = hook.changes_since(None, TASK)
    db.execute(between)
    run(**KEYED, **options)
    assert (hook.changes_since(first.until, TASK) is not None) == expected


@pytest.mark.parametrize(
    ("between", "sql", "expected"),
    [
        ("select", "select id from src", False),
        ("update src set name = 'b'", "select id from src where name < 'z'", False),
        ("select", "select id from src where random() < 2", False),
        ("update src set name = 'b'", "select id from src where name > 'z'", False),
        ("update src set id = 2", "select id from src", True),
        ("truncate src", "select id from src", True),
        ("alter table src add extra int", "select * from src", True),
    ],
)
def test_an_auto_run_counts_only_if_it_wrote_something(db, hook, run, between, sql, expected):
    run(sql, incremental_strategy="auto")
    since = db.value("select now()")
    db.execute(between)
    run(sql, incremental_strategy="auto")
    assert (hook.changes_since(since, TASK) is not None) == expected


def test_every_run_of_a_view_counts(hook, run):
    run(materialized="view")
    first = hook.changes_since(None, TASK)
    run(materialized="view")
    assert hook.changes_since(first.until, TASK).until > first.until


def test_a_try_s_own_change_counts_even_if_a_later_one_has_been_announced(db, hook):
    hook.run(Definition(Template.load("select * from src"), "t", {"incremental_strategy": "append"}), TASK)
    later = db.value("select now()")
    assert hook.changes_since(later, TASK).counts["rows_inserted"] == 1
    assert hook.changes_since(later, replace(TASK, try_number=2)) is None


def test_the_batches_of_a_failed_run_count_once(db, hook, run):
    options = {"incremental_strategy": "microbatch", "event_time": "day", "batch_size": "year", "begin": "2021-01-01"}
    sql = "select id / id as one, day from src"
    db.execute("insert into src values (0, 'fails', '2022-06-01')")
    with pytest.raises(IncrementalError, match="batch 2"):
        run(sql, **options)
    db.execute("delete from src where id = 0")
    assert run(sql, **options).rows_inserted == 0
    missed = hook.changes_since(None, TASK)
    assert missed.counts["rows_inserted"] == 1
    db.execute("insert into src values (2, 'new', current_date)")
    run(sql, **options)
    assert hook.changes_since(missed.until, TASK).counts["rows_inserted"] == 1


def test_a_run_and_the_question_after_it_can_share_a_connection(db, hook, run):
    with hook.connected():
        run("select pg_backend_pid() as pid", incremental_strategy="append")
        assert hook.changes_since(None, TASK).counts["rows_inserted"] == 1
        assert db.value("select query ~ 'changing' from pg_stat_activity join t using (pid)")
