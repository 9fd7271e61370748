"""The example that verifies its table, through a running scheduler."""

from harness.paths import DAGS

from tests.system.test_assets import events_of


def test_a_difference_shows_on_the_page_until_the_task_repairs_it(airflow, db, hook):
    def page():
        return airflow.client.get("/incremental/dags/shop_verify").text

    model = {"sql": "select * from raw.orders", "target": "analytics.verified_orders"}
    model |= {"unique_key": "order_id", "checkpoint_column": "updated_at"}
    db.execute((DAGS / "sql/create_raw_orders.sql").read_text())
    db.execute("update raw.orders set updated_at = now() - (4 - order_id) * interval '1 hour'")
    hook.materialize(**model)
    db.execute("update analytics.verified_orders set status = 'lost' where order_id = 1")
    hook.verify(**model)
    differing = page()
    assert 'data-health="differs"' in differing and "1 different (in status)" in differing

    repaired = airflow.run("shop_verify", {"repair": True})

    assert repaired.result("verify")["columns"] == {"status": 1}
    assert "Different, for example: order_id=1" in repaired.log("verify")
    assert "repair" in [event["mode"] for event in events_of(repaired)["warehouse/analytics.verified_orders"]]
    assert 'data-health="healthy"' in page()
