"""Projects under a running scheduler."""


def test_the_example_project_and_a_failing_one(airflow, db):
    failing = airflow.trigger("failing_project")
    first = airflow.run("cafe_project")
    assert {each["status"] for each in first.result("cafe.sales.test")} == {"pass"}
    second = airflow.run("cafe_project", {"full_refresh_models": ["priced_sales+"]})
    assert [second.result(f"cafe.{name}")["mode"] for name in ("sales", "price_history")] == [
        "full_refresh",
        "incremental",
    ]
    assert [run.result("cafe.fees")["rows_inserted"] for run in (first, second)] == [2, 0]
    assert db.rows("select sum(card)::text, sum(cash)::text from cafe.daily_takings") == [("35.20", "7.60")]

    assert failing.wait() == "failed"
    assert failing.task_states() == {
        "shop.a": "success",
        "shop.a.test": "failed",
        "shop.b": "upstream_failed",
        "shop.c.unit_test": "failed",
        "shop.c": "upstream_failed",
        "shop.raw.freshness": "failed",
        "shop.on_run_end": "success",
        "shop.all_succeeded": "upstream_failed",
    }
    outcomes = {each["test"]: each["status"] for each in failing.result("shop.a.test")}
    assert outcomes == {"unique_a_n": "pass", "not_null_a_n": "fail"}
    assert "Missing row: n=2" in failing.log("shop.c.unit_test")
    assert [each["freshness"]["status"] for each in failing.result("shop.raw.freshness")] == ["error"]
    assert "not_null_a_n: found 1, at line 1 of models/tests.yml" in failing.log("shop.a.test")
    assert db.value("select id from dw.ended") == db.value("select id from dw.a")
    assert db.value("select results from dw.ended") == {
        **{"a": "success 2", "unique_a_n": "pass 2", "not_null_a_n": "fail 2", "b": "skipped 0"},
        **{"two": "fail 2", "c": "skipped 0", "command": "build"},
    }
