"""Getting around the page in a browser, on an Airflow that logs in through FAB and is reached under a base path."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from harness.airflow_server import fab_api_server
from harness.browser import fill_in_login, log_in, new_window, throwaway_browser
from playwright.sync_api import expect

RIDES = "/dags/trips/tasks/rides"

# React renders in tasks that it sends to itself as messages. Holding them back is what a busy machine does.
SLOW_RENDERING = """
    const post = MessagePort.prototype.postMessage;
    const held = [];
    MessagePort.prototype.postMessage = function (message) { held.push(() => post.call(this, message)); };
    window.renderOneStep = () => { held.shift()?.(); return new Promise((done) => requestIdleCallback(done)); };
    window.renderAll = () => {
        MessagePort.prototype.postMessage = post;
        held.forEach((send) => send());
        return new Promise((done) => requestIdleCallback(done));
    };
    null"""

IS_IN_SIGHT = """(element, words) => {
    const text = [...element.childNodes].find((node) => node.data?.includes(words));
    const range = new Range();
    range.setStart(text, text.data.indexOf(words));
    range.setEnd(text, text.data.indexOf(words) + words.length);
    const box = range.getBoundingClientRect();
    return box.width > 0 && box.right <= Math.min(element.parentElement.getBoundingClientRect().right + 1, innerWidth);
}"""


@pytest.fixture(scope="module")
def run(airflow_server, server):
    with server.database() as db:
        airflow_server.api.set_postgres_connection("trips", db.url)
        run = airflow_server.api.trigger("trips")
        yield run


@pytest.fixture(scope="module")
def site(airflow_server, run):
    with fab_api_server(airflow_server, "/team/airflow", ["Viewer", "User"]) as fab:
        assert run.wait() == "failed"
        yield fab


@pytest.fixture(scope="module")
def browser():
    with throwaway_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def window(browser, site):
    return log_in(browser, site)


@pytest.fixture
def frame(window):
    return window.frame_locator("iframe")


@pytest.fixture
def visitor(browser):
    """A window in which nobody has logged in."""
    window = new_window(browser)
    yield window
    window.context.close()


def search(page, words):
    page.get_by_role("searchbox").fill(words)
    page.get_by_role("searchbox").press("Enter")


def expect_tables(page, *labels):
    expect(page.locator("a.label")).to_have_text(list(labels))


def test_a_click_stands_although_airflow_renders_late(window, frame, site):
    def slow_down(route):
        window.evaluate(SLOW_RENDERING)
        route.continue_()

    window.route(re.compile("/airflow/incremental/(frame/)?$"), slow_down, times=1)
    window.goto(f"{site.url}/plugin/incremental")
    frame.get_by_role("searchbox").wait_for()
    window.evaluate("renderOneStep()")
    search(frame, "trips/rides")
    expect_tables(frame, "trips.rides")

    answers = []
    window.route(f"**/incremental{RIDES}", lambda route: answers.append(route), times=1)
    with window.expect_request(f"**/incremental{RIDES}"):
        frame.locator("a.label").dispatch_event("click")
    window.evaluate("renderAll()")
    answers[0].continue_()
    expect(frame.locator("h1")).to_contain_text("trips.rides")
    expect(window).to_have_url(f"{site.url}/plugin/incremental#{RIDES}")


@pytest.mark.parametrize("tab", ["/plugin/incremental", "/dags/trips/plugin/incremental-tables"])
def test_back_and_reload_return_to_the_search_the_filter_and_the_opened_run(window, frame, site, tab):
    window.goto(site.url + tab)
    frame.get_by_role("button", name="Healthy").click()
    expect(frame.get_by_role("button", name="Healthy", pressed=True)).to_be_visible()
    search(frame, "trips")
    expect(window).to_have_url(re.compile(r"\?search=trips&health=healthy$"))
    expect(frame.locator("[type=search][value=trips]")).to_be_focused()
    frame.get_by_role("link", name="trips.rides").click()
    frame.locator(".why").click()

    window.reload()
    frame.locator("details[open]").get_by_role("link", name="Log", exact=True).click()
    expect(window.get_by_text("trips.rides: create run")).to_be_visible()
    window.go_back()
    expect(frame.locator("details[open]")).to_be_visible()
    window.go_back()
    expect_tables(frame, "trips.rides")
    expect(frame.get_by_role("searchbox")).to_have_value("trips")
    window.go_forward()
    expect(frame.locator("details[open]")).to_be_visible()

    window.locator(f"a[href$='{tab}']").click()
    expect(frame.get_by_role("link", name="trips.fares")).to_be_visible()


def test_table_history_opens_the_task_s_tab_which_keeps_its_address(window, frame, site, run):
    window.goto(f"{site.url}/incremental/open{RIDES}")
    frame.get_by_role("link", name="Failed").click()
    expect(window).to_have_url(f"{site.url}{RIDES}/plugin/incremental-table#{RIDES}?status=failed")
    expect(frame.get_by_text("No such run")).to_be_visible()
    window.go_back()
    # Both views have the button, and a click is lost if one replaces the other halfway.
    expect(frame.locator(".why")).to_be_visible()
    frame.get_by_role("link", name="Rebuild").click()
    expect(window.locator("#element_full_refresh_models")).to_have_value("rides")


def test_an_address_that_leaves_the_page_and_a_lost_connection(window, frame, site):
    window.goto(f"{site.url}/dags/trips/plugin/incremental-tables#/../api/v2/version")
    expect_tables(frame, "trips.fares", "trips.rides")
    window.route(f"**/incremental{RIDES}", lambda route: route.abort(), times=1)
    frame.get_by_role("link", name="trips.rides").click()
    frame.get_by_role("link", name="Try again").click()
    expect(frame.locator("h1")).to_contain_text("trips.rides")


def test_on_its_own_the_page_keeps_the_filter_and_the_opened_run(window, site):
    window.goto(f"{site.url}/incremental/?health=healthy")
    search(window, "trips")
    expect(window).to_have_url(f"{site.url}/incremental/?search=trips&health=healthy")
    window.get_by_role("link", name="trips.rides").click()
    window.wait_for_url(f"**{RIDES}")
    window.locator(".why").click()
    window.reload()
    expect(window.locator("details[open]")).to_be_visible()


@pytest.mark.parametrize("width", [1440, 320])
def test_a_long_error_shows_its_cause_and_a_run_its_mode(window, site, width):
    window.set_viewport_size({"width": width, "height": 900})
    try:
        for path, listed in (("/dags/trips", ".notes"), ("/dags/trips/tasks/fares", "summary")):
            window.goto(f"{site.url}/incremental{path}")
            error = window.locator(listed).get_by_text("the cause")
            assert error.evaluate(IS_IN_SIGHT, "the cause")
            assert len(error.inner_text()) < 500
            assert window.locator(".scroll").evaluate("box => box.scrollWidth - box.clientWidth") == 0
        assert window.locator(".why b").evaluate(IS_IN_SIGHT, "First load")
    finally:
        window.set_viewport_size({"width": 1440, "height": 900})


@pytest.mark.parametrize("which", ["site", "airflow_server"])
def test_logging_in_keeps_the_address(visitor, request, which, run):
    server = request.getfixturevalue(which)
    address = f"{server.url}/incremental{RIDES}?status=failed&next=%2F%2Fexample.com#run-1"
    visitor.goto(address)
    link = visitor.get_by_role("link", name="Log in")
    [wanted] = parse_qs(urlsplit(link.get_attribute("href")).query)["next"]
    assert address == f"http://{urlsplit(address).netloc}{wanted}"
    link.click()
    fill_in_login(visitor, server)
    expect(visitor).to_have_url(address)


def test_a_token_that_fab_renews_without_its_form_keeps_the_address(window, site):
    window.goto(f"{site.url}/incremental/dags/trips?search=rides")
    window.context.clear_cookies(name="_token")
    window.reload()
    window.get_by_role("link", name="Log in").click()
    expect_tables(window, "trips.rides")


def test_a_revoked_session_gets_a_login_link_that_leads_back(visitor, site):
    address = f"{site.url}/plugin/incremental#/dags/trips"
    visitor.goto(address)
    fill_in_login(visitor, site)
    frame = visitor.frame_locator("iframe")
    expect_tables(frame, "trips.fares", "trips.rides")
    # Airflow's own requests, also those still under way, would notice first and go to the login form by themselves.
    visitor.wait_for_load_state("networkidle")
    visitor.route(re.compile("/airflow/(ui|api/v2)/(?!auth/log)"), lambda route: route.abort())
    token = [cookie for cookie in visitor.context.cookies() if cookie["name"] == "_token"]
    visitor.request.get(f"{site.url}/api/v2/auth/logout")
    visitor.context.add_cookies(token)

    frame.get_by_role("link", name="trips.rides").click()
    frame.get_by_role("link", name="Log in").click()
    visitor.locator("input[name=username]").wait_for()
    visitor.unroute_all()
    fill_in_login(visitor, site)
    expect(frame.locator("h1")).to_contain_text("trips.rides")


def follow_table_history(window, site, run, username):
    window.goto(f"{site.url}{run.path.replace('dagRuns', 'runs')}/tasks/rides/details")
    fill_in_login(window, site, username)
    link = window.get_by_role("link", name="Table history").get_attribute("href")
    # The worker's link starts at the first API server.
    window.goto(f"{site.url}/incremental{link.partition('/incremental')[2]}")
    expect(window.locator("h1")).to_contain_text("trips.rides")
    assert window.request.get(f"{site.url}/api/v2/plugins").status == 403


def test_a_viewer_gets_from_a_task_to_every_table_and_back_but_cannot_rebuild(visitor, site, run):
    follow_table_history(visitor, site, run, "viewer")
    assert visitor.get_by_role("link", name="Rebuild").count() == 0
    visitor.get_by_role("link", name="Incremental", exact=True).click()
    expect(visitor.get_by_role("link", name="trips.fares")).to_be_visible()
    assert visitor.get_by_role("link", name="Dags").get_attribute("href") == "/team/airflow/dags"


def test_a_user_can_rebuild_without_the_right_to_read_plugins(visitor, site, run):
    follow_table_history(visitor, site, run, "user")
    with visitor.expect_popup() as opened:
        visitor.get_by_role("link", name="Rebuild").click()
    expect(opened.value.locator("#element_full_refresh_models")).to_have_value("rides")
