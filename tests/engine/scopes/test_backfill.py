from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from airflow_incremental import IncrementalError, IncrementalHook, backfill_windows

pytestmark = pytest.mark.repeat_remotely

WINDOW = ("2024-03-02", "2024-03-04")
KEYED = {"unique_key": "id", "checkpoint_column": "at"}
BY_HAND = "select * from src {% if is_incremental() %} where at > (select max(at) from {{ this }}) {% endif %}"
MODELS = {
    "merge": KEYED,
    "delete+insert": {**KEYED, "incremental_strategy": "delete+insert"},
    "append": {"checkpoint_column": "at"},
    "by hand": {"sql": BY_HAND, "unique_key": "id", "event_time": "at"},
    "predicates": {**KEYED, "incremental_predicates": ["DBT_INTERNAL_DEST.at > '2024-03-05'"]},
    "microbatch": {
        "incremental_strategy": "microbatch",
        "event_time": "at",
        "batch_size": "day",
        "begin": "2024-03-01",
    },
}


@pytest.fixture(autouse=True)
def source(db):
    db.execute("""
        create table src as select n as id, timestamptz '2024-03-01 00:00Z' + n * interval '12 hours' as at,
            'old' as note from generate_series(0, 9) n;
        alter database """ + db.value("select current_database()") + " set timezone = 'Asia/Tokyo'")  # fmt: skip


def notes(db):
    return dict(db.rows("select id, note from t order by 1"))


@pytest.mark.parametrize(
    "model",
    [pytest.param(name, marks=pytest.mark.needs_one_database) if name == "by hand" else name for name in MODELS],
)
def test_a_backfill_replaces_its_window_and_nothing_else(db, run, model):
    run(**MODELS[model], backfill=("2024-03-01", "2024-03-06") if model == "microbatch" else None)
    db.execute("update src set note = 'new' where id <> 5; delete from src where id in (1, 3)")
    db.execute("insert into src values (10, '2024-03-03 01:00Z', 'late')")
    result = run(backfill=WINDOW, **MODELS[model])
    assert (result.mode, result.rows_read, result.rows_unchanged) == ("backfill", 4, 1)
    untouched = dict.fromkeys([0, 1, 5, 6, 7, 8, 9], "old")
    assert notes(db) == {**untouched, 2: "new", 4: "new", 10: "late"}
    assert db.value("select count(*) from t") == 10


@pytest.mark.parametrize("model", ["merge", "append"])
def test_a_backfill_does_not_move_the_checkpoint(db, run, hook, model):
    before = run(**MODELS[model]).checkpoint_after
    db.execute("insert into src values (10, '2024-03-20', 'between'), (11, '2024-04-10', 'ahead')")
    assert run(backfill=("2024-04-01", "2024-05-01"), **MODELS[model]).checkpoint_after == before
    assert hook.get_checkpoint(target="t", column="at") == before
    result = run(**MODELS[model])
    assert (result.rows_read, result.rows_inserted) == (3, 1)


def test_a_backfill_does_not_hide_that_the_newest_rows_were_deleted(db, run):
    run(**KEYED)
    db.execute("delete from t where id > 3")
    run(backfill=("2024-03-05", "2024-03-06"), **KEYED)
    run(**KEYED)
    assert list(notes(db)) == list(range(10))


@pytest.mark.needs_one_database
@pytest.mark.parametrize(("model", "loaded"), [("merge", 4), ("append", 4), ("by hand", 10)])
def test_a_backfill_before_the_first_run_loses_nothing(db, run, model, loaded):
    assert run(backfill=WINDOW, **MODELS[model]).rows_inserted == loaded
    run(**MODELS[model])
    assert db.column("select id from t order by 1") == list(range(10))


def test_a_backfilled_row_does_not_replace_a_later_one(db, run):
    db.execute("update src set at = '2024-03-10', note = 'later' where id = 2")
    run(**KEYED)
    db.execute("update src set at = '2024-03-03', note = 'earlier' where id = 2")
    run(backfill=WINDOW, **KEYED)
    assert notes(db)[2] == "later"


@pytest.mark.needs_one_database
def test_a_row_that_left_the_window_is_followed_not_lost(db, run):
    run(**MODELS["by hand"])
    db.execute("update src set at = '2024-02-01', note = 'moved' where id = 2")
    assert run(backfill=WINDOW, **MODELS["by hand"]).rows_deleted == 0
    assert notes(db)[2] == "moved"


def test_a_window_of_numbers(db, run):
    run(checkpoint_column="id")
    db.execute("update src set note = 'new'")
    run(checkpoint_column="id", backfill=(2, 4))
    assert [key for key, note in notes(db).items() if note == "new"] == [2, 3]


def test_windows_from_separate_runs_load_side_by_side(db):
    def backfill(window):
        hook = IncrementalHook("warehouse")
        return hook.materialize(sql="select * from src", target="t", backfill=window, **MODELS["microbatch"])

    windows = backfill_windows(date(2024, 3, 1), "2024-03-06", "day")
    with ThreadPoolExecutor(10) as pool:
        assert sum(result.rows_inserted for result in pool.map(backfill, windows * 2)) == 10
    assert db.column("select id from t order by 1") == list(range(10))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"backfill": WINDOW}, "only an incremental model with an event_time or a checkpoint_column"),
        ({**KEYED, "backfill": WINDOW, "full_refresh": True}, "Ask for one of them"),
        ({**KEYED, "backfill": WINDOW[::-1]}, "is empty"),
        ({**KEYED, "backfill": ("March", "x'; drop table src; --")}, "expected a date or a time"),
        ({**KEYED, "backfill": "2024-03-01"}, "Give a start and an end"),
        ({"checkpoint_column": "id", "backfill": WINDOW}, "id is a number"),
    ],
)
def test_a_bad_backfill(run, options, expected):
    with pytest.raises(IncrementalError, match=expected):
        run(**options)


def test_a_span_is_cut_into_windows_for_mapped_tasks():
    assert backfill_windows("2024-01-15", date(2024, 3, 1), "month", "Europe/Berlin") == [
        ["2024-01-15 00:00:00+01:00", "2024-02-01 00:00:00+01:00"],
        ["2024-02-01 00:00:00+01:00", "2024-03-01 00:00:00+01:00"],
    ]


@pytest.mark.needs_one_database
@pytest.mark.parametrize("options", [{}, {"unique_key": "id"}])
def test_a_backfill_makes_no_filter_skip_rows(db, run, options):
    sql = "select * from src {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
    options = {**options, "event_time": "at"}
    run(sql, **options)
    db.execute("insert into src values (10, '2024-02-01', 'outside')")
    assert run(sql, backfill=WINDOW, **options).rows_inserted == 0
    db.execute("insert into src values (11, '2024-03-03', 'inside')")
    assert run(sql, backfill=WINDOW, **options).rows_inserted == 2
    run(sql, **options)
    assert db.column("select id from t order by 1") == list(range(12))
