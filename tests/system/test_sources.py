"""The example that reads from another database, through a running scheduler."""

from harness.paths import DAGS


def test_app_to_warehouse(airflow, db, postgres_app):
    postgres_app.execute((DAGS / "sql/create_raw_orders.sql").read_text())
    airflow.set_postgres_connection("app", postgres_app.url)
    assert airflow.run("app_to_warehouse").result("app_orders")["rows_inserted"] == 3
    postgres_app.execute("update raw.orders set status = 'paid', updated_at = now() where order_id = 2")
    assert airflow.run("app_to_warehouse").result("app_orders")["rows_updated"] == 1
    assert db.column("select status from analytics.app_orders order by order_id") == ["placed", "paid", "placed"]


def test_app_mirror(airflow, db, postgres_app):
    postgres_app.execute((DAGS / "sql/create_raw_orders.sql").read_text())
    airflow.set_postgres_connection("app", postgres_app.url)
    assert airflow.run("app_mirror").result("mirrored_orders")["rows_inserted"] == 3
    postgres_app.execute("delete from raw.orders where order_id = 2")
    assert airflow.run("app_mirror").result("mirrored_orders")["method"] == "partial"
    assert db.column("select order_id from analytics.mirrored_orders order by 1") == [1, 3]
