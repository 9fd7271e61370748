"""What a dry run says, set beside what the run then does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.model.model import Definition
from airflow_incremental.model.template import Template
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
    run()
    db.execute("alter table src drop name")
    found = plan()
    assert [change.kind for change in found.schema_changes] == ["removed"]
    with pytest.raises(IncrementalError) as caught:
        run()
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
    with ThreadPoolExecutor() as threads:
        running = threads.submit(run, **KEYED, post_hook="select pg_advisory_xact_lock(1)")
        db.wait_for("select count(*) from pg_locks where not granted")
        assert plan(**KEYED).mode == "incremental"
        gate.rollback()
        running.result()


def test_it_names_whoever_keeps_all_readers_out(db, run, plan):
    run()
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
