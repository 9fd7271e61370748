"""Assets and the link to a table's page, under a running scheduler."""

from collections import defaultdict
from urllib.parse import parse_qs, urlsplit

import pytest
from harness.airflow_api import DagRun
from harness.paths import DAGS
from harness.waiting import wait_for

from tests.support.docs import code_blocks

LISTED = ["the user's own", "the user's other", "announcing/a.listed", "announcing/a.own"]


def runs_of(api, dag_id, count):
    def found():
        return api.get(f"/dags/{dag_id}/dagRuns?order_by=id")["dag_runs"]

    wait_for(f"{count} runs of {dag_id}", lambda: len(found()) >= count)
    return [DagRun(api, f"/dags/{dag_id}/dagRuns/{run['dag_run_id']}") for run in found()]


def events_of(run):
    """Asset name to the extras of the events that this DAG run sent."""
    _, _, dag_id, _, run_id = run.path.split("/")
    found = defaultdict(list)
    for event in run.api.get(f"/assets/events?source_dag_id={dag_id}")["asset_events"]:
        if event["source_run_id"] == run_id:
            found[event["name"]].append(event["extra"])
    return found


def test_the_docs_show_the_example():
    assert code_blocks("docs/airflow.md", "python")[0] in (DAGS / "signups.py").read_text()


def test_the_example_s_second_dag_runs_only_after_a_change(airflow):
    airflow.run("signups")
    runs_of(airflow, "welcome", 1)
    assert events_of(airflow.run("signups")) == {}
    airflow.run("signups", {"count": 5})
    welcomes = runs_of(airflow, "welcome", 2)
    assert [(run.wait(), run.result("count_new_users")) for run in welcomes] == [("success", 3), ("success", 2)]

    asset_id = airflow.get("/assets?name_pattern=warehouse/analytics.signups")["assets"][0]["id"]
    airflow.run("signups", {"count": 4, "full_refresh": True})
    runs_of(airflow, "welcome", 3)
    airflow.request("POST", "/assets/events", {"asset_id": asset_id})
    later = runs_of(airflow, "welcome", 4)[2:]
    assert [(run.wait(), run.result("count_new_users")) for run in later] == [("success", 0)] * 2

    # A run that has yet to start is one that Airflow 3.2 cannot describe to a task.
    airflow.request("PATCH", "/dags/welcome", {"is_paused": True})
    airflow.request("POST", f"{welcomes[1].path}/clear", {"dry_run": False})
    assert "Asset warehouse/analytics.signups: changed" in airflow.run("signups", {"count": 6}).log("signups")


class TestTwoRunsOfWhichTheSecondChangesNothing:
    @pytest.fixture(scope="class")
    @classmethod
    def runs(cls, airflow_server, server):
        api, runs = airflow_server.api, []
        with server.database() as one, server.database() as other:
            api.set_postgres_connection("announcing", one.url)
            api.set_postgres_connection("announcing_too", other.url)
            for expected in ("failed", "success"):
                runs.append(api.trigger("announcing"))
                assert runs[-1].wait() == expected
            yield runs

    def test_the_event_holds_the_counts_and_the_checkpoint(self, runs):
        [extra] = events_of(runs[0])["announcing/a.plain"]
        result = runs[0].result("plain")
        assert extra.pop("committed_at")
        assert extra == {name: result[name] for name in extra}
        assert (extra["rows_inserted"], extra["mode"], "checkpoint_after" in extra) == (1, "create", True)

    def test_each_table_of_each_connection_is_announced_once(self, runs):
        tables = ["announcing/a.plain", "announcing/a.templated", "announcing/a.retried", "announcing_too/a.plain"]
        assert {name: len(events) for name, events in events_of(runs[0]).items()} == dict.fromkeys(
            [*tables, *LISTED], 1
        )

    def test_with_no_change_only_the_user_s_outlets_and_what_was_missed_are_announced(self, runs):
        assert set(events_of(runs[1])) == {*LISTED, "announcing/a.given_up"}

    def test_a_listed_target_s_event_says_that_nothing_changed(self, runs):
        [first], [second] = (events_of(run)["announcing/a.listed"] for run in runs)
        assert (first["rows_inserted"], second["rows_inserted"]) == (1, 0)
        assert second["committed_at"] == first["committed_at"]

    def test_a_committed_at_of_the_user_s_making_fails_no_later_run(self, runs):
        assert events_of(runs[0])["announcing/a.own"][0]["committed_at"] == "just now"
        assert runs[1].task_states()["overwritten"] == "success"

    def test_a_commit_whose_task_then_failed_is_announced_by_the_next_success(self, runs):
        for run, task in zip(runs, ("retried", "given_up"), strict=True):
            [extra] = events_of(run)[f"announcing/a.{task}"]
            assert (run.result(task)["rows_inserted"], extra["rows_inserted"]) == (0, 1)

    def test_a_target_that_only_the_run_can_name_starts_a_dag(self, runs):
        assert [run.wait() for run in runs_of(runs[0].api, "listening", 1)] == ["success"]

    def test_the_link_leads_to_the_table_s_page(self, runs, airflow_server):
        def link(task, query=""):
            return runs[0].api.get(f"{runs[0].path}/taskInstances/{task}/links{query}")["extra_links"]["Table history"]

        page = f"{airflow_server.url}/incremental/open/dags/announcing/tasks"
        assert link("plain") == f"{page}/plain"
        assert link("given_up") == f"{page}/given_up"
        mapped = link("mapped", "?map_index=0")
        assert mapped.startswith(f"{page}/mapped?")
        assert parse_qs(urlsplit(mapped).query) == {"map_index": ["0"], "run_id": [runs[0].path.split("/")[-1]]}
