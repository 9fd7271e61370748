"""Microbatch queries that filter by `model.batch` themselves, on another time than their event time."""

from datetime import datetime, timezone

import pytest

from airflow_incremental.errors import IncrementalError

pytestmark = pytest.mark.repeat_remotely

YEAR = datetime.now(timezone.utc).year
YEARLY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": f"{YEAR - 3}-01-01"}
START, END = "'{{ model.batch.event_time_start }}'", "'{{ model.batch.event_time_end }}'"
BY_LOAD = f"select id, ordered as at, amount from src where loaded >= {START} and loaded < {END}"
# An order's id tells how many years ago it was loaded (tens), and how many before that placed.
IDS = [0, 1, 10, 12, 20, 31]


@pytest.fixture(autouse=True)
def source(db):
    db.execute(f"""
        create table src as select id, 1 as amount, make_date({YEAR} - id / 10, 1, 1) as loaded,
            make_date({YEAR} - id / 10 - id % 10, 1, 1) as ordered from unnest(array{IDS}) id""")


def test_rows_outside_their_batch_are_merged_and_stay(db, run):
    for full_refresh in (False, False, True):
        run(BY_LOAD, unique_key="id", full_refresh=full_refresh, **YEARLY)
        assert db.column("select id from t order by 1") == IDS


def test_without_a_key_they_fail_the_run(run):
    with pytest.raises(IncrementalError, match="at lies outside the batch"):
        run(BY_LOAD, **YEARLY)


@pytest.mark.parametrize("key", ["at", None])
def test_a_wider_read_gives_only_the_batch_s_rows(db, run, key):
    sql = f"""select loaded as at, sum(count(*)) over (order by loaded)::int as in_two_years from src
        where loaded >= {START}::date - interval '1 year' and loaded < {END} group by 1"""
    run(sql, unique_key=key, **YEARLY)
    assert db.column("select in_two_years from t order by at") == [1, 2, 3, 4]


@pytest.mark.parametrize("test", [f"loaded <@ daterange({START}, {END})", f"daterange({START}, {END}, '[)') @> loaded"])
def test_a_range_is_a_filter_on_just_the_batch(db, run, test):
    run(f"select id, ordered as at from src where {test}", unique_key="id", **YEARLY)
    assert db.column("select id from t order by 1") == IDS


BETWEEN = f"between {START} and {END}"
# Queries that read more than the batch, and count on the filter on their output.
READING_MORE = {
    "between": f"select id, coalesce(loaded, ordered) as at from src where coalesce(loaded, ordered) {BETWEEN}",
    "between, ranked": f"""select id, loaded + 0 as at, rank() over (order by loaded) from src
        where loaded {BETWEEN}""",
    "between, joined": f"""select id, d.at from src join (select distinct loaded as at from src) d on d.at = loaded
        where loaded {BETWEEN}""",
    "since begin": f"select id, loaded + 0 as at from src where loaded >= '{YEAR - 3}-01-01' and loaded < {END}",
    "whole history": f"""select id, loaded as at from src
        where amount in (select amount from src where loaded >= {START} and loaded < {END})""",
    "lookup": f"""select s.id, s.loaded as at from src s
        join (select distinct amount, loaded + 0 as day from src) rates on rates.amount = s.amount and day = {START}""",
}


@pytest.mark.parametrize("key", ["id", None])
@pytest.mark.parametrize("case", READING_MORE)
def test_rows_that_their_own_batch_gives_are_left_to_it(db, run, case, key):
    run(READING_MORE[case], unique_key=key, **YEARLY)
    assert db.column("select id from t order by 1") == IDS
    db.execute("delete from src where id = 1")
    run(READING_MORE[case], unique_key=key, **YEARLY)
    assert db.column("select id from t order by 1") == [each for each in IDS if each != 1]


def test_between_brings_rows_too(db, run):
    sql = f"select id, ordered as at from src where loaded {BETWEEN}"
    db.execute("update src set loaded = loaded + 1 where id in (12, 31)")
    for full_refresh in (False, False, True):
        run(sql, unique_key="id", full_refresh=full_refresh, **YEARLY)
        assert db.column("select id from t order by 1") == IDS


# Filters that make no filtered input, each with a change that gives it a row to miss.
MISSING = {
    "one side": (f"select id, ordered as at from src where loaded < {END}", "ordered = loaded - 20"),
    "other side": (f"select id, ordered as at from src where loaded >= {START}", "loaded = ordered - 20"),
    "strict": (f"select id, loaded as at from src where loaded > {START} and loaded < {END}", "loaded = loaded - 9"),
    "shifted": (
        f"select id, loaded as at from src where loaded >= {START}::date - 7 and loaded < {END}::date - 7",
        "loaded = loaded - 10",
    ),
    "shifted by the template": (
        "{% set week = modules.datetime.timedelta(days=7) %} select id, loaded as at from src where "
        "loaded >= '{{ model.batch.event_time_start - week }}' and loaded < '{{ model.batch.event_time_end - week }}'",
        "loaded = loaded - 10",
    ),
    "made from the start": (
        f"select id, ordered as at from src where loaded < {START}::date + 366",
        "ordered = loaded - 20",
    ),
    "a fixed date in the event time": (
        f"select id, coalesce(ordered, '1970-01-01') as at from src where loaded < {END}",
        "ordered = loaded - 20",
    ),
    "a union": (
        f"""with s as (select * from src where loaded < {END})
        select id, ordered + 0 as at from s where id < 5 union all select id, ordered from s where id >= 5""",
        "ordered = loaded - 20",
    ),
    "in another zone": (
        f"""select id, loaded as at from src where loaded >= {START}::timestamp at time zone 'America/Lima'
        and loaded < {END}::timestamp at time zone 'America/Lima'""",
        "loaded = loaded - 9",
    ),
    "beside a wider filter on the event time": (
        f"select id, ordered as at from src where ordered >= {START}::date - 30 and loaded < {END}",
        "ordered = loaded - 20",
    ),
    "too narrow": (
        f"select id, ordered as at from src where loaded >= {START} and loaded < {END}::date + 3",
        "ordered = loaded - 20",
    ),
}


@pytest.mark.parametrize("full_refresh", [False, True])
@pytest.mark.parametrize("case", MISSING)
def test_a_row_that_its_own_batch_does_not_read_fails_the_run(db, run, case, full_refresh):
    sql, change = MISSING[case]
    db.execute("update src set loaded = loaded + 9, ordered = loaded + 9")
    run(sql, **YEARLY)
    assert db.column("select id from t order by 1") == IDS
    db.execute(f"update src set {change} where id = 1")
    with pytest.raises(IncrementalError, match="keeps 1 of its rows from the batch"):
        run(sql, full_refresh=full_refresh, **YEARLY)
    assert db.column("select id from t order by 1") == IDS


@pytest.mark.parametrize(
    "test", [f"loaded = {START}::date - interval '1 year'", f"{START}::date - interval '1 year' = loaded"]
)
def test_reading_just_an_earlier_batch_fails_the_run(run, test):
    with pytest.raises(IncrementalError, match="of its rows from the batch"):
        run(f"select id, loaded as at from src where {test}", **YEARLY)


WIDER = f"s.loaded >= {START}::date - 7 and s.loaded < {END}"
# Queries in which the batch also picks other rows, each with the ids that it gives.
SOUND = {
    "a version as of the batch": (
        f"join versions v on v.since < {END} and v.until > {START} where s.loaded >= {START} and s.loaded < {END}",
        IDS,
    ),
    "the same beside a wider filter": (f"join versions v on v.since < {END} and v.until > {START} where {WIDER}", IDS),
    "first seen in the batch": (
        f"where {WIDER} and not exists (select from src p where p.loaded < {START} and p.id % 10 = s.id % 10)",
        [12, 20, 31],
    ),
    "a fixed limit": (f"where s.loaded > '{YEAR - 2}-06-01' and s.id < 1000000 and s.loaded < {END}", [0, 1, 10, 12]),
}


@pytest.mark.parametrize("case", SOUND)
def test_other_uses_of_the_batch_miss_no_rows(db, run, case):
    db.execute(f"""
        create table versions as select make_date(y, 1, 1) as since, make_date(y + 1, 1, 1) as until
        from generate_series({YEAR - 3}, {YEAR}) y""")
    rest, ids = SOUND[case]
    for full_refresh in (False, False, True):
        run(f"select s.id, s.loaded as at from src s {rest}", full_refresh=full_refresh, **YEARLY)
        assert db.column("select id from t order by 1") == ids


RECENT = f"src where loaded >= {START}::date - 7 and loaded < {END}"
# Queries that a wider filter would give other rows, each with the ids that its batches give.
NOT_WIDENED = {
    "a total": (f"select * from (select count(*) as id, max(loaded) as at from {RECENT}) t where id > 2", []),
    "a time that depends on the batch": (f"select id, greatest(ordered, {START}) as at from {RECENT}", IDS),
    "the rest of a union": (
        f"select id, loaded as at from {RECENT} union all select null, null where false order by 1 offset 1",
        [1, 12],
    ),
    "a CTE that a condition reads too": (
        f"""with recent as (select * from {RECENT}) select id, loaded as at from recent
        where amount not in (select amount from recent group by 1 having count(*) < 2)""",
        [0, 1, 10, 12],
    ),
    "a threshold of the batch": (
        f"""select id, loaded as at from src
        where id >= (select 31 - coalesce(max(id), 31) from src where loaded = {START})""",
        [20, 31],
    ),
    "still open": (f"select id, ordered as at from src where ordered < {END} and loaded >= {END}", [1, 12]),
    "a cut-off": (
        f"""select id, ordered as at from src
        where ordered >= {START} and ordered < {START}::date + interval '12 months' and loaded < {END}""",
        [0, 10, 20],
    ),
    "a version that shares the event time": (
        f"""select id, at from (select id, loaded as at from src) s
        join (select loaded as at, loaded + id % 10 * 400 as since from src) v using (at) where since < {END}""",
        [0, 1, 10, 12, 20],
    ),
    "an archive and a live table": (
        f"""select id, loaded as at from src where loaded < {START}::date - 30
        union all select id, loaded from src where loaded >= {START}::date - 30""",
        IDS,
    ),
}


@pytest.mark.parametrize("case", NOT_WIDENED)
def test_rows_that_only_a_wider_read_would_give_are_not_missed(db, run, case):
    sql, ids = NOT_WIDENED[case]
    run(sql, **YEARLY)
    assert db.column("select id from t order by 1") == ids


def test_the_count_reads_only_what_some_batch_reads(db, run):
    db.execute(f"insert into src values (99, 0, '{YEAR - 4}-06-01')")
    sql = f"with s as materialized (select *, 1 / amount from {RECENT}) select id, loaded as at from s"
    assert run(sql, **YEARLY).warnings == []
    assert db.column("select id from t order by 1") == IDS


def test_a_count_that_fails_on_older_rows_lets_the_due_batches_load(db, run):
    sql = f"with s as materialized (select *, 1 / amount from {RECENT}) select id, loaded as at from s"
    run(sql, **YEARLY)
    db.execute("update src set amount = 0 where id = 31; delete from src where id = 1")
    (warning,) = run(sql, **YEARLY).warnings
    assert warning.startswith("Could not check whether the query's filter on model.batch misses rows")
    assert db.column("select id from t order by 1") == [each for each in IDS if each != 1]
