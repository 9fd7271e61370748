"""What a dry run says, set beside what the run then does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.model.jinja.template import Template
from airflow_incremental.model.model import Definition
from airflow_incremental.model.windows import Backfill

KEYED = {"unique_key": "id", "checkpoint_column": "at"}


@pytest.fixture(autouse=True)
def source(db):
    db.execute("""create table src as
        select n as id, 'a'::varchar(3) as name, timestamp '2024-03-01' + n * interval '1 day' as at
        from generate_series(1, 3) n""")


def define(sql="select * from src", target="t", backfill=None, **options):
    return Definition(Template.load(sql), target, options, backfill=Backfill.read(backfill))


@pytest.fixture
def plan(hook):
    return lambda *arguments, **options: hook.dry_run(define(*arguments, **options))


def test_it_creates_nothing_and_runs_no_hook(db, plan):
    db.execute("create sequence counter")
    found = plan(
        target="fresh.t", **KEYED, indexes=[{"columns": ["lower(name)"]}], pre_hook="select nextval('counter')"
    )
    assert (found.mode, found.failure) == ("create", None)
    assert found.new_indexes == ["btree (lower(name))", "unique btree (id)", "btree (at)"]
    assert "pre_hook was not run" in found.warnings[0]
    assert db.tables() == ["src"]
    assert db.rows("select to_regnamespace('fresh'), is_called from counter") == [(None, False)]


def test_it_gives_the_checkpoint_and_the_changes_that_the_run_then_has(db, run, plan):
    run(**KEYED)
    db.execute("""create view names as select name from t;
        alter table src alter name type text; update src set name = 'too long', at = '2024-04-01' where id = 1""")
    options = {**KEYED, "lookback": "1 day", "indexes": [{"columns": ["name"]}]}
    found = plan(**options)
    assert (found.checkpoint, found.reads) == ("2024-03-04 00:00:00", "at >= 2024-03-03 00:00:00, and NULLs")
    assert found.in_the_way == ["view public.names, which is dropped and made again"]
    assert found.new_indexes == ["btree (name)"]
    assert db.value("select count(*) from _incremental_runs") == 1
    result = run(**options)
    assert [change.action for change in result.schema_changes] == ["widen"]
    assert (found.mode, found.reason, found.schema_changes) == (result.mode, result.reason, result.schema_changes)


def test_it_says_why_the_run_would_fail(db, run, plan):
    run(incremental_strategy="append")
    db.execute("alter table src drop name")
    found = plan(incremental_strategy="append")
    assert [change.kind for change in found.schema_changes] == ["removed"]
    with pytest.raises(IncrementalError) as caught:
        run(incremental_strategy="append")
    assert str(caught.value) == f"t: {found.failure}"


def test_it_says_how_a_rebuild_would_go(db, run, plan):
    run(**KEYED)
    swapped = plan(**KEYED, full_refresh=True)
    assert (swapped.rebuild, swapped.new_indexes) == ("a new table is built aside and swapped in", [])
    db.execute("create view names as select name from t")
    refilled = plan(**KEYED, full_refresh=True)
    assert refilled.rebuild == "the table is refilled in place"
    assert "view names" in refilled.in_the_way[0]
    assert "protects the table" in plan(**KEYED, full_refresh=True, allow_full_refresh=False).reason
    db.execute("alter table src drop name")
    assert "the view public.names reads it" in plan(**KEYED, full_refresh=True).failure
    with pytest.raises(IncrementalError, match=r"the view public\.names"):
        run(**KEYED, full_refresh=True)


def test_views(db, run, plan):
    run("select id from src", materialized="view")
    db.execute("create view above as select id from t")
    assert plan("select id, name from src", materialized="view").rebuild == "the view is replaced in place"
    for found in (plan("select name, id from src", materialized="view"), plan(materialized="table")):
        assert found.rebuild.startswith("the view is dropped")
        assert found.in_the_way == ["view public.above, which is dropped and made again"]


def test_it_does_not_wait_for_a_run_in_progress(db, run, plan):
    run(**KEYED)
    gate = db.begin("select pg_advisory_xact_lock(1)")
    with ThreadPoolExecutor() as threads, gate:
        running = threads.submit(run, **KEYED, post_hook="select pg_advisory_xact_lock(1)")
        db.wait_for("select count(*) from pg_locks where not granted")
        assert plan(**KEYED).mode == "incremental"
        gate.rollback()
        running.result()


def test_it_names_whoever_keeps_all_readers_out(db, run, plan):
    run(incremental_strategy="append")
    pid = db.begin("lock table t").get_backend_pid()
    with pytest.raises(IncrementalError, match=f"pid {pid} .* on t.\nTry again"):
        plan()


SELF_FILTERING = "select * from src {% if is_incremental() %} where at >= {{ checkpoint }} {% endif %}"


@pytest.mark.parametrize(
    ("sql", "column"),
    [
        ("select * from src", "at"),
        ("select * from src", "id"),
        ("select s.id, s.at as renamed from src s join (values (1), (2)) other(id) using (id)", "renamed"),
        (SELF_FILTERING, "at"),
    ],
)
def test_it_warns_until_the_source_s_checkpoint_has_an_index(db, run, plan, sql, column):
    options = {"unique_key": "id", "checkpoint_column": column}
    assert len(plan(sql, **options).warnings) == (sql != SELF_FILTERING)
    run(sql, **options)
    [warning] = plan(sql, **options).warnings
    assert warning.startswith(f"No index of public.src serves the filter on {column}")
    db.execute("create index on src (at); create index on src (id)")
    assert plan(sql, **options).warnings == []


def test_a_partitioned_source_gets_one_warning(db, plan):
    db.execute("""create table parts (like src) partition by hash (id);
        create table even partition of parts for values with (modulus 2, remainder 0);
        create table odd partition of parts for values with (modulus 2, remainder 1)""")
    [warning] = plan("select * from parts", **KEYED).warnings
    assert "public.parts" in warning


def test_it_warns_of_a_filter_that_comes_too_late(db, plan):
    db.execute("create index on src (at)")
    [warning] = plan("select id, max(at) as at from src group by id", **KEYED).warnings
    assert "only to the query's result" in warning


def test_it_asks_the_source_s_own_planner(db, server, monkeypatch, plan):
    with server.database() as source:
        monkeypatch.setenv("AIRFLOW_CONN_SOURCE", source.url)
        source.execute("create table far as select 1 as id, now() as at")
        [warning] = plan("select * from far", source_conn_id="source", **KEYED).warnings
        assert warning.startswith("No index of public.far")
        source.execute("create index on far (at)")
        assert plan("select * from far", source_conn_id="source", **KEYED).warnings == []


def test_a_backfill(run, plan):
    run(**KEYED)
    found = plan(**KEYED, backfill=("2024-03-02", "2024-03-04"))
    assert (found.mode, found.checkpoint) == ("backfill", None)
    assert found.reads == "at from 2024-03-02 00:00:00+00:00 up to 2024-03-04 00:00:00+00:00"
    assert "is empty" in plan(**KEYED, backfill=("2024-03-04", "2024-03-02")).failure


def test_microbatch(db, hook, run, plan):
    year = db.value("select extract(year from now() at time zone 'UTC')::int")
    sql = "select * from src where at >= '{{ model.batch.event_time_start }}'"
    options = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": "2020-01-01"}

    def reads(first, last):
        start, end = (f"{each}-01-01 00:00:00+00:00" for each in (first, last + 1))
        return f"at from {start} up to {end}, in {last - first + 1} batch"

    found = plan(sql, **options)
    assert found.reads == f"{reads(2020, year)}es of one year"
    assert found.warnings[0].startswith("No index of public.src serves the filter on at")
    assert db.tables() == ["src"]
    run(sql, **options)
    assert plan(sql, **options).reads.startswith(reads(year - 1, year))
    assert f"'{year - 1}-01-01 00:00:00+00:00'" in hook.compile(define(sql, **options)).sql
    assert plan(sql, **options, full_refresh=True).reads.startswith(reads(2020, year))
    window = define(sql, **options, backfill=("2021-06-01", "2021-07-01"))
    assert (hook.dry_run(window).mode, hook.compile(window).mode) == ("backfill", "backfill")
    assert hook.dry_run(window).reads == (
        "at from 2021-06-01 00:00:00+00:00 up to 2021-07-01 00:00:00+00:00, in 1 batch of one year"
    )


def test_a_snapshot_is_never_rebuilt(run, plan):
    options = {"materialized": "snapshot", "unique_key": "id", "strategy": "timestamp", "updated_at": "at"}
    run(**options)
    found = plan(**options, full_refresh=True, hard_deletes="invalidate")
    assert (found.mode, found.strategy, found.rebuild) == ("incremental", "snapshot, by id", None)
    assert (found.schema_changes, found.new_indexes, found.failure) == ([], [], None)
    assert found.also == ["all keys are compared with the source's, for hard_deletes='invalidate'"]


def test_partitions_deletes_and_checks(db, run, plan):
    sql = "select *, false as gone from src"
    run(sql, **KEYED)
    db.execute("create view names as select name from t")
    options = {**KEYED, "deleted_column": "gone", "checks": [{"unique": ["name"]}]}
    options["partition_by"] = {"column": "at", "interval": "month"}
    assert "the table is not partitioned" in plan(sql, **options).failure
    found = plan(sql, **options, full_refresh=True)
    assert found.rebuild == "a new table is built aside and swapped in"
    assert found.in_the_way == ["view public.names, which is dropped and made again"]
    assert found.new_indexes == ["btree (id)", "btree (name)"]
    assert found.also == [
        "rows that have gone set count as deleted",
        "a partition is added for each month of at that has none",
        "the rows must pass 1 check",
    ]


def test_it_names_the_changes_to_indexes_and_logging_that_the_run_then_makes(db, run, plan):
    run(**KEYED)
    unique = "select indexrelid::regclass::text from pg_index where indrelid = 't'::regclass and indisunique"
    options, index = {**KEYED, "incremental_strategy": "delete+insert", "unlogged": True}, db.value(unique)
    found = plan(**options)
    assert found.also == [
        f"the unique index {index} is dropped, since the key may now repeat",
        "the table is made unlogged",
    ]
    assert found.new_indexes == ["btree (id)"]
    run(**options)
    assert (db.rows(unique), db.value("select relpersistence from pg_class where relname = 't'")) == ([], "u")


@pytest.mark.parametrize("mistake", [{"sql": "select id::text, name, at from src"}, {"lookback": 3}])
def test_it_says_why_a_backfill_would_fail(run, plan, mistake):
    run(**KEYED)
    options = {**KEYED, **mistake, "backfill": ("2024-03-02", "2024-03-04")}
    with pytest.raises(IncrementalError) as caught:
        run(**options)
    assert str(caught.value) == f"t: {plan(**options).failure}"
