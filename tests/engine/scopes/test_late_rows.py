"""Rows that turn up behind the checkpoint, with no lookback set."""

from datetime import timedelta
from functools import partial

import pytest

from airflow_incremental import IncrementalError
from airflow_incremental.engine.scopes import margin
from airflow_incremental.engine.scopes.comparison import Comparison
from airflow_incremental.postgres.locks import RUN_LOCK_CLASS
from tests.support.margin import close_margin, let_time_pass

pytestmark = pytest.mark.repeat_remotely

STRATEGIES = {
    "append": {},
    "merge": {"unique_key": "id"},
    "delete+insert": {"unique_key": "id", "incremental_strategy": "delete+insert"},
}
# One is compared with the table, and the others are read again.
QUERIES = {
    "plain": "select * from src",
    "ranked": "select distinct on (id) * from src order by id, at desc",
    "own filter": "select * from src {% if is_incremental() %} where at >= {{ checkpoint }} {% endif %}",
}


@pytest.fixture(params=STRATEGIES)
def load(request, run):
    return lambda sql="select * from src", **options: run(
        sql, **{"checkpoint_column": "at", **STRATEGIES[request.param], **options}
    )


@pytest.fixture
def few_rows(monkeypatch):
    """Small tables are all within the rows that are always compared, which would hide every other fault."""
    monkeypatch.setattr(margin, "NEWEST_COMPARED", 2)
    monkeypatch.setattr(margin, "_NEWEST_READ", 2)


def fill(db, kind, at, count=30):
    db.execute(f"create table src (id int, at {kind}, note text default gen_random_uuid())")
    add(db, at, 1, count)


def add(db, at, first, last=None):
    db.execute(f"insert into src (id, at) select n, {at} from generate_series({first}, {last or first}) n")


def assert_mirrors_source(db):
    assert db.rows("select * from t order by 1, 2") == db.rows("select * from src order by 1, 2")


@pytest.mark.parametrize("query", QUERIES)
def test_a_stamp_from_a_slow_clock_arrives_however_long_the_next_run_takes_to_come(db, few_rows, load, query):
    fill(db, "timestamptz", "now() - n * interval '1 minute'")
    load(QUERIES[query])
    let_time_pass(db, 14)
    load(QUERIES[query])
    add(db, "now() - interval '14.5 minutes'", 31)
    let_time_pass(db, 24 * 60)
    assert load(QUERIES[query]).rows_inserted == 1
    assert_mirrors_source(db)
    assert load(QUERIES[query]).rows_read == 1


def test_an_update_whose_stamp_steps_back_arrives(db, run):
    fill(db, "timestamptz", "now() - n * interval '1 second'")
    run(checkpoint_column="at", unique_key="id")
    for number in (1, 5):
        db.execute(f"update src set note = 'new', at = at - interval '2.5 seconds' where id = {number}")
        assert run(checkpoint_column="at", unique_key="id").rows_updated == 1
    assert_mirrors_source(db)


def test_a_late_row_is_not_hidden_by_one_that_has_left_the_same_value(db, run):
    fill(db, "timestamptz", "timestamptz '2024-01-01Z' + n / 10 * interval '1 second'")
    run(checkpoint_column="at", unique_key="id")
    db.execute("insert into src select 31, at from src where id = 15; update src set at = now() where id = 15")
    run(checkpoint_column="at", unique_key="id")
    assert_mirrors_source(db)


def test_rows_that_were_changed_deleted_or_superseded_are_no_reason_to_read_the_margin(db, run):
    options = {"checkpoint_column": "at", "unique_key": "id", "deleted_column": "gone"}
    sql = "select *, id = 20 as gone from src"
    fill(db, "timestamptz", "timestamptz '2024-01-01Z' + n * interval '1 second'")
    add(db, "timestamptz '2024-01-01Z'", 9)
    run(sql, **options)
    db.execute("delete from src where id = 3; update src set at = '2024-01-02Z' where id = 4")
    assert run(sql, **options).rows_read == 2


def test_a_late_row_does_not_replace_a_newer_one_of_its_key(db, run):
    fill(db, "int", "2 * n")
    run(checkpoint_column="at", unique_key="id")
    db.execute("insert into src values (20, 11, 'older'), (31, 9, 'late')")
    run(checkpoint_column="at", unique_key="id")
    assert db.rows("table src except table t") == [(20, 11, "older")]


def test_an_append_keeps_the_rows_that_changed_behind_its_checkpoint(db, run):
    fill(db, "int", "2 * n")
    run(checkpoint_column="at")
    db.execute("update src set note = 'edited' where id = 20; insert into src values (31, 9, 'late')")
    assert run(checkpoint_column="at").rows_inserted == 1
    assert db.rows("table src except table t") == [(20, 40, "edited")]


def test_a_late_row_reaches_a_total_whose_checkpoint_it_does_not_change(db, run):
    sql = """select date_trunc('hour', at) as hour, count(*) from src
        {% if is_incremental() %} where at >= {{ checkpoint }} {% endif %} group by 1"""
    fill(db, "timestamptz", "timestamptz '2024-01-01Z' + n * interval '10 minutes'")
    run(sql, checkpoint_column="hour", unique_key="hour")
    add(db, "timestamptz '2024-01-01 04:59:59Z'", 31)
    run(sql, checkpoint_column="hour", unique_key="hour")
    assert db.column("select count from t order by hour") == [5, 6, 6, 6, 7, 1]


@pytest.mark.parametrize("query", QUERIES)
def test_ids_from_a_sequence_with_a_cache_arrive(db, few_rows, load, query):
    db.execute("create sequence ids cache 20; create table src (id serial, at bigint default nextval('ids'))")
    first, second = (db.connect(autocommit=True).cursor() for _ in range(2))
    first.execute("select nextval('ids')")
    for writer in (second, first, second, first):
        writer.execute("insert into src select from generate_series(1, 5)")
        load(QUERIES[query])
        assert_mirrors_source(db)


def test_a_checksum_tells_late_ids_from_deleted_ones_with_the_same_sum(db, few_rows, load, monkeypatch):
    monkeypatch.setattr(margin, "MANY_ROWS", 0)
    monkeypatch.setattr(margin, "MAX_ROWS", 20)
    fill(db, "int", "n")
    db.execute("delete from src where id in (24, 26)")
    load()
    assert load().rows_read == 1
    db.execute("delete from src where id in (23, 27); insert into src values (24, 24), (26, 26)")
    assert load().rows_inserted == 2


@pytest.mark.parametrize("late", [0, 10, 29])
@pytest.mark.parametrize("index", ["unique index on src (at)", "index on src (at)", "unique index on src (at, note)"])
def test_the_gaps_of_a_large_load_stand_for_its_margin_only_if_ids_are_unique(
    db, few_rows, run, monkeypatch, index, late
):
    monkeypatch.setattr(margin, "MANY_ROWS", 10)
    fill(db, "int", "n", 40)
    db.execute(f"create {index}; delete from src where at in (10, 28, 29)")
    run(checkpoint_column="at")
    compared, compare = [], Comparison.lowest_missing
    monkeypatch.setattr(Comparison, "lowest_missing", lambda *given: compared.append(given[1]) or compare(*given))
    run(checkpoint_column="at")
    assert compared == ["39" if index == "unique index on src (at)" else "0"]
    add(db, late, 41)
    db.execute("insert into src values (42, 5) on conflict do nothing")
    run(checkpoint_column="at")
    assert_mirrors_source(db)


@pytest.mark.parametrize("query", ["plain", "ranked"])
def test_the_hour_that_local_time_repeats_arrives(db, few_rows, load, query):
    """Each step is 20 minutes of the night on which Los Angeles goes back from 02:00 to 01:00."""
    db.execute("create table src (id int, at timestamp, note text)")
    local = "timezone('America/Los_Angeles', timestamptz '2024-11-03 07:00Z' + n * interval '1 minute')"
    for step in range(9):
        add(db, local, 20 * step + 1, 20 * step + 20)
        load(QUERIES[query])
        let_time_pass(db, 20)
    assert_mirrors_source(db)


@pytest.mark.needs_one_database
def test_a_late_commit_behind_a_foreign_table_arrives(db, server, few_rows, load):
    with server.database() as other:
        other.execute("create table src (id int, at bigserial); insert into src values (1)")
        found = other.connect().info
        db.execute(f"""
            create extension postgres_fdw;
            create server other foreign data wrapper postgres_fdw
                options (host '{found.host}', port '{found.port}', dbname '{found.dbname}');
            create user mapping for current_user server other
                options (user '{found.user}', password '{found.password}');
            import foreign schema public from server other into public""")
        late = other.begin("insert into src values (2)")
        other.execute("insert into src select generate_series(3, 9)")
        load()
        late.commit()
        load()
        assert_mirrors_source(db)


@pytest.mark.parametrize("unit", [1, 1000, 1000_000])
def test_epoch_numbers_from_the_future_do_not_move_the_checkpoint(db, few_rows, load, unit):
    fill(db, "bigint", f"(extract(epoch from now()) - 1000 + n) * {unit}")
    add(db, f"(extract(epoch from date '2100-01-01') + n) * {unit}", 31, 40)
    assert load().checkpoint_after == db.value("select at from src where id = 30")
    close_margin(db)
    add(db, f"(extract(epoch from now()) - 500) * {unit}", 41)
    assert load().rows_inserted == 1


def test_ids_that_look_like_epoch_numbers_are_held_back_for_a_while_only(db, run, monkeypatch):
    monkeypatch.setattr(margin, "MAX_ROWS", 20)
    fill(db, "bigint", "1700000000 + n")
    add(db, "3000000000 + n", 31, 50)
    assert run(checkpoint_column="at").checkpoint_after == 1700000030
    add(db, "3000000000 + n", 51)
    assert run(checkpoint_column="at").checkpoint_after == 3000000051


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("kind", ["int", "text"])
def test_one_value_far_ahead_hides_no_later_row(db, run, query, kind):
    options = {"checkpoint_column": "at", "unique_key": "id"}
    fill(db, kind, "100 + n")
    run(QUERIES[query], **options)
    add(db, "2147483647", 31)
    for first in (32, 52, 72):
        run(QUERIES[query], **options)
        close_margin(db)
        add(db, "100 + n", first, first + 19)
    run(QUERIES[query], **options)
    assert_mirrors_source(db)


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize(("kept", "last"), [(0, 10), (20, 25), (0, 40), (20, 40)])
def test_ids_that_the_source_gives_out_again_arrive(db, few_rows, run, query, kept, last):
    if query == "ranked" and last > 30:
        # Such a query shows no sign of it, so only the margin holds.
        kept = 28
    fill(db, "int", "n")
    run(QUERIES[query], checkpoint_column="at", unique_key="id")
    close_margin(db)
    db.execute(f"delete from src where id > {kept}")
    add(db, "n", kept + 1, last)
    assert run(QUERIES[query], checkpoint_column="at", unique_key="id").checkpoint_after == last
    assert db.rows("table src except table t") == []


@pytest.mark.parametrize(
    ("sql", "emptying", "last"),
    [
        ("select id, upper(note) as note from src", "truncate src", 40),
        ("select id, upper(note) as note from src", "delete from src", 20),
        ("select distinct id, note from src", "truncate src", 40),
    ],
)
def test_reused_ids_arrive_although_no_copied_column_shows_it(db, few_rows, run, sql, emptying, last):
    fill(db, "int", "n")
    run(sql, checkpoint_column="id", unique_key="id")
    close_margin(db)
    db.execute(emptying)
    add(db, "n", 1, last)
    run(sql, checkpoint_column="id", unique_key="id")
    assert db.rows(f"{sql} except table t") == []


@pytest.mark.parametrize("sql", ["select * from src", "select *, clock_timestamp() as seen from src"])
def test_edits_to_the_table_are_no_sign_that_ids_started_over(db, run, sql):
    load = partial(run, sql, checkpoint_column="at", unique_key="id", post_hook="update t set note = upper(note)")
    fill(db, "int", "n")
    load()
    for number in (31, 32):
        db.execute("update t set note = 'EDITED'")
        add(db, "n", number)
        assert load().rows_read == 2
    assert db.value("select count(*) from t where note = 'EDITED'") == 30


def test_a_source_that_is_reloaded_with_the_same_rows_is_not_read_again(db, run):
    fill(db, "int", "n")
    load = partial(
        run, "select id, upper(note) as note, now() as seen from src", checkpoint_column="id", unique_key="id"
    )
    load()
    db.execute("create table copy as table src; truncate src; insert into src table copy")
    assert load().rows_read == 1


@pytest.mark.parametrize("last", [10, 40])
def test_an_append_refuses_ids_that_start_over(db, run, last):
    fill(db, "int", "n")
    run(checkpoint_column="at")
    db.execute("truncate src")
    add(db, "n", 1, last)
    with pytest.raises(IncrementalError, match="numbers have started over"):
        run(checkpoint_column="at")
    assert db.value("select count(*) from t") == 30


@pytest.mark.parametrize("query", ["plain", "ranked"])
def test_a_source_that_only_lost_its_newest_rows_carries_on(db, few_rows, load, query):
    fill(db, "int", "n")
    load(QUERIES[query])
    close_margin(db)
    db.execute("delete from src where id > 20; update src set note = 'edited' where id = 19")
    assert load(QUERIES[query]).checkpoint_after == 20
    add(db, "n", 31)
    assert load(QUERIES[query]).rows_inserted == 1
    assert db.value("select count(*) from t") == 31


@pytest.mark.parametrize("query", QUERIES)
def test_a_source_that_is_emptied_after_each_load_keeps_its_checkpoint_until_its_ids_start_over(db, run, query):
    load = partial(run, QUERIES[query], checkpoint_column="at", unique_key="id")
    fill(db, "int", "n")
    load()
    db.execute("truncate src")
    assert load().checkpoint_after == 30
    add(db, "n", 31)
    assert (load().checkpoint_before, db.value("select count(*) from t")) == (30, 31)
    db.execute("truncate src")
    close_margin(db)
    add(db, "n - 100", 101, 103)
    assert load().rows_inserted == 3


@pytest.mark.parametrize(("kind", "at"), [("int", "n"), ("timestamptz", "now() - n * interval '1 second'")])
def test_a_column_that_differs_on_every_run_is_no_reason_to_read_rows_again(db, run, kind, at):
    fill(db, kind, at)
    sql = "select *, clock_timestamp() as seen, '{{ run_started_at }}' as run from src"
    assert [run(sql, checkpoint_column="at", unique_key="id").rows_read for _ in range(2)] == [30, 1]


ABOVE = "from src {% if is_incremental() %} where at > {{ checkpoint }} {% endif %}"
STORED = "{% if is_incremental() %} + (select n from {{ this }}) {% endif %}"


@pytest.mark.parametrize(
    ("sql", "key", "cause"),
    [
        (f"select at, 1 as n {ABOVE} order by at limit 30", "at", "LIMIT"),
        (f"select max(at) as at, count(*) as n {ABOVE}", None, "twice"),
        pytest.param(
            f"select 1 as id, max(at) as at, count(*) {STORED} as n {ABOVE}",
            "id",
            "twice",
            marks=pytest.mark.needs_one_database,
        ),
    ],
)
def test_a_query_that_cannot_bear_to_read_rows_again_has_to_say_so(db, run, sql, key, cause):
    load = partial(run, sql, checkpoint_column="at", unique_key=key)
    fill(db, "int", "n")
    load()
    add(db, "n", 31, 35)
    with pytest.raises(IncrementalError, match=f"(?s){cause}.*lookback=0"):
        load()
    load(lookback=0)
    assert db.value("select sum(n) from t") == 35


def test_a_strict_filter_on_single_rows_gets_late_ones(db, load):
    sql = f"select * {ABOVE}"
    fill(db, "int", "2 * n")
    load(sql)
    add(db, 7, 31)
    load(sql)
    assert_mirrors_source(db)


def test_a_lookback_of_zero_looks_at_nothing_behind_the_checkpoint(db, run):
    fill(db, "timestamptz", "now() - n * interval '1 second'")
    run(checkpoint_column="at", lookback=timedelta(0))
    add(db, "now() - interval '20 seconds'", 31)
    assert run(checkpoint_column="at", lookback=timedelta(0)).rows_inserted == 0


@pytest.mark.parametrize(
    ("doing", "checkpoint"),
    [
        ("select count(*) from src", 30),
        (f"select pg_advisory_xact_lock({RUN_LOCK_CLASS}, 1); insert into other default values", 30),
        (f"select pg_advisory_xact_lock({RUN_LOCK_CLASS}, 1); insert into src values (0, 0)", None),
        ("select nextval('other_id_seq')", None),
    ],
)
def test_only_a_transaction_that_may_hold_a_lower_id_holds_the_checkpoint_back(db, run, monkeypatch, doing, checkpoint):
    monkeypatch.setattr("airflow_incremental.engine.sources.watermarks._FULL_READ_PATIENCE_SECONDS", 0)
    fill(db, "int", "n")
    # A sequence's first value is written to the log, which would give the transaction an id.
    db.execute("create table other (id serial); insert into other default values")
    db.begin(doing)
    assert run(checkpoint_column="at").checkpoint_after == checkpoint


def test_a_schema_diff_reads_no_margin(db, run, hook):
    db.execute("create table src as select 1 as at, 1 as divisor")
    model = {"sql": "select distinct at / divisor as at from src", "target": "t", "checkpoint_column": "at"}
    run(**model)
    db.execute("update src set divisor = 0")
    assert hook.diff_schema(**model).changes == []


def test_a_large_load_after_a_small_one_is_not_read_again(db, run):
    fill(db, "int", "n")
    db.execute("create unique index on src (at)")
    for first, last in ((31, 40), (41, 30_000)):
        run(checkpoint_column="at")
        add(db, "n", first, last)
    run(checkpoint_column="at")
    db.execute("analyze src")
    assert run(checkpoint_column="at").rows_read == 1


def test_the_margin_stays_small_in_the_history(db, run):
    fill(db, "int", "n")
    for number in range(31, 36):
        add(db, "n", number)
        run(checkpoint_column="at")
    passes = "select jsonb_array_length(resume->'margin'->'passes') from _incremental_runs order by id desc limit 1"
    # Two, if the runs fell into two minutes.
    assert db.value(passes) <= 2
    let_time_pass(db, 17)
    run(checkpoint_column="at")
    assert db.value(passes) == 0
