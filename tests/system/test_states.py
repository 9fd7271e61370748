"""States that rest on Airflow's metadata: tests, what they hold back, unrecorded errors, import errors and teams."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
from harness.browser import throwaway_browser
from harness.waiting import TIMEOUT_SECONDS, wait_for
from playwright.sync_api import expect

from tests.support.database import Database


@pytest.fixture(scope="module")
def warehouse(airflow_server, server):
    """The database of `tests/system/dags/states.py`, after a run of the project, a failed load and a backfill."""
    api = airflow_server.api
    with server.database() as db:
        for conn_id in ("states", "states_source"):
            api.set_postgres_connection(conn_id, db.url)
        db.execute("create table old as select 1 as id, timestamptz '2024-01-15' as at")
        project = api.trigger("states_project")
        assert api.trigger("states_copy", {"source": "nowhere"}).wait() == "failed"
        api.run("states_copy", {"backfill_start": "2024-01-01", "backfill_end": "2024-02-01"})
        assert project.wait() == "failed"
        yield db


def test_status_gives_each_table_s_state_and_its_cause_also_through_a_team_s_connection(airflow_server, warehouse):
    url = airflow_server.variables["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"].replace("+psycopg2", "")
    with_teams = replace(airflow_server, variables={**airflow_server.variables, "AIRFLOW__CORE__MULTI_TEAM": "true"})
    with closing(Database(url)) as metadata:
        metadata.execute("""insert into team (name) values ('till');
            insert into dag_bundle_team select name, 'till' from dag_bundle;
            update connection set team_name = 'till' where conn_id = 'states'""")
        try:
            printed = with_teams.command("incremental", "status", "-o", "json").stdout
        finally:
            metadata.execute("update connection set team_name = null; delete from team")
    found = {each["table"]: each for each in json.loads(printed) if each["conn_id"] == "states"}
    assert {name: (table["health"], table["note"].partition(": ")[0]) for name, table in found.items()} == {
        "public.copied": ("failing", "the Airflow connection 'nowhere' does not exist."),
        "public.held": ("blocked", "Held back by the failed load of public.copied."),
        "till.sales": ("failing", "The test not_null_sales_id failed"),
        "till.tested": ("failing", "Held back by the failed test two of till.tested."),
        "till.takings": ("blocked", "Held back by the failed test not_null_sales_id of till.sales."),
        "till.rates": ("warning", "The test accepted_values_rates_rate__1 warned"),
    }
    # The other table of its source is too old.
    assert [each["topic"] for each in found["public.copied"]["findings"]] == ["Error"]


def test_the_graph_shows_what_a_failure_holds_back_and_leads_to_its_cause(airflow_server, warehouse):
    with throwaway_browser() as browser:
        page = browser.new_page(
            extra_http_headers={"Authorization": airflow_server.api.client.headers["Authorization"]}
        )
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.goto(f"{airflow_server.url}/incremental/dags/states_project")
        page.get_by_role("link", name="Graph", exact=True).click()
        page.get_by_role("link", name="Around till.takings").click()
        expect(page.locator("h1")).to_have_text("Around till.takings")
        page.wait_for_load_state()
        nodes = page.locator(".node").all()
        assert {node.get_attribute("data-label"): node.locator(".state").text_content() for node in nodes} == {
            "public.old": "◔ Stale",
            "till.rates": "! Warning",
            "till.sales": "✕ Failing",
            "till.takings": "■ Blocked",
        }
        assert (page.locator(".graph .line").count(), page.locator(".graph .holds").count()) == (3, 1)
        page.locator("[data-label='till.takings'] .table").click()
        expect(page.locator(".alert")).to_contain_text("Held back by the failed test not_null_sales_id")
        assert "/tasks/till.sales.test?" in page.get_by_role("link", name="Open the log").get_attribute("href")


def test_a_table_stays_while_its_dag_cannot_be_imported(airflow_server, warehouse):
    api, file = airflow_server.api, airflow_server.home / "dags/states.py"
    text, token = file.read_text(), api.get("/dags/states_project")["file_token"]

    def parse(content, is_broken):
        file.write_text(content)
        api.client.put(f"/api/v2/parseDagFile/{token}").raise_for_status()
        wait_for("the file to be parsed", lambda: api.get("/dags/states_project")["is_stale"] == is_broken)
        return api.client.get("/incremental/?search=till.rates&health=failing").text

    try:
        assert "The DAG states_project cannot be imported" in parse("import airflow, nonsense  # dag", True)
    finally:
        assert "No table matches" in parse(text, False)
