"""Microbatch models whose event time is not the one by which their input is filtered."""

from datetime import datetime, timezone

import pytest

from tests.support.projects import DBT

# Batches are years. An order's id tells how many years ago it was loaded (tens), and how many before that placed.
YEAR = datetime.now(timezone.utc).year
ORDERS = "{{ source('shop', 'orders') }}"
BY_ORDER = f"select id, ordered as at, amount from {ORDERS}"
SOURCES = "sources: [{name: shop, schema: raw, tables: [{name: orders, config: {event_time: loaded}}]}]"
IDS = [0, 1, 10, 12, 20, 31]


def files(query=BY_ORDER, key="id", begin=YEAR - 3):
    config = f"incremental_strategy='microbatch', event_time='at', batch_size='year', begin='{begin}-01-01'"
    text = f"{{{{ config(materialized='incremental', {config}, unique_key={key!r}) }}}} {query}"
    return {**DBT, "models/s.yml": SOURCES, "models/m.sql": text}


def backfill(age):
    return f"--backfill-start {YEAR - age}-01-01 --backfill-end {YEAR - age + 1}-01-01"


@pytest.fixture(autouse=True)
def orders(db, cli):
    db.execute(f"""
        create table raw.orders as select id, 1 as amount, make_date({YEAR} - id / 10, 1, 1) as loaded,
            make_date({YEAR} - id / 10 - id % 10, 1, 1) as ordered from unnest(array{IDS}) id""")


def amounts(db):
    return dict(db.rows("select id, amount from dw.m"))


def test_rows_outside_their_batch_are_merged_and_stay(db, cli, build):
    build(files())
    assert amounts(db) == dict.fromkeys(IDS, 1)
    db.execute("update raw.orders set amount = 2; delete from raw.orders where id = 1")
    assert build()["m"]["rows_deleted"] == 0
    assert amounts(db) == {0: 2, 1: 1, 10: 2, 12: 2, 20: 1, 31: 1}
    plan = cli(line=backfill(3), command="plan").results["m"]
    assert plan["failure"] is None
    assert "none is deleted" in str(plan["also"])
    build(line=backfill(3))
    assert amounts(db) == {0: 2, 1: 1, 10: 2, 12: 2, 20: 1, 31: 2}
    build(line="--full-refresh")
    assert amounts(db) == dict.fromkeys([0, 10, 12, 20, 31], 2)


def test_without_history_a_window_keeps_the_rows_of_other_batches(db, build):
    build(files())
    db.execute("delete from dw._incremental_runs; delete from raw.orders where id = 12")
    build(line=backfill(1))
    assert sorted(amounts(db)) == IDS


def test_an_earlier_begin_loads_the_batches_whose_windows_have_strays(db, build):
    build(files(begin=YEAR - 1))
    build(files())
    assert sorted(amounts(db)) == IDS


def test_the_last_batch_of_a_key_wins(db, build):
    db.execute(f"insert into raw.orders values (12, 7, '{YEAR - 3}-01-01', '{YEAR}-01-01')")
    for line in ("", backfill(3), "--full-refresh"):
        build(files(), line)
        assert amounts(db)[12] == 1


def test_verify_tells_the_next_run_s_rows_from_faults(db, cli, build):
    build(files())
    db.execute("update raw.orders set amount = 2 where id = 12; delete from raw.orders where id = 20")
    assert not cli(command="verify").failed
    db.execute("delete from dw.m where id = 31")
    assert cli(command="verify").failed
    cli(line="--repair", command="verify")
    assert sorted(amounts(db)) == IDS


def test_without_a_key_they_fail_the_run_and_the_plan(cli):
    assert "Set unique_key" in cli(files(key=None), command="plan").results["m"]["failure"]
    done = cli()
    assert done.failed
    assert "at lies outside the batch in 1 of the rows" in done.log


@pytest.mark.parametrize("key", ["id", None])
def test_windows_are_replaced_while_no_row_lies_outside(db, build, key):
    db.execute("delete from raw.orders where id % 10 > 0")
    build(files(key=key))
    db.execute("update raw.orders set id = 11 where id = 10")
    build()
    assert sorted(amounts(db)) == [0, 11, 20]


@pytest.mark.parametrize("key", ["at", None])
@pytest.mark.parametrize("time", ["years.at", "coalesce(loaded, years.at)"])
def test_the_other_rows_of_a_spine_are_not_merged(db, build, time, key):
    years = f"generate_series(timestamp '{YEAR - 3}-01-01', '{YEAR + 1}-01-01', '1 year') years(at)"
    build(files(f"select {time} as at, count(id) from {years} left join {ORDERS} on loaded = years.at group by 1", key))
    assert [count for _, count in db.rows("table dw.m order by at")] == [1, 1, 2, 2]
