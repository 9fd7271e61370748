"""The example that verifies its table, through a running scheduler."""

from harness.paths import DAGS

from tests.system.test_assets import events_of


def test_a_difference_fails_the_task_and_shows_on_the_page_until_it_is_repaired(airflow, db, run):
    def page():
        return airflow.client.get("/incremental/dags/shop_verify").text

    db.execute((DAGS / "sql/create_raw_orders.sql").read_text())
    db.execute("update raw.orders set updated_at = now() - (4 - order_id) * interval '1 hour'")
    run("select * from raw.orders", "analytics.verified_orders", unique_key="order_id", checkpoint_column="updated_at")
    db.execute("update analytics.verified_orders set status = 'lost' where order_id = 1")

    failed = airflow.trigger("shop_verify")

    assert (failed.wait(), failed.result("verify")["columns"]) == ("failed", {"status": 1})
    assert "Different, for example: order_id=1" in failed.log("verify")
    assert 'data-health="differs"' in page() and "1 different (in status)" in page()

    repaired = airflow.run("shop_verify", {"repair": True})

    assert [event["mode"] for event in events_of(repaired)["warehouse/analytics.verified_orders"]] == ["repair"]
    assert 'data-health="healthy"' in page()
