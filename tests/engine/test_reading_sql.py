"""What a query means decides a run, and not how its text looks."""

from dataclasses import replace

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.engine.task import Task
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition

TASK = Task("dag", "run", "task", -1, 1, "run key", "rebuild key")
OWN_NAMES = ["{{ this }}", "{{ this.schema }}.{{ this.name }}", "PUBLIC.T", "t", "above"]
ASKS_FOR_THE_NEWEST = """select * from src
    {% if is_incremental() and execute %} where id > {{ run_query('select max(id) from t')[0][0] }} {% endif %}"""


@pytest.fixture(autouse=True)
def source(db):
    db.execute("create table src as select n as id, date '2023-12-01' + n as day from generate_series(1, 2) n")


def newer_than(table):
    return f"select * from src {{% if is_incremental() %}} where id > (select max(id) from {table}) {{% endif %}}"


def ids(db, table="t"):
    return db.column(f"select id from {table} order by id")


@pytest.mark.parametrize("sql", [*map(newer_than, OWN_NAMES), newer_than("rows_so_far()"), ASKS_FOR_THE_NEWEST])
def test_a_backfill_does_not_make_a_filter_on_the_table_itself_skip_rows(db, run, sql):
    run(sql, event_time="day")
    db.execute("""create view above as table t;
        create function rows_so_far() returns setof t language plpgsql as 'begin return query table t; end';
        insert into src values (3, '2024-01-05'), (4, '2024-01-01')""")
    run(sql, event_time="day", backfill=("2024-01-01", "2024-01-02"))
    run(sql, event_time="day")
    assert ids(db) == [1, 2, 3, 4]


def test_a_backfill_stays_in_its_window_if_the_filter_is_on_another_table(db, run):
    db.execute("create table other as table src")
    run(newer_than("other"), event_time="day")
    db.execute("insert into src values (3, '2024-01-05'), (4, '2024-01-01')")
    run(newer_than("other"), event_time="day", backfill=("2024-01-01", "2024-01-02"))
    assert ids(db) == [1, 2, 4]


@pytest.mark.parametrize("name", OWN_NAMES[:2])
def test_a_cleared_task_whose_query_reads_its_own_table_runs_again(db, hook, name):
    definition = Definition(Template.load(newer_than(name)), "t", {})
    hook.run(definition, TASK)
    db.execute("insert into src values (3, null)")
    hook.run(definition, TASK)
    assert ids(db) == [1, 2, 3]


@pytest.mark.parametrize(
    "sql",
    [
        "select * from src",
        "select * from public.src -- where id not in (select id from {{ this }})",
        "select *, '{{ this }}' as loaded_into from public.src",
        "select * from public.src {% if is_incremental() %} where exists (table copies.src) {% endif %}",
    ],
)
def test_a_cleared_task_whose_query_only_seems_to_read_its_own_table_appends_once(db, hook, sql):
    for _ in range(2):
        hook.run(Definition(Template.load(sql), "copies.src", {"incremental_strategy": "append"}), TASK)
    assert ids(db, "copies.src") == [1, 2]


def test_a_filter_on_the_table_under_another_spelling_is_pointed_out_and_keeps_batches_in_order(run, log):
    sql = newer_than("{{ this.schema }}.{{ this.name }}")
    assert [bool(run(sql, checkpoint_column="id").warnings) for _ in range(2)] == [False, True]
    batches = {"incremental_strategy": "microbatch", "event_time": "day", "batch_size": "year", "begin": "2023-01-01"}
    run(sql, target="batched", concurrent_batches=2, **batches)
    assert "Batches run one at a time, because the query reads its own table" in log


def test_a_template_s_own_queries_run_once_a_run_and_after_the_pre_hook(db, hook):
    db.execute("create table calls (n int)")
    sql = "{% do run_query('insert into calls table made') %} select * from src"
    options = {"incremental_strategy": "append", "pre_hook": "create temporary table made as select 1"}
    definition = Definition(Template.load(sql), "t", options)
    for run_key in ("first", "second", "second"):
        hook.run(definition, replace(TASK, run_key=run_key))
    assert db.value("select count(*) from calls") == 2


def test_a_backfill_keeps_nothing_that_the_incremental_branch_does(db, run):
    sql = "{% if is_incremental() %} {% do run_query('delete from src') %} {% endif %} select * from src"
    run(sql, event_time="day")
    run(sql, event_time="day", backfill=("2023-12-01", "2024-01-01"))
    assert ids(db, "src") == [1, 2]


def test_batches_are_rendered_for_their_own_windows_only(db, run):
    db.execute("create table rendered (batch text)")
    sql = "{% do run_query('insert into rendered values (' ~ model.batch.id ~ ')') %} select * from src"
    batches = {"incremental_strategy": "microbatch", "event_time": "day", "batch_size": "year", "begin": "2023-01-01"}
    run(sql, backfill=("2023-01-01", "2024-01-01"), **batches)
    assert db.column("select distinct batch from rendered") == ["2023"]


def test_a_run_s_date_in_the_incremental_branch_alone_lets_old_rows_in(db, hook):
    sql = "select * from src {% if is_incremental() %} where day < '{{ ds }}' {% endif %}"
    options = {"unique_key": "id", "checkpoint_column": "id"}
    for ds, rows in (("2024-01-01", "(3, '2024-02-15'), (4, '2024-01-15')"), ("2024-02-01", "(5, null)")):
        hook.run(Definition(Template.load(sql), "t", options, context={"ds": ds}))
        db.execute(f"insert into src values {rows}")
    hook.run(Definition(Template.load(sql), "t", options, context={"ds": "2024-03-01"}))
    assert ids(db) == [1, 2, 3, 4]


@pytest.mark.parametrize("source_conn_id", [None, "other"])
def test_a_bound_on_another_table_s_namesake_of_the_checkpoint_lets_old_rows_in(db, hook, monkeypatch, source_conn_id):
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", db.url)
    db.execute("""
        create table orders (id, cid, updated_at) as values (1, 1, date '2024-01-01'), (2, 2, date '2024-01-02');
        create table customers (cid, updated_at) as values (1, date '2024-02-10'), (2, date '2024-01-01')""")
    sql = "select o.* from orders o join customers c using (cid) where c.updated_at < '{{ ds }}'"
    options = {"unique_key": "id", "checkpoint_column": "updated_at", "source_conn_id": source_conn_id}
    for ds, expected in (("2024-02-01", [2]), ("2024-03-01", [1, 2])):
        hook.run(Definition(Template.load(sql), "t", options, context={"ds": ds}))
        assert ids(db) == expected


@pytest.mark.parametrize("comment", ["-- where id >= {{ checkpoint }}\n", "/* {{ checkpoint }} */"])
def test_the_checkpoint_in_a_comment_leaves_the_filter_on(app, pull, comment):
    app.execute("create table numbers (id integer);\n insert into numbers values (1), (2), (3)")
    sql = f"select id, id as line3 from numbers {{% if is_incremental() %}} {comment} {{% endif %}}"
    assert [pull(sql, checkpoint_column="id").rows_read for _ in range(2)] == [3, 1]


def test_the_checkpoint_in_a_comment_and_in_the_query_is_the_query_s_own_filter(run):
    in_comment = "select * from src {% if is_incremental() %} /* {{ checkpoint }} */ {% endif %}"
    own = in_comment.replace("*/", "*/ where id >= {{ checkpoint }} - 1")
    assert [run(own, checkpoint_column="id").rows_read for _ in range(2)] == [2, 2]
    assert [run(in_comment, "u", checkpoint_column="id").rows_read for _ in range(2)] == [2, 1]


@pytest.mark.parametrize("statement", ["end", "select 1; END", "prepare transaction $$x$$"])
@pytest.mark.parametrize("place", ["template", "hook"])
def test_nothing_commits_half_a_run(db, run, place, statement):
    query = f"{{% do run_query('{statement}') %}} select 1 / 0 as id"
    options = {"sql": query} if place == "template" else {"post_hook": [statement, "select 1 / 0"]}
    with pytest.raises(IncrementalError, match=r"would end the run's transaction|division by zero"):
        run(pre_hook="delete from src", incremental_strategy="append", **options)
    assert ids(db, "src") == [1, 2]


def test_a_function_s_body_may_end(db, run):
    create = "create or replace function {}() returns int begin atomic select 7; end"
    run(
        f"{{% do run_query('{create.format('early')}') %}} select early() as id",
        post_hook=create.format("late"),
        incremental_strategy="append",
    )
    assert (ids(db), db.value("select late()")) == ([7], 7)


@pytest.mark.parametrize("name", ["picked", "query", "listed", "model", "selected", "q"])
def test_a_remote_table_may_have_any_name(db, app, pull, name):
    app.execute(f"create table {name} (id integer, v integer);\n insert into {name} values (1, 1), (1, 2), (2, 3)")
    options = {"incremental_strategy": "delete+insert", "unique_key": "id", "checkpoint_column": "v"}
    pull(f"select * from {name}", **options)
    app.execute(f"insert into {name} values (1, 4)")
    pull(f"select * from {name}", **options)
    assert db.rows("select * from t order by v") == [(1, 1), (1, 2), (2, 3), (1, 4)]
