"""Names that fill Postgres's 63 bytes, and differ only at their ends."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

import pytest

pytestmark = pytest.mark.repeat_remotely

LONG = {"ascii": "x" * 62, "multibyte": "я" * 31}


def models(key, at, value):
    batches = {"event_time": at, "batch_size": "year", "begin": str(date.today())}
    return {
        "table": {"materialized": "table", "indexes": [{"columns": [key]}, {"columns": [value]}]},
        "merge": {"unique_key": key, "checkpoint_column": at, "hard_deletes": "delete"},
        "delete+insert": {"incremental_strategy": "delete+insert", "unique_key": [key, value]},
        "partitions": {"checkpoint_column": at, "partition_by": {"column": at, "interval": "month"}},
        "microbatch": {"incremental_strategy": "microbatch", **batches},
        "auto": {"incremental_strategy": "auto"},
        "timestamps": {"materialized": "snapshot", "strategy": "timestamp", "unique_key": key, "updated_at": at},
        "check": {"materialized": "snapshot", "strategy": "check", "unique_key": key, "check_cols": "all"},
    }


@pytest.mark.parametrize("kind", models(*"abc"))
def test_two_tables_whose_names_differ_in_the_last_byte(db, run, kind):
    stem = LONG["multibyte"]
    key, at, value, source = (stem + end for end in "kavs")
    db.execute(f"create table {source} as select 1 as {key}, now() as {at}, 1 as {value}")
    options = {**models(key, at, value)[kind], "checks": [{"not_null": [key, value]}, {"unique": key}]}
    sql = f"select {key}, {at}, sum({value}) as {value} from {source} group by 1, 2"
    for step, full_refresh in enumerate([False, False, True], 2):
        db.execute(f"insert into {source} values ({step}, now(), {step})")
        for target in (f"{stem}s.{stem}1", f"{stem}s.{stem}2"):
            assert run(sql, target=target, full_refresh=full_refresh, **options).warnings == []
            assert db.rows(f"select {key}, {at}, {value} from {target} order by 1") == db.rows(f"{sql} order by 1")


@pytest.mark.parametrize("stem", LONG.values(), ids=LONG)
def test_names_that_postgres_cuts_short_are_found(db, run, stem):
    key, at, source = (start + stem + "_and_more" for start in "kas")
    db.execute(f"create table {source} as select 1 as {key}, now() as {at}")
    sql = f"select {key}, {at} from {{{{ source('public', '{source}') }}}}"
    results = [run(sql, unique_key=key, checkpoint_column=at, indexes=[{"columns": [key, at]}]) for _ in range(2)]
    assert [result.rows_inserted for result in results] == [1, 0]


@pytest.mark.needs_one_database
@pytest.mark.parametrize("options", [{}, {"partition_by": {"column": "at"}}])
def test_two_such_tables_are_built_at_once(db, run, options):
    """Postgres gives the array types of their rows one name, and the second waits for the first to commit."""
    gate, hook = db.begin("select pg_advisory_xact_lock(1)"), "select pg_advisory_xact_lock_shared(1)"
    targets = [LONG["ascii"] + end for end in "12"]
    with ThreadPoolExecutor(2) as pool:
        build = partial(run, "select now() as at", checkpoint_column="at", post_hook=hook, **options)
        runs = [pool.submit(build, target=target) for target in targets]
        try:
            db.wait_for(
                "select count(*) = 2 from pg_stat_activity where wait_event_type = 'Lock'"
                " and datname = current_database() and to_regclass('_incremental_runs') is not null"
            )
        finally:
            gate.commit()
    assert [each.result().rows_inserted for each in runs] == [1, 1]
