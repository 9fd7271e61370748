"""A microbatch model loads a settled window again when a run has written rows of it to a table that it reads."""

from datetime import datetime, timezone

import pytest

from airflow_incremental import IncrementalError

YEAR = datetime.now(timezone.utc).year
YEARLY = {"incremental_strategy": "microbatch", "event_time": "at", "batch_size": "year", "begin": f"{YEAR - 8}-01-01"}
LOOKING_BACK = {"unique_key": "id", "checkpoint_column": "at", "lookback": "4000 days"}
TOTALS = "select date_trunc('year', at) as at, sum(amount) as amount from a group by 1"


@pytest.fixture(autouse=True)
def source(db):
    """Two rows in each of eight past years."""
    db.execute(f"""
        create table src as
        select id, make_timestamptz({YEAR - 8} + id / 2, 3 + id % 2, 1, 0, 0, 0, 'UTC') as at, 1 as amount, id as v
        from generate_series(0, 15) id""")


def totals(db):
    return db.column("select amount from t order by at")


@pytest.mark.repeat_remotely
@pytest.mark.parametrize(
    "upstream",
    [LOOKING_BACK, {"unique_key": "id", "checkpoint_column": "v"}, {**YEARLY, "lookback": 8, "concurrent_batches": 3}],
    ids=["same column", "other column", "batches"],
)
def test_only_the_windows_that_were_written_to_are_loaded_again(db, run, upstream):
    run(target="a", **upstream)
    run(TOTALS, **YEARLY)
    db.execute("update src set amount = 10, v = 100 where id in (2, 8)")
    run(target="a", **upstream)
    result = run(TOTALS, **YEARLY)
    assert totals(db) == [2, 11, 2, 2, 11, 2, 2, 2]
    assert (result.rows_read, "rows of public.a changed" in result.reason) == (3, True)
    assert run(TOTALS, **YEARLY).rows_read == 1


def test_a_backfill_that_only_deletes_is_followed(db, run):
    run(target="a", **YEARLY)
    run(TOTALS, **YEARLY)
    db.execute("delete from src where id = 2")
    run(target="a", backfill=(f"{YEAR - 7}-01-01", f"{YEAR - 6}-01-01"), **YEARLY)
    assert run(TOTALS, **YEARLY).rows_read == 2
    assert totals(db) == [2, 1, 2, 2, 2, 2, 2, 2]


def test_failed_runs_of_either_model_lose_no_window(db, run):
    failing = "select id, at, amount / sign(amount)::int as amount from src"
    run(failing, "a", lookback=8, **YEARLY)
    run(TOTALS, **YEARLY)
    db.execute("update src set amount = case id when 12 then 0 else 10 end where id in (2, 8, 12)")
    with pytest.raises(IncrementalError, match="finished batches are kept"):
        run(failing, "a", lookback=8, **YEARLY)
    with pytest.raises(IncrementalError, match="finished batches are kept"):
        run(TOTALS, checks=[f"amount < 10 or at < '{YEAR - 5}-01-01'"], **YEARLY)
    run(TOTALS, **YEARLY)
    assert totals(db) == [2, 11, 2, 2, 11, 2, 2, 2]


def test_a_table_that_keeps_only_recent_rows_takes_no_older_ones_away(db, run):
    run(target="a", materialized="table")
    run(TOTALS, **YEARLY)
    run("select id, at, 5 as amount from src where id > 6", "a", materialized="table")
    run(TOTALS, **YEARLY)
    assert totals(db) == [2, 2, 2, 2, 10, 10, 10, 10]


def test_a_role_that_cannot_tell_the_windows_is_told_the_grant(db, run, make_role, monkeypatch):
    role = make_role()
    run(target="a", unique_key="id")
    db.execute(f"""create view v as table a; create schema own authorization {role};
        grant select on v, _incremental_runs to {role}""")
    with monkeypatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(role))
        run("table v", "own.t", **YEARLY)
    db.execute("update src set amount = 10 where id = 2")
    run(target="a", unique_key="id")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", db.url_as(role))
    with pytest.raises(IncrementalError, match=r"GRANT SELECT ON public\.a") as refusal:
        run("table v", "own.t", **YEARLY)
    db.execute(refusal.value.remedy.partition("run: ")[2])
    assert run("table v", "own.t", **YEARLY).rows_inserted == 1
