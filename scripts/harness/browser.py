"""A headless Chromium that lives as long as a `with` block."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, Page, expect, sync_playwright

from harness.airflow_server import USERNAME, AirflowServer
from harness.waiting import TIMEOUT_SECONDS

NAMES = ("chromium", "chromium-browser", "google-chrome")
# Left to itself, Chromium calls its maker's servers.
FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def throwaway_browser() -> Iterator[Browser]:
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=_program(), args=FLAGS)) as browser,
    ):
        yield browser


def log_in(browser: Browser, server: AirflowServer, username: str = USERNAME) -> Page:
    """Log in to Airflow in a window of its own."""
    page = new_window(browser)
    page.goto(f"{server.url}/")
    fill_in_login(page, server, username)
    page.get_by_role("link", name="Dags", exact=True).first.wait_for()
    return page


def new_window(browser: Browser) -> Page:
    context = browser.new_context(viewport={"width": 1440, "height": 900}, locale="en-GB", timezone_id="UTC")
    context.set_default_timeout(TIMEOUT_SECONDS * 1000)
    return context.new_page()


def fill_in_login(page: Page, server: AirflowServer, username: str = USERNAME) -> None:
    page.locator("input[name=username]").fill(username)
    page.locator("input[name=password]").fill(server.password)
    page.locator("[type=submit]").click()


def _program() -> str:
    if installed := next(filter(None, map(shutil.which, NAMES)), None):
        return installed
    # Unlike PgBouncer it cannot run from an unpacked package: it looks for its libraries and fonts in fixed places.
    if not shutil.which("apt-get") or os.geteuid() != 0:
        raise RuntimeError("These tests need Chromium. Install it, and put it on PATH.")
    print("Installing chromium from the system's package sources", file=sys.stderr)
    subprocess.run(["apt-get", "-qq", "update"], check=True)
    install = ["apt-get", "-qq", "install", "--no-install-recommends", "chromium", "fonts-liberation"]
    subprocess.run(install, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"}, check=True)
    return "/usr/bin/chromium"
