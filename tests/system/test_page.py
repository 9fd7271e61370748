"""The page and the commands that list tables, on a running Airflow that is reached under a base path."""

import json
import socket

import httpx
import pytest
from harness.airflow_api import AirflowApi
from harness.airflow_server import another_api_server
from harness.browser import log_in, throwaway_browser
from harness.network import LOOPBACK
from harness.paths import ROOT
from harness.waiting import TIMEOUT_SECONDS, wait_for
from playwright.sync_api import expect

from airflow_incremental import IncrementalHook
from tests.support.auth_manager import REFUSALS

MARKUP_TABLE = 'public."<img src=x onerror=alert(1)>"'
MARKUP_COLUMN = "</pre><script>alert(2)</script>"
SHARED = "/dags/watched/tasks/shared"


@pytest.fixture(scope="module")
def warehouse(airflow_server, server):
    """The database of `tests/system/dags/page.py`, after the runs that put each table in its state."""
    api = airflow_server.api
    with server.database() as db, pytest.MonkeyPatch.context() as patch:
        api.set_postgres_connection("page", db.url)
        patch.setenv("AIRFLOW_CONN_PAGE", db.url)
        hook = IncrementalHook("page")
        db.execute(
            "create table src as select n as id, now() - interval '3 hours' as stamp from generate_series(1, 5) n"
        )
        hook.materialize(
            sql="select id, stamp /* from_a_hook */ from src", target="shared", incremental_strategy="append"
        )
        hook.materialize(sql="select * from src", target="idle.stale", incremental_strategy="append")
        db.execute("update idle._incremental_runs set finished_at = now() - interval '3 days'")
        secret, first = api.trigger("watched_secret"), api.trigger("watched")
        assert (secret.wait(), first.wait()) == ("failed", "success")
        db.execute("alter table src add note text; insert into src values (6, now() - interval '150 minutes')")
        assert api.trigger("watched", {"second": True}).wait() == "failed"
        yield db


@pytest.fixture(scope="module")
def site(airflow_server, warehouse):
    settings = {"AIRFLOW__CORE__AUTH_MANAGER": "tests.support.auth_manager.PerDagAuthManager", "PYTHONPATH": str(ROOT)}
    with another_api_server(airflow_server, "/team/airflow", dict.fromkeys(REFUSALS, "viewer"), settings) as other:
        yield other


@pytest.fixture(scope="module")
def get(site):
    """Ask for a path of the page with a user's bearer token, or with none."""

    def request(path, user="admin", method="GET"):
        with httpx.Client(base_url=site.url, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
            if user:
                AirflowApi(client).log_in(user, site.password)
                client.cookies.clear()
            return client.request(method, f"/incremental{path}")

    return request


@pytest.fixture(scope="module")
def window(site):
    with throwaway_browser() as browser:
        yield log_in(browser, site)


@pytest.fixture
def show(window, site):
    """Open a path of the page on its own, with the cookie from the login form."""

    def open_path(path):
        window.goto(f"{site.url}/incremental{path}")
        return window

    return open_path


def row(page, label):
    return page.locator("tbody", has=page.get_by_role("link", name=label, exact=True))


def states(page):
    labels = page.locator("a.label").all_inner_texts()
    return dict(zip(labels, page.locator("tbody .badge:first-child").all_inner_texts(), strict=True))


def test_a_full_refresh_from_the_trigger_dialog_appears_on_the_page(airflow, window, site):
    airflow.run("shop")
    window.goto(f"{site.url}/dags/shop")
    window.get_by_test_id("trigger-dag-button").click()
    run = trigger(window, airflow, "shop", turn_on_full_refresh)
    assert run["conf"]["full_refresh"] is True

    window.get_by_role("link", name="Incremental").first.click()
    frame = window.frame_locator("iframe")
    frame.get_by_role("searchbox").fill("shop/orders")
    frame.get_by_role("searchbox").press("Enter")
    # The whole list has this link too, and a click is lost if the results replace it halfway.
    expect(frame.get_by_role("link", name="public.shared")).to_have_count(0)
    frame.get_by_role("link", name="analytics.orders", exact=True).click()
    newest = frame.locator("details").first
    newest.locator(".why").click()
    assert "Full refresh, because" in newest.inner_text()
    assert run["dag_run_id"] in newest.inner_text()
    assert newest.get_by_label("Compiled SQL").inner_text() == "select * from raw.orders"

    newest.get_by_role("link", name="Log", exact=True).click()
    expect(window.get_by_text("analytics.orders: full_refresh run")).to_be_visible()


def turn_on_full_refresh(dialog):
    toggle = dialog.locator("[id='switch:element_full_refresh']")
    toggle.wait_for(state="attached")
    # Airflow 3.2 folds the section.
    for folded in dialog.get_by_role("button", name="Incremental models", expanded=False).all():
        folded.click()
    toggle.click()


def trigger(window, api, dag_id, fill_in=lambda dialog: None):
    """Submit the open Trigger dialog, and return the run once it has succeeded."""
    dialog = window.get_by_role("dialog")
    fill_in(dialog)
    with window.expect_response(lambda response: response.request.method == "POST") as submitted:
        dialog.get_by_role("button", name="Trigger", exact=True).click()
    path = f"/dags/{dag_id}/dagRuns/{submitted.value.json()['dag_run_id']}"
    wait_for("the run to end", lambda: api.get(path)["state"] in ("success", "failed"))
    assert api.get(path)["state"] == "success"
    return api.get(path)


def test_rebuild_opens_the_trigger_dialog_for_that_table_alone(airflow, show):
    window = show("/dags/three_models/tasks/child")
    window.get_by_role("link", name="Rebuild").click()
    expect(window.get_by_role("textbox").and_(window.locator("#element_full_refresh_models"))).to_have_value("child")
    conf = trigger(window, airflow, "three_models")["conf"]
    assert (conf["full_refresh"], conf["full_refresh_models"]) == (False, "child")


def test_the_dag_s_tab_follows_airflow_s_theme_and_loads_nothing_from_elsewhere(window, site):
    requests = []
    window.on("request", lambda request: requests.append(request) if request.frame.parent_frame else None)
    window.emulate_media(color_scheme="light")
    window.goto(f"{site.url}/dags/watched")
    window.locator("a[href$='/plugin/incremental-tables']").click()
    frame = window.frame_locator("iframe")
    expect(row(frame, "public.shared")).to_be_visible()
    expect(frame.locator("html")).to_have_css("color-scheme", "light")
    window.emulate_media(color_scheme="dark")
    expect(frame.locator("html")).to_have_css("color-scheme", "dark")
    paths = {request.url.removeprefix(f"{site.url}/incremental") for request in requests}
    assert paths == {"/frame/dags/watched", "/dags/watched"}


def test_the_overview_puts_the_worst_first(show):
    assert list(states(show("/?search=watched")).items()) == [
        ("configured.killed", "Failing"),
        (MARKUP_TABLE, "Failing"),
        ("public.guarded", "Failing"),
        ("idle.stale", "Stale"),
        ("public.far_away", "Unreadable"),
        ("parts.ignoring", "Warning"),
        ("public.shared", "Warning"),
        ("parts.growing", "Healthy"),
        ("idle.never_run", "No runs"),
    ]


def test_a_row_says_how_fresh_its_table_is_and_what_is_wrong(show):
    page = show("/?search=watched")
    for label, phrases in {
        "public.shared": [
            "watched / shared, watched_secret / secret_task",
            "3 h behind",
            "of 6 read",
            "Another task has",
        ],
        "configured.killed": ["recorded no error"],
        "public.guarded": ["The schema check 'guard' stopped the load", "column note (text) is new in the query"],
        "parts.ignoring": ["Failed checks", "id < 6", "Schema drift", "column note (text) is new in the query"],
        "idle.stale": ["3 d ago", "The DAG is paused"],
        "public.far_away": ["'page_far_away' does not exist"],
    }.items():
        for phrase in phrases:
            assert phrase in row(page, label).inner_text()


def test_the_overview_can_be_filtered(show):
    page = show("/dags/watched")
    page.get_by_role("button", name="Warning").click()
    expect(page.locator("a.label")).to_have_text(["parts.ignoring", "public.shared"])
    assert list(states(show("/?search=WATCHED+parts.gr"))) == ["parts.growing"]
    assert "No table matches" in show("/?search=no+such+thing").inner_text("main")


def test_a_mapped_task_lists_its_tables_and_each_has_a_page(show):
    page = show("/dags/watched/tasks/mapped")
    assert list(states(page)) == ["parts.ignoring", "parts.growing"]
    page.get_by_role("link", name="parts.growing").click()
    expect(page.locator(".schema")).to_contain_text("column note (text) is new in the query: added to the table")
    expect(page.locator("details")).to_have_count(2)
    assert "/tasks/mapped/mapped/1?" in page.get_by_role("link", name="Log").first.get_attribute("href")
    assert "parts.ignoring" in show("/dags/watched/tasks/mapped?map_index=0").inner_text("h1")


def test_a_task_s_link_opens_its_table_at_that_run(window, site):
    run_id = site.api.get("/dags/watched/dagRuns?state=success")["dag_runs"][0]["dag_run_id"]
    found = site.api.get(f"/dags/watched/dagRuns/{run_id}/taskInstances/mapped/links?map_index=1")["extra_links"]
    [link] = found.values()
    window.goto(f"{site.url}/incremental{link.partition('/incremental')[2]}")
    frame = window.frame_locator("iframe")
    expect(frame.locator("h1")).to_contain_text("parts.growing")
    expect(frame.locator("details[open]")).to_contain_text("First load")
    expect(window.get_by_role("link", name="Dags", exact=True).first).to_be_visible()


def test_markup_in_a_name_an_error_or_sql_stays_text(show, get):
    for path in ("/dags/watched", "/dags/watched/tasks/markup"):
        page = show(path)
        assert MARKUP_TABLE in page.inner_text("main")
        assert f'column "{MARKUP_COLUMN}" does not exist' in page.inner_text("main")
        assert page.locator("body img, body script").count() == 0
    assert MARKUP_COLUMN in page.get_by_label("Compiled SQL").last.text_content()
    assert "<img" not in get("/graph").text
    assert "<img" not in get("/?search=%22%3E%3Cimg+src%3Dx%3E").text


@pytest.mark.parametrize("path", ["/", "/graph", "/dags/watched", SHARED, "/openapi.json", "/docs"])
def test_an_anonymous_caller_gets_nothing(get, path):
    response = get(path, user=None)
    assert response.status_code == (404 if path in ("/openapi.json", "/docs") else 401)
    assert "shared" not in response.text


def test_a_user_sees_nothing_of_a_hidden_dag_even_in_a_table_that_it_shares(get):
    secrets = ["watched_secret", "secret_task", "secret_column", "from_a_hook"]
    assert all(secret in get(SHARED).text for secret in secrets)
    for path in ("/", "/graph", SHARED, f"{SHARED}?status=failed"):
        text = get(path, "outsider").text
        assert "public.shared" in text
        assert [secret for secret in secrets if secret in text] == []
    assert get("/dags/watched_secret", "outsider").status_code == 403
    assert get("/dags/watched_secret/tasks/secret_task", "outsider").status_code == 403


def test_task_instances_logs_and_connections_each_need_their_own_right(get):
    assert get("/", "no_instances").status_code == 403
    for path in ("/dags/watched", "/dags/watched/tasks/markup", "/graph?dag=watched"):
        assert "&#34; does not exist" in get(path, "outsider").text
        assert "&#34; does not exist" not in get(path, "no_logs").text
    for path in ("/dags/watched_idle", "/dags/watched_idle/tasks/far_away", "/graph?dag=watched_idle"):
        assert ["&#39;page_far_away&#39;" in get(path, user).text for user in ("admin", "outsider")] == [True, False]
    assert "secret" not in get("/graph?dag=watched_secret", "outsider").text.partition("<main>")[2]


def test_an_empty_page_says_what_to_do(get):
    assert "No incremental tables yet" in get("/", "newcomer").text
    assert "This task loads no incremental table" in get("/dags/watched/tasks/nonsense").text
    assert "Trigger the DAG watched_idle" in get("/dags/watched_idle/tasks/never_run").text


def test_the_page_only_reads_and_refuses_a_bad_address(get):
    assert get(SHARED, method="POST").status_code == 405
    for query in ("map_index=x", "run_id=%00", f"before={2**63}", f"run_id={'x' * 251}"):
        assert get(f"{SHARED}?{query}").status_code == 400
    assert [get(path).status_code for path in ("/dags/%00", "/?dag_id=watched")] == [400, 400]


def test_a_narrow_window_needs_no_scrolling_sideways(show, window):
    size = window.viewport_size
    window.set_viewport_size({"width": 420, "height": 900})
    try:
        for path in ("/dags/watched", SHARED):
            assert show(path).locator(".scroll").evaluate("box => box.scrollWidth - box.clientWidth") == 0
    finally:
        window.set_viewport_size(size)


def test_a_silent_server_and_a_locked_history_cost_only_their_own_tables(show, site, warehouse):
    with socket.create_server((LOOPBACK, 0)) as silent:
        site.api.set_postgres_connection("page_far_away", f"postgresql://u:p@{LOOPBACK}:{silent.getsockname()[1]}/db")
        lock = warehouse.begin("lock table parts._incremental_runs")
        try:
            found = states(show("/?search=watched"))
        finally:
            lock.rollback()
            site.api.client.delete("/api/v2/connections/page_far_away").raise_for_status()
    assert [found[label] for label in ("public.far_away", "parts.growing")] == ["Unreadable", "Unreadable"]
    assert found["public.shared"] == "Warning"


def test_a_long_history_is_read_a_page_at_a_time(show, warehouse):
    warehouse.execute("""
        insert into idle._incremental_runs (format_version, attempt, target, status, finished_at, materialized, mode,
            rows_read, duration, applied_once, hook_objects)
        select 1, gen_random_uuid(), 'stale', 'success', now() - interval '3 days', 'incremental', 'incremental', n, 1,
            false, '{}'
        from generate_series(1, 60) n""")
    page = show("/dags/watched_idle/tasks/stale")
    assert page.locator("details").count() == 50
    page.get_by_role("link", name="Older runs").click()
    expect(page.locator("details")).to_have_count(11)
    assert "First load" in page.locator("details").last.inner_text()


@pytest.fixture(scope="module")
def auto_tables(warehouse):
    """The tables of the DAG `automatic`, whose last runs were partial, full and skipped."""
    hook, busy = IncrementalHook("page"), '"<img src=x onerror=alert(3)>"'
    warehouse.execute(f"""create table {busy} as select generate_series(1, 5000) as id;
        create table quiet as select 1 as id; analyze""")
    models = {
        "partly": f"select id from {busy} union all select id from quiet",
        "wholly": "select id, random() from quiet",
        "resting": "select id from quiet",
    }
    for _ in range(2):
        warehouse.execute(f"insert into {busy} values (0), (0)")
        for name, sql in models.items():
            hook.materialize(sql=sql, target=f"auto.{name}", incremental_strategy="auto")


def test_an_auto_table_shows_its_method_its_sources_changes_and_why_it_was_full(show, auto_tables):
    changed = 'public."<img src=x onerror=alert(3)>": 2 changed'
    page = show("/dags/automatic")
    partly, resting, wholly = (cell.split("\n") for cell in page.locator(".method").all_inner_texts())
    assert (partly, resting) == (["Partial", changed], ["Skipped", "no source has changed"])
    assert (wholly[0], "random" in wholly[1]) == ("Full", True)
    assert page.locator("body img").count() == 0

    page = show("/dags/automatic/tasks/partly")
    assert page.locator(".why b").all_inner_texts() == ["Partial", "First load"]
    page.locator(".why").first.click()
    assert page.locator("details[open] dd p").all_inner_texts() == [changed, "public.quiet: 0 changed"]
    assert "random" in show("/dags/automatic/tasks/wholly").inner_text(".alert")


def test_the_status_command_gives_an_auto_table_s_method(airflow_server, auto_tables):
    partly, resting, wholly = json.loads(
        airflow_server.command("incremental", "status", "automatic", "-o", "json").stdout
    )
    assert (partly["method"], sorted(partly["source_changes"].values())) == ("partial", [0, 2])
    assert resting["note"] == "skipped, no source has changed"
    assert wholly["note"] == f"full, because {wholly['reason']}"


def test_the_status_command(airflow_server, warehouse):
    tables = json.loads(airflow_server.command("incremental", "status", "watched", "--output", "json").stdout)
    by_name = {table["table"]: table for table in tables}
    assert [table["health"] for table in tables] == ["failing"] * 3 + ["warning"] * 2 + ["healthy"]
    assert by_name["public.guarded"]["schema_drift"] == ["column note (text) is new in the query"]
    assert (by_name["public.shared"]["rows_read"], by_name["public.shared"]["rows_changed"]) == (6, 1)


def test_the_history_command(airflow_server, warehouse):
    lines = airflow_server.command(
        "incremental", "history", "watched", "markup", "--output", "plain"
    ).stdout.splitlines()
    assert [MARKUP_COLUMN in line and "failed" in line for line in lines[1:]] == [True, False]
    assert "create" in lines[2]
    refused = airflow_server.command("incremental", "history", "watched", "guard")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "no incremental task 'guard'" in refused.stderr
