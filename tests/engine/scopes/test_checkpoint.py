"""With checkpoint_column, every row arrives, once."""

from datetime import date, datetime, timedelta, timezone
from functools import partial
from threading import Thread

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from tests.support.margin import close_margin

pytestmark = pytest.mark.repeat_remotely

# A transaction that can be seen is waited for however long it takes. The margin would hide a fault in that.
NO_MARGIN = {"lookback": 0}
STRATEGIES = {
    "append": {},
    "merge": {"unique_key": "id"},
    "delete+insert": {"unique_key": "id", "incremental_strategy": "delete+insert"},
}


@pytest.fixture(params=STRATEGIES)
def load(request, run):
    return lambda sql="select * from src", **options: run(
        sql, **{"checkpoint_column": "at", **STRATEGIES[request.param], **options}
    )


@pytest.fixture
def src(db):
    db.execute("create table src (id int, at timestamptz)")
    db.execute("insert into src select n, timestamptz '2024-01-01Z' + n * interval '24h' from generate_series(1, 5) n")


def day(n):
    return datetime(2024, 1, 1, tzinfo=timezone.utc) + timedelta(days=n)


def assert_mirrors_source(db):
    assert db.rows("select * from t order by 1, 2") == db.rows("select * from src order by 1, 2")


def test_a_run_reads_from_the_checkpoint_on(db, src, load, hook):
    assert hook.get_checkpoint(target="t", column="at") is None
    assert (load().checkpoint_after, hook.get_checkpoint(target="t", column="at")) == (day(5), day(5))
    db.execute("insert into src values (6, %s)", [day(6)])
    result = load()
    assert (result.checkpoint_before, result.checkpoint_after) == (day(5), day(6))
    assert (result.rows_read, result.rows_inserted, result.rows_unchanged) == (2, 1, 1)
    assert_mirrors_source(db)


def test_a_row_that_ties_arrives_once(db, src, load):
    load()
    db.execute("insert into src values (6, %s)", [day(5)])
    assert [load().rows_inserted for _ in range(2)] == [1, 0]
    assert_mirrors_source(db)


def test_true_twins_survive_without_a_key(db, src, run):
    db.execute("insert into src values (5, %s)", [day(5)])
    run(checkpoint_column="at")
    db.execute("insert into src values (5, %s)", [day(5)])
    assert [run(checkpoint_column="at").rows_inserted for _ in range(2)] == [1, 0]
    assert db.value("select count(*) from t where id = 5") == 3


def test_a_changed_row_without_a_key_fails_rather_than_doubles(db, src, run):
    run(checkpoint_column="at")
    db.execute("update src set id = 50 where id = 5")
    with pytest.raises(IncrementalError, match="Set unique_key"):
        run(checkpoint_column="at")
    assert db.value("select count(*) from t") == 5


def test_matching_by_value_ignores_columns_added_since(db, src, run):
    options = {"checkpoint_column": "at", "on_schema_change": "append_new_columns"}
    run(**options)
    for column in ("a", "b"):
        db.execute(f"alter table src add {column} text default 'x'; insert into src (id, at) values (9, %s)", [day(5)])
        assert [run(**options).rows_inserted for _ in range(2)] == [1, 0]
    db.execute("drop table _incremental_runs")
    assert run(**options).rows_inserted == 0


def test_a_null_that_became_a_value_in_an_original_column_is_a_change(db, run):
    db.execute("create table src as select 1 as at, null::text as note")
    run(checkpoint_column="at")
    db.execute("update src set note = 'x'")
    with pytest.raises(IncrementalError, match="Set unique_key"):
        run(checkpoint_column="at")


@pytest.fixture(params=["superuser", "plain role"])
def any_role(request, db, make_role, monkeypatch):
    """A plain role is not shown when other roles' transactions began."""
    if request.param == "plain role":
        role = make_role()
        db.execute(f"grant all on schema public to {role}; alter default privileges grant select on tables to {role}")
        monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(role))


@pytest.mark.parametrize(
    "stamp", ["timestamptz default now()", "timestamp default timezone('utc', now())", "bigserial"]
)
def test_a_late_commit_arrives(db, any_role, load, stamp):
    load = partial(load, **NO_MARGIN)
    db.execute(f"create table src (id int, at {stamp}); insert into src values (1)")
    load()
    late = db.begin("insert into src values (2)")
    for n in (3, 4):
        db.execute(f"insert into src values ({n})")
        load()
    late.commit()
    load()
    assert_mirrors_source(db)
    db.execute("insert into src values (5)")
    load()
    assert load().rows_read < 5


def test_a_transaction_that_took_its_time_before_it_wrote(db, any_role, run):
    run = partial(run, **NO_MARGIN)
    db.execute("create table src (id int, at timestamptz default now()); insert into src values (1)")
    late = db.begin("select 1")
    db.execute("select pg_sleep(0.3); commit")
    db.execute("insert into src values (3)")
    db.execute("select pg_sleep(0.3)")
    run(checkpoint_column="at")
    late.cursor().execute("insert into src values (2)")
    late.commit()
    run(checkpoint_column="at")
    assert_mirrors_source(db)


def test_the_checkpoint_moves_on_while_transactions_overlap_without_end(db, run, hook):
    run = partial(run, **NO_MARGIN)
    db.execute("create table src (id int, at bigserial); insert into src values (0)")
    run(checkpoint_column="at")
    previous = db.begin("insert into src values (1)")
    for _ in range(4):
        following = db.begin("insert into src values (1)")
        db.execute("insert into src values (2)")
        previous.commit()
        run(checkpoint_column="at")
        previous = following
    assert hook.get_checkpoint(target="t", column="at") == 8
    previous.commit()
    run(checkpoint_column="at")
    assert_mirrors_source(db)


def test_an_empty_first_load_and_a_truncated_target(db, load):
    db.execute("create table src (id int, at int)")
    load()
    db.execute("insert into src values (1, 1), (2, 2)")
    assert load().mode == "create"
    db.execute("truncate t")
    assert load().rows_inserted == 2


def test_null_checkpoints_are_always_read(db, src, load):
    load()
    db.execute("insert into src values (6, null)")
    assert [load().rows_inserted for _ in range(2)] == [1, 0]
    assert_mirrors_source(db)


def test_a_null_stamped_row_does_not_replace_a_stamped_one(db, src, run):
    run(checkpoint_column="at", unique_key="id")
    db.execute("insert into src values (1, null)")
    run(checkpoint_column="at", unique_key="id")
    assert db.rows("select * from t where id = 1") == [(1, day(1))]


def test_a_row_from_the_future_does_not_move_the_checkpoint(db, src, load):
    db.execute("insert into src values (6, '2999-01-01'), (7, 'infinity')")
    assert load().checkpoint_after == day(5)
    db.execute("insert into src values (8, %s)", [day(6)])
    assert load().rows_inserted == 1
    assert_mirrors_source(db)


def test_newest_rows_deleted_by_hand_come_back(db, src, load, hook):
    load()
    db.execute("delete from t where id > 2")
    assert hook.get_checkpoint(target="t", column="at") == day(2)
    load()
    assert_mirrors_source(db)


def test_losing_the_history_costs_one_full_read(db, src, load):
    load()
    db.execute("drop table _incremental_runs; insert into src values (0, %s)", [day(0)])
    assert [load().rows_read for _ in range(2)] == [6, 1]
    assert_mirrors_source(db)


def test_taking_over_a_table_that_something_else_built(db, src, load):
    db.execute("create table t as select * from src where id <> 2")
    oid = db.value("select 't'::regclass::oid")
    assert load().mode == "incremental"
    assert_mirrors_source(db)
    assert db.value("select 't'::regclass::oid") == oid


def test_a_changed_query_is_read_whole_once(db, src, load):
    load("select * from src where id > {{ var('low') }}", vars={"low": 3})
    assert load("select *\n  from src -- a comment\n where id > {{ var('low') }};", vars={"low": 3}).rows_read == 1
    load("select * from src where id > {{ var('low') }}", vars={"low": 0})
    assert_mirrors_source(db)


def test_a_query_that_differs_on_every_run_still_resumes(db, src, load):
    sql = "select * from src where at < '{{ run_started_at }}'"
    assert [load(sql).rows_read for _ in range(2)] == [5, 1]


@pytest.mark.parametrize(
    ("sql", "read", "stored"),
    [
        ("select *, '{{ ds }}' as loaded_on from src", 1, 5),
        ("select * from src where src.at <= '{{ ds }}T00:00Z'::timestamptz + '2 days'", 1, 5),
        ("select * from src where at = '{{ ds }}T00:00Z'", 1, 2),
    ],
)
def test_a_run_s_date_counts_as_a_change_only_where_it_picks_other_rows(db, src, hook, sql, read, stored):
    for ds in ("2024-01-05", "2024-01-04"):
        options = {"unique_key": "id", "checkpoint_column": "at"}
        result = hook.run(Definition(Template.load(sql), "t", options, context={"ds": ds}))
    assert (result.rows_read, db.value("select count(*) from t")) == (read, stored)


def test_a_changed_checkpoint_column_is_read_whole_once(db, src, load):
    load()
    db.execute("insert into src values (0, %s)", [day(0)])
    load(checkpoint_column="id")
    assert_mirrors_source(db)


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("date", ["2024-01-01", "2024-01-02", "2024-01-03"], date(2024, 1, 2)),
        ("timestamp", [f"2024-03-10 02:30:00.00000{n}" for n in (1, 2, 3)], datetime(2024, 3, 10, 2, 30, 0, 2)),
        ("timestamptz", [f"2024-01-01 00:00:00.00000{n}+00" for n in (1, 2, 3)], day(0) + timedelta(microseconds=2)),
        ("bigint", [str(2**53 + n) for n in (0, 1, 2)], 2**53 + 1),
        ("text", ["a", "b'\\ %s :x", "c"], "b'\\ %s :x"),
        ("float8", ["0.1", "0.30000000000000004", "0.3000000000000001"], 0.30000000000000004),
    ],
)
def test_values_keep_type_and_precision_in_any_session(db, run, monkeypatch, kind, values, expected):
    db.execute(f"create table src (id serial, at {kind})")
    db.execute("insert into src (at) values (%s), (%s)", values[:2])
    monkeypatch.setenv("PGOPTIONS", "-c timezone=Asia/Kathmandu -c datestyle=SQL,DMY -c extra_float_digits=-3")
    assert run(checkpoint_column="at").checkpoint_after == expected
    db.execute("insert into src (at) values (%s)", values[2:])
    close_margin(db)
    monkeypatch.setenv("PGOPTIONS", "-c timezone=America/Los_Angeles -c standard_conforming_strings=off")
    result = run(checkpoint_column="at")
    assert (result.checkpoint_before, result.rows_read, result.rows_inserted) == (expected, 2, 1)


def test_a_checkpoint_that_sorts_differently_in_the_table_loses_nothing(db, run):
    db.execute("create table t (id int, at text); create table src as select 1 as id, 9 as at")
    run(checkpoint_column="at", unique_key="id")
    db.execute("insert into src values (2, 10)")
    assert "sorts differently" in run(checkpoint_column="at", unique_key="id").warnings[0]
    assert db.column("select at from t order by id") == ["9", "10"]


@pytest.mark.parametrize("lookback", [timedelta(days=2), "2 days", "1 day 24 hours"])
def test_lookback_reads_behind_the_checkpoint(db, src, load, lookback):
    load(lookback=lookback)
    assert load(lookback=lookback).rows_read == 3


def test_lookback_by_number_and_on_dates(db, run):
    db.execute("create table src as select n as id, date '2024-01-01' + n as day from generate_series(1, 9) n")
    for target, options in {"a": ("id", 2), "b": ("day", "2 days")}.items():
        reads = [run(target=target, checkpoint_column=options[0], lookback=options[1]).rows_read for _ in range(2)]
        assert reads == [9, 3]


@pytest.mark.parametrize(("column", "lookback", "remedy"), [("at", 3, "'3 days'"), ("id", "3 days", "a number")])
def test_a_lookback_of_the_wrong_kind_fails_on_the_first_load(src, run, column, lookback, remedy):
    with pytest.raises(IncrementalError, match=remedy):
        run(checkpoint_column=column, lookback=lookback)


def test_checkpoint_outside_is_incremental_is_an_error(src, run):
    with pytest.raises(IncrementalError, match=r"inside \{% if is_incremental"):
        run("select * from src where at >= {{ checkpoint }}", checkpoint_column="at")


def test_a_model_that_filters_itself_is_read_whole_without_a_resume_point(db, src, run):
    sql = "select * from src {% if is_incremental() %} where at >= {{ checkpoint }} {% endif %}"
    options = {"checkpoint_column": "at", "unique_key": "id"}
    assert [run(sql, **options).rows_read for _ in range(2)] == [5, 2]
    db.execute("drop table _incremental_runs; delete from src where id = 1")
    result = run(sql, **options)
    assert (result.mode, result.rows_read, db.value("select count(*) from t")) == ("incremental", 4, 5)


@pytest.mark.needs_one_database
def test_a_pre_hook_that_deletes_new_rows_has_them_read_again(db, src, load):
    load()
    load(pre_hook="delete from {{ this }} where id > 2")
    assert_mirrors_source(db)


def test_a_late_commit_from_the_second_transaction_of_a_script(db, run):
    run = partial(run, **NO_MARGIN)
    # Statements sent as one string share their now(), even across a COMMIT.
    db.execute("create table src (id int, at timestamptz default now()); insert into src values (0, '2024-01-01')")
    gates = [db.begin(f"select pg_advisory_xact_lock({n})") for n in (1, 2)]
    script = "".join(f"begin; insert into src values ({n}); select pg_advisory_xact_lock({n}); commit;" for n in (1, 2))
    writer = Thread(target=db.connect(autocommit=True).cursor().execute, args=[script])
    writer.start()
    for n, gate in enumerate(gates, start=1):
        db.wait_for(f"select count(*) from pg_locks where locktype = 'advisory' and objid = {n} and not granted")
        db.execute("insert into src values (3)")
        db.execute("select pg_sleep(0.3)")
        run(checkpoint_column="at")
        gate.close()
    writer.join()
    run(checkpoint_column="at")
    assert_mirrors_source(db)


@pytest.mark.parametrize(
    "rebuild", ["drop table t; create table t as select * from src", "truncate t; insert into t select * from src"]
)
def test_a_table_that_something_else_filled_anew_is_read_whole_once(db, src, load, rebuild):
    load()
    db.execute(rebuild + " where id in (1, 5)")
    assert [load().rows_read for _ in range(2)] == [5, 1]
    assert_mirrors_source(db)


def test_a_corrected_key_brings_back_the_rows_that_the_old_one_collapsed(db, run):
    db.execute("create table src as select * from (values (1, 'eu', 1), (1, 'us', 2), (2, 'eu', 3)) v(id, region, at)")
    for key in ("id", "id, region"):
        run(unique_key=key, checkpoint_column="at")
    assert_mirrors_source(db)


@pytest.mark.parametrize("kind", ["numeric(5,1)", "numeric", "float8"])
def test_nan_does_not_move_the_checkpoint(db, load, kind):
    db.execute(f"create table src (id int, at {kind}); insert into src values (1, 1), (2, 'NaN')")
    load()
    db.execute("insert into src values (3, 3)")
    assert load().rows_inserted == 1


@pytest.mark.parametrize("value", ["date '0044-03-15 BC'", "'ab'::bytea", "gen_random_uuid()"])
def test_a_checkpoint_that_python_has_no_type_for_is_given_as_text(db, load, value):
    db.execute(f"create table src as select 1 as id, {value} as at")
    load()
    assert load().to_json()["checkpoint_before"] == db.value("select at::text from src")


def test_a_null_stamped_row_stays_outdated_when_the_checkpoint_is_not_updated(db, run):
    db.execute("create table src (id int, v text, at int); insert into src values (1, 'old', null)")
    for row in ("(1, 'new', 2)", "(2, 'x', 3)", "(3, 'x', 4)", "(4, 'x', 5)"):
        run(unique_key="id", checkpoint_column="at", merge_update_columns=["v"])
        db.execute(f"insert into src values {row}")
    assert db.value("select v from t where id = 1") == "new"


def test_matching_by_value_survives_a_restore_a_returning_column_and_widening(db, run):
    options = {"checkpoint_column": "at", "on_schema_change": "append_new_columns"}
    db.execute("create table src as select 1 as at, 'x' as note, array[1.5]::numeric(5,2)[] as list")
    run(**options)
    db.execute("insert into src values (1, 'y', '{2}')")
    run("select at, list from src", **options)
    db.execute("create table copy as table t; drop table t; alter table copy rename to t")
    db.execute("alter table src alter list type numeric(7,4)[]")
    assert run(**options).rows_inserted == 0
