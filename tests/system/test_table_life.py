"""The example DAGs for batches, backfills, partitions, deletes, snapshots and checks, through a running scheduler."""

COUNTED = "select sum(visits) from analytics.visits_by_day"


def test_a_window_is_repaired_from_the_trigger_form_and_by_mapped_tasks(airflow, db):
    first = airflow.run("visits")
    total = db.value("select count(*) from raw.visits")
    assert db.value(COUNTED) == db.value("select count(*) from analytics.visits") == total
    assert db.value("select count(*) from analytics.visits_202502") == 28 * 72
    assert "Batch 2 of" in first.log("visits_by_day")

    db.execute("update raw.visits set page = '/moved' where visited_at < '2025-04-01Z'")
    window = {"backfill_start": "2025-02-01", "backfill_end": "2025-03-01", "backfill_models": ["visits"]}
    repair = airflow.run("visits", window)
    assert (repair.result("visits")["mode"], repair.result("visits_by_day")["mode"]) == ("backfill", "incremental")
    assert db.value("select count(*) from analytics.visits where page = '/moved'") == 28 * 72

    airflow.run("visits_backfill", {"backfill_start": "2025-02-01", "backfill_end": "2025-04-01"})
    assert db.value(f"{COUNTED} where page = '/moved'") == (28 + 31) * 72


def test_deletes_history_and_checks(airflow, db):
    airflow.run("shop_history")
    db.execute("""
        update raw.orders set status = 'cancelled', updated_at = now() where order_id = 1;
        update raw.orders set amount = 5000, updated_at = now() where order_id = 3;
        delete from raw.orders where order_id = 2""")
    result = airflow.run("shop_history").result("open_orders")
    assert (result["rows_deleted"], result["warnings"]) == (2, ["Check failed: amount < 1000 (1 row)"])
    assert db.column("select order_id from analytics.open_orders") == [3]
    assert db.value("select count(*) from analytics.order_versions") == 6

    db.execute("insert into raw.orders (customer, amount) values ('Diana', -1)")
    failed = airflow.trigger("shop_history")
    assert failed.wait() == "failed"
    assert '"customer":"Diana"' in failed.log("open_orders")
    assert db.column("select order_id from analytics.open_orders") == [3]
