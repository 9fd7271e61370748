"""Keys that have rows in several windows, and the work that many windows take."""

from datetime import datetime, timedelta, timezone

import pytest

TODAY = datetime.now(timezone.utc).date()
DAILY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "day"}
IN_BATCH = "at >= '{{ model.batch.event_time_start }}' and at < '{{ model.batch.event_time_end }}'"
QUERIES = {
    "plain": "select * from src",
    "filtered": f"select * from src where {IN_BATCH}",
    "totals": f"""select id, '{{{{ model.batch.event_time_start }}}}'::timestamptz as at, sum(amount)::int as amount
        from src where {IN_BATCH} group by id""",
}


def ago(days):
    return f"{TODAY - timedelta(days)} 00:00Z"


@pytest.fixture(autouse=True)
def source(db):
    db.execute("create table src (id int, at timestamptz, amount int)")


def load(db, run, sql, days, **options):
    """Build the table in one transaction, which is quicker than in one for each batch."""
    db.execute("create table if not exists t (like src)")
    return run(sql, full_refresh=True, begin=ago(days), **DAILY, **options)


@pytest.mark.repeat_remotely
@pytest.mark.parametrize("query", QUERIES)
def test_a_key_whose_newest_row_goes_falls_back_on_the_one_before(db, run, query):
    for key, days in [(1, 30), (1, 17), (1, 0), (None, 29), (None, 0), (3, 0), (4, 0)]:
        db.execute("insert into src values (%s, %s, %s)", [key, ago(days), days])
    load(db, run, QUERIES[query], 30, unique_key="id")
    db.execute("delete from src where amount = 0 and id is distinct from 4")
    run(QUERIES[query], unique_key="id", begin=ago(30), **DAILY)
    assert db.rows("select id, amount from t order by id") == [(1, 17), (4, 0), (None, 29)]


def test_a_key_that_is_gone_is_not_sought_window_by_window(db, run):
    db.execute("create sequence reads; insert into src values (1, %s, 0), (2, %s, 0)", [ago(0), ago(0)])
    sql = f"{QUERIES['filtered']} and (select nextval('reads')) > 0"
    load(db, run, sql, 60, unique_key="id")
    db.execute("delete from src where id = 1; insert into src select 1, %s, 0", [ago(99)])
    before = db.value("select last_value from reads")
    run(sql, unique_key="id", begin=ago(60), **DAILY)
    assert db.column("select id from t") == [2]
    assert db.value("select last_value from reads") - before < 8


@pytest.mark.repeat_remotely
def test_a_full_refresh_takes_no_more_locks_for_more_batches(db, run):
    db.execute("create table held (locks bigint); insert into src values (1, %s, 0)", [ago(0)])
    count = "insert into held select count(*) from pg_locks where pid = pg_backend_pid()"
    for days in (2, 2, 40):
        load(db, run, QUERIES["filtered"], days, post_hook=count)
    _, few, many = db.column("select locks from held")
    assert many <= few + 5
