"""The example of `freshness`, under a running scheduler."""

from tests.system.test_assets import events_of


def test_the_rows_of_a_task_that_failed_for_their_age_are_announced_by_the_next_success(airflow):
    old = airflow.trigger("readings", {"hours_old": 30})
    assert old.wait() == "failed"
    assert (old.result("readings")["rows_inserted"], events_of(old)) == (1, {})
    newer = airflow.run("readings", {"hours_old": 3})
    assert "warn_after is 2 hours" in newer.result("readings")["warnings"][0]
    assert events_of(newer)["warehouse/analytics.readings"][0]["rows_inserted"] == 2
