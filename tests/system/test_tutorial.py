"""The tutorial's examples, as the DAGs in `dags/`, through a running scheduler."""

from datetime import date
from decimal import Decimal

import pytest


def columns(db, table: str) -> list[str]:
    query = f"select attname from pg_attribute where attrelid = '{table}'::regclass and attnum > 0 and not attisdropped"
    return [name for (name,) in db.rows(f"{query} order by attnum")]


def test_append_adds_only_new_events_and_a_full_refresh_brings_new_columns(airflow, db):
    stamps = "select eventId, batch_timestamp from analytics.events order by eventId"
    airflow.run("tutorial_1_append")
    first_stamp = db.value("select max(batch_timestamp) from analytics.events")
    assert db.rows(stamps) == [(1, first_stamp), (2, first_stamp)]

    db.execute("alter table tracking.events add column country text default 'NL'")
    airflow.run("tutorial_1_append")
    second_stamp = db.value("select max(batch_timestamp) from analytics.events")
    assert second_stamp > first_stamp
    assert db.rows(stamps) == [(1, first_stamp), (2, first_stamp), (3, second_stamp), (4, second_stamp)]
    assert "country" not in columns(db, "analytics.events")

    db.execute("insert into tracking.events (name, date) values ('before the base filter', '2025-02-28')")
    airflow.run("tutorial_1_append", {"full_refresh": True})
    third_stamp = db.value("select max(batch_timestamp) from analytics.events")
    assert third_stamp > second_stamp
    assert db.rows(stamps) == [(event_id, third_stamp) for event_id in (1, 2, 3, 4, 6, 7)]
    assert db.rows("select distinct country from analytics.events") == [("NL",)]


def test_merge_replaces_matching_orders_and_adds_new_ones(airflow, db):
    orders = "select * from analytics.orders_merge order by order_id"
    airflow.run("tutorial_2_merge")
    assert db.rows(orders) == [(1, "Alice"), (2, "Bob")]

    result = airflow.run("tutorial_2_merge").result("orders")
    assert db.rows(orders) == [(1, "Alice"), (2, "Charlie"), (3, "Diana")]
    assert (result["mode"], result["rows_inserted"], result["rows_updated"]) == ("incremental", 1, 1)


def test_merge_update_columns_changes_the_amount_and_keeps_the_date(airflow, db):
    orders = "select * from analytics.orders_merge_update_columns order by order_id"
    airflow.run("tutorial_3_merge_update_columns")
    assert db.rows(orders) == [(1, Decimal("50.00"), date(2024, 1, 1)), (2, Decimal("70.00"), date(2024, 1, 1))]

    airflow.run("tutorial_3_merge_update_columns")
    assert db.rows(orders) == [
        (1, Decimal("50.00"), date(2024, 1, 1)),
        (2, Decimal("75.00"), date(2024, 1, 1)),
        (3, Decimal("60.00"), date(2024, 1, 3)),
    ]


PAGE_VIEWS = 'select * from analytics.page_views order by "eventId"'
FIRST_LOAD = [(1, "/home"), (2, "/pricing")]
WITH_USER_AGENT = [(1, "/home", None), (2, "/pricing", None), (3, "/home", "Firefox"), (4, "/pricing", "Firefox")]


@pytest.mark.parametrize(
    ("mode", "expected_columns", "expected_rows"),
    [
        ("ignore", ["eventId", "page"], [*FIRST_LOAD, (3, "/home"), (4, "/pricing")]),
        ("append_new_columns", ["eventId", "page", "user_agent"], WITH_USER_AGENT),
        ("sync_all_columns", ["eventId", "page", "user_agent"], WITH_USER_AGENT),
    ],
    ids=["ignore", "append_new_columns", "sync_all_columns"],
)
def test_a_new_source_column_is_reported_and_the_load_goes_on(airflow, db, mode, expected_columns, expected_rows):
    airflow.run("tutorial_4_schema_change", {"on_schema_change": mode})
    assert db.rows(PAGE_VIEWS) == FIRST_LOAD

    run = airflow.run("tutorial_4_schema_change", {"on_schema_change": mode})
    assert "user_agent" in str(run.result("page_views_schema")["added"])
    assert columns(db, "analytics.page_views") == expected_columns
    assert db.rows(PAGE_VIEWS) == expected_rows


def test_under_fail_a_new_source_column_stops_the_dag_until_a_full_refresh(airflow, db):
    airflow.run("tutorial_4_schema_change", {"on_schema_change": "fail"})

    run = airflow.trigger("tutorial_4_schema_change", {"on_schema_change": "fail"})
    assert run.wait() == "failed"
    assert run.task_states() == {
        "track_page_views": "success",
        "page_views_schema": "failed",
        "page_views": "upstream_failed",
    }
    assert "user_agent" in run.log("page_views_schema")
    assert db.rows(PAGE_VIEWS) == FIRST_LOAD

    airflow.run("tutorial_4_schema_change", {"on_schema_change": "fail", "full_refresh": True})
    assert db.rows("select user_agent, count(*) from analytics.page_views group by 1") == [("Firefox", 6)]
