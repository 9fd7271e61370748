"""The example that copies a schema, through a running scheduler."""

import html
import re

from tests.system.test_assets import events_of


def test_copy_app(airflow, db, postgres_app):
    postgres_app.execute("""
        create table customers (id int primary key); create table orders (id int primary key);
        create table tmp_import (id int); insert into customers values (1); insert into orders values (1)""")
    airflow.set_postgres_connection("app", postgres_app.url)
    first = airflow.run("copy_app")
    assert events_of(first).keys() == {"warehouse/app.customers", "warehouse/app.orders"}
    assert "Table 2 of 2" in first.log("app")

    db.execute("create table app.notes as select 'by hand' as note")
    postgres_app.execute("insert into orders values (2); create table notes as select 'copied' as note")
    failed = airflow.trigger("copy_app")
    assert failed.wait() == "failed"
    statuses = {table["target"]: table["status"] for table in failed.result("app")["tables"]}
    assert statuses == {"app.customers": "success", "app.orders": "success", "app.notes": "failed"}
    page = airflow.client.get("/incremental/dags/copy_app/tasks/app").text
    rows = re.findall(r'data-health="(\w+)".*?class="label" href="(.*?)">(.*?)<', page, re.DOTALL)
    assert [(label, health) for health, _, label in rows] == [
        ("app.notes", "failing"),
        ("app.customers", "healthy"),
        ("app.orders", "healthy"),
    ]
    assert "no recorded run built it" in page
    assert "<span>app.orders</span>" in airflow.client.get(html.unescape(rows[2][1])).text

    # The failed task could send no event, so the next one tells of its change too.
    db.execute("drop table app.notes")
    events = events_of(airflow.run("copy_app"))
    assert {name: [each["rows_inserted"] for each in extras] for name, extras in events.items()} == {
        "warehouse/app.orders": [1],
        "warehouse/app.notes": [1],
    }
