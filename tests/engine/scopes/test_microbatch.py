from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from itertools import pairwise

import pytest

from airflow_incremental import IncrementalError, IncrementalHook
from airflow_incremental.model.windows import Grid

pytestmark = pytest.mark.repeat_remotely

# Years, so that no test depends on the hour at which it runs.
YEAR = datetime.now(timezone.utc).year
YEARLY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": f"{YEAR - 5}-01-01"}
WINDOWED = (
    "select * from src where at >= '{{ model.batch.event_time_start }}' and at < '{{ model.batch.event_time_end }}'"
)
FAILING = "select id, at, note, 1 / ok as ok from src"


@pytest.fixture(autouse=True)
def source(db):
    """Two rows in each of six years, the first of them at the very start."""
    db.execute(f"""
        create table src as
        select n as id, make_timestamptz({YEAR - 5} + n / 2, 1, 1, 0, 0, n % 2, 'UTC') as at, 'old' as note, 1 as ok
        from generate_series(0, 11) n""")


def ids(db, where="true"):
    return db.column(f"select id from t where {where} order by 1")


@pytest.mark.parametrize("sql", ["select * from src", WINDOWED])
@pytest.mark.parametrize("options", [{}, {"unique_key": "id"}, {"concurrent_batches": 3}])
def test_a_run_replaces_the_windows_of_its_lookback(db, run, sql, options):
    result = run(sql, **YEARLY, **options)
    assert (result.mode, result.rows_read, result.rows_inserted) == ("create", 12, 12)
    db.execute("update src set note = 'new' where id <> 11; delete from src where id in (0, 8)")
    result = run(sql, **YEARLY, **options)
    assert (result.mode, result.rows_read, result.rows_unchanged) == ("incremental", 3, 1)
    assert (ids(db, "note = 'new'"), ids(db, "id in (0, 8)")) == ([9, 10], [0])
    run(sql, lookback=2, **YEARLY, **options)
    assert ids(db, "note = 'new'") == [6, 7, 9, 10]
    assert db.column("select status from _incremental_runs") == ["success"] * 3


@pytest.mark.parametrize("concurrent_batches", [1, 3])
def test_a_failed_batch_keeps_the_finished_ones_and_the_next_run_fills_the_gap(db, run, concurrent_batches):
    db.execute("update src set ok = 0 where id = 4")
    with pytest.raises(IncrementalError, match="batch 3 of 6"):
        run(FAILING, concurrent_batches=concurrent_batches, **YEARLY)
    assert ids(db, "id < 6") == [0, 1, 2, 3]
    db.execute("update src set ok = 1")
    result = run(FAILING, concurrent_batches=concurrent_batches, **YEARLY)
    assert ids(db) == list(range(12))
    assert result.rows_read <= 10 if concurrent_batches > 1 else result.rows_read == 8


def test_a_long_pause_leaves_no_gap(db, run):
    run(**YEARLY)
    # As it would stand had the last run been three years ago.
    db.execute(f"""
        delete from t where id > 5; update src set note = 'late' where id = 2;
        update _incremental_runs set resume = jsonb_set(jsonb_set(resume, '{{batches,highest}}', 'null'),
            '{{batches,settled_until}}', '"{YEAR - 4}-01-01T00:00:00+00:00"')""")
    run(**YEARLY)
    assert (ids(db), ids(db, "note = 'late'")) == (list(range(12)), [2])


@pytest.mark.parametrize("damage", ["truncate t", "delete from t where id > 2", "drop table t"])
def test_the_target_is_the_truth(db, run, damage):
    run(**YEARLY)
    db.execute(damage)
    run(backfill=(f"{YEAR}-01-01", f"{YEAR}-01-02"), **YEARLY)
    run(**YEARLY)
    assert ids(db) == list(range(12))


def test_with_no_history_empty_windows_are_filled_and_old_rows_are_kept(db, run):
    db.execute("create table t as select * from src where id not in (2, 3, 4, 5); delete from src where id < 2")
    db.execute("update src set ok = 0 where id = 4; delete from src where id = 6")
    with pytest.raises(IncrementalError, match="batch 2 of 4"):
        run(FAILING, **YEARLY)
    db.execute("update src set ok = 1")
    run(FAILING, **YEARLY)
    assert ids(db) == list(range(12))


def test_an_earlier_begin_loads_what_lies_before_the_old_one(db, run):
    run(**{**YEARLY, "begin": f"{YEAR - 3}-06-01"})
    assert ids(db) == list(range(4, 12))
    assert run(**YEARLY).rows_inserted == 4


def test_a_row_whose_event_time_moves_is_not_left_behind(db, run):
    run(unique_key="id", **YEARLY)
    db.execute(f"update src set at = '{YEAR}-01-01 00:00:05Z' where id = 0")
    run(unique_key="id", **YEARLY)
    assert db.rows("select * from t order by id") == db.rows("select * from src order by id")


@pytest.mark.parametrize("sql", [FAILING, FAILING + " where at >= '{{ model.batch.event_time_start }}'"])
@pytest.mark.parametrize("setup", ["select", "create view on_t as select id from t"])
def test_a_full_refresh_commits_whole(db, run, sql, setup):
    run(sql, **YEARLY)
    db.execute(f"{setup}; update src set note = 'new', ok = (id <> 7)::int; delete from src where id = 0")
    with pytest.raises(IncrementalError, match="division"):
        run(sql, full_refresh=True, **YEARLY)
    assert ids(db, "note = 'old'") == list(range(12))
    db.execute("update src set ok = 1")
    assert run(sql, full_refresh=True, **YEARLY).mode == "full_refresh"
    assert ids(db) == ids(db, "note = 'new'") == list(range(1, 12))
    assert run(sql, **YEARLY).rows_read == 4


@pytest.mark.parametrize(("policy", "filled"), [("append_new_columns", 4), ("full_refresh", 12)])
def test_a_new_column(db, run, policy, filled):
    options = {**YEARLY, "on_schema_change": policy, "concurrent_batches": 2}
    run(**options)
    assert run(**options).mode == "incremental"
    assert len(run("select *, 1 as extra from src", **options).schema_changes) == 1
    assert db.rows("select count(*), count(extra) from t") == [(12, filled)]


@pytest.mark.parametrize(("zone", "offset"), [("UTC", "+00:00"), ("America/New_York", "-05:00")])
def test_windows_follow_batch_timezone_and_not_the_session(db, run, zone, offset):
    db.execute(f"alter database {db.value('select current_database()')} set timezone = 'Asia/Tokyo'")
    db.execute(
        "truncate src; insert into src (at) select generate_series('2024-01-01Z', '2024-01-05Z', interval '1 hour')"
    )
    sql = WINDOWED.replace(
        "*", "at::date as day, count(*), '{{ model.batch.id }} {{ model.batch.event_time_end }}' as b"
    )
    options = {**YEARLY, "event_time": "day", "batch_size": "day", "batch_timezone": zone}
    run(f"{sql} group by 1", backfill=("2024-01-02", "2024-01-03 12:00"), **options)
    expected = [(24, f"2024010{day} 2024-01-0{day + 1} 00:00:00{offset}") for day in (2, 3)]
    assert db.rows("select count, b from t order by day") == expected


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Sao_Paulo", "Asia/Kolkata", "Australia/Lord_Howe"])
@pytest.mark.parametrize("unit", ["hour", "day", "week", "month", "year"])
def test_windows_tile_time_when_the_clocks_change(zone, unit):
    grid = Grid(unit, zone)
    windows = grid.windows(datetime(2018, 1, 1), datetime(2019, 1, 2))
    assert all(first.start < first.end == second.start for first, second in pairwise(windows))
    assert all(grid.window_at(window.end - timedelta.resolution) == window for window in windows)


def test_batches_run_side_by_side(db, run):
    """Each batch after the first waits in its query until two of them are there."""
    holder = db.begin("select pg_advisory_xact_lock(7)")
    sql = "select * from src where id < 2 or pg_advisory_xact_lock_shared(7 + 0 * id)::text = ''"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(
            run, f"select * from ({WINDOWED}) src where {sql.partition('where')[2]}", concurrent_batches=2, **YEARLY
        )
        db.wait_for("select count(*) = 2 from pg_locks where objid = 7 and not granted")
        holder.rollback()
    assert running.result().rows_inserted == 12


def test_overlapping_runs_double_nothing(db):
    def load(options):
        return IncrementalHook("warehouse").materialize(sql="select * from src", target="t", **{**YEARLY, **options})

    variants = [{}, {"concurrent_batches": 3}, {"concurrent_batches": 2, "batch_size": "month"}] * 2
    with ThreadPoolExecutor(6) as pool:
        assert sum(result.rows_inserted for result in pool.map(load, variants)) == 12
    assert ids(db) == list(range(12))


@pytest.mark.needs_one_database
def test_hooks_run_once_and_the_log_shows_progress(db, run, log):
    db.execute("create table calls (hook text, seen bigint)")
    after = "insert into calls select 'post', count(*) from {{ this }}"
    run(pre_hook="insert into calls values ('pre')", post_hook=after, concurrent_batches=2, **YEARLY)
    assert db.rows("select * from calls") == [("pre", None), ("post", 12)]
    lines = sorted(line for line in log if line.startswith("Batch "))
    assert [line[:12] for line in lines] == [f"Batch {n} of 6" for n in range(1, 7)]
    assert "2 rows read, 2 written; about 0:" in lines[0]


def test_the_schema_diff_knows_batches(db, run, hook):
    run(WINDOWED, **YEARLY)
    db.execute("alter table src add extra int")
    assert hook.diff_schema(sql=WINDOWED, target="t", **YEARLY).added == ["extra"]


def test_other_models_have_no_batch(db, run):
    run("select {{ 1 if model.batch else 0 }} as id", incremental_strategy="append")
    assert ids(db) == [0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"begin": None, "batch_size": None}, "needs the options batch_size and begin"),
        ({"batch_size": "days"}, "Did you mean 'day'"),
        ({"begin": "2999-01-01"}, "the option begin is 2999.*in the future"),
        ({"begin": "1900-01-01", "batch_size": "hour"}, "more than 100,000 windows"),
        ({"lookback": "3 days"}, "lookback counts batches"),
        ({"batch_timezone": "Berlin"}, "name of a time zone"),
        ({"event_time": "id"}, "cannot be cut into windows"),
        ({"unique_key": "id", "deleted_column": "ok"}, "deleted_column cannot be used"),
        ({"checkpoint_column": "at"}, "checkpoint_column cannot be used"),
    ],
)
def test_a_bad_option(run, options, expected):
    with pytest.raises(IncrementalError, match=expected):
        run(**{**YEARLY, **options})


@pytest.mark.needs_one_database
@pytest.mark.parametrize("options", [{}, {"unique_key": "id"}])
def test_a_leftover_filter_deletes_nothing(db, run, options):
    sql = "select * from src {% if is_incremental() %} where at > (select max(at) from {{ this }}) {% endif %}"
    run(sql, **YEARLY, **options)
    with pytest.raises(IncrementalError, match="Remove that filter"):
        run(sql, **YEARLY, **options)
    assert ids(db) == list(range(12))


@pytest.mark.parametrize("sql", ["select * from src", WINDOWED])
def test_an_old_window_does_not_bring_back_an_old_row_of_a_key(db, run, sql):
    db.execute("update src set id = 0, note = 'new' where id = 6")
    run(sql, unique_key="id", **YEARLY)
    backfill = {**YEARLY, "unique_key": "id", "backfill": (f"{YEAR - 5}-01-01", f"{YEAR - 4}-01-01")}
    assert run(sql, **backfill).rows_updated == 0
    db.execute("delete from src where note = 'new'")
    assert run(sql, **backfill).rows_updated == 1


@pytest.mark.parametrize("sql", ["select * from src", WINDOWED])
def test_a_row_that_moves_to_a_later_batch_is_updated_not_deleted(db, run, sql):
    options = {**YEARLY, "unique_key": "id", "merge_exclude_columns": ["note"]}
    run(sql, **options)
    db.execute("create table child (id int references t (id)); insert into child values (8)")
    db.execute(f"update src set at = '{YEAR}-01-01 00:00:05Z', note = 'new' where id = 8")
    result = run(sql, **options)
    assert (result.rows_updated, result.rows_deleted, ids(db, "note = 'new'")) == (1, 0, [])


def test_a_full_refresh_renders_every_batch(db, run):
    sql = f"select id, at, {{{{ model.batch.id == '{YEAR - 2}' }}}} as odd from src"
    for _ in range(2):
        run(sql, full_refresh=True, **YEARLY)
        assert ids(db, "odd") == [6, 7]


def test_a_unique_check_sees_all_windows(db, run):
    db.execute("update src set id = 4 where id = 6")
    with pytest.raises(IncrementalError, match=r"batch 4 of 6.*unique id"):
        run(checks={"unique": "id"}, concurrent_batches=6, **YEARLY)


def test_each_batch_has_its_own_warning(run):
    assert len(run(checks={"sql": "id % 2 = 0", "severity": "warn"}, **YEARLY).warnings) == 6


@pytest.mark.needs_one_database
def test_a_pre_hook_that_empties_the_table_has_it_all_loaded(db, run):
    run(**YEARLY)
    assert run(pre_hook="truncate {{ this }}", **YEARLY).rows_inserted == 12
