"""`scripts/demo.py`, started and stopped as a user would."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import psycopg2
import pytest
from harness.paths import ROOT
from harness.waiting import wait_for


@dataclass
class Demo:
    process: subprocess.Popen
    temporary_folder: Path
    output: str = ""

    def read_until(self, text: str) -> None:
        while text not in self.output:
            line = self.process.stdout.readline()
            assert line, f"The demo ended before it printed {text!r}:\n{self.output}"
            self.output += line

    def assert_stops_cleanly(self, stop_signal: signal.Signals) -> None:
        started = psutil.Process(self.process.pid).children(recursive=True)
        self.process.send_signal(stop_signal)
        assert self.process.stdout.read() == ""
        assert self.process.wait() == 128 + stop_signal
        wait_for("the demo's processes to end", lambda: not any(map(is_alive, started)))
        assert list(self.temporary_folder.iterdir()) == []


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listening_addresses(root: subprocess.Popen) -> set[str]:
    addresses = set()
    for process in psutil.Process(root.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            addresses |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return addresses


@pytest.fixture
def demo() -> Iterator[Demo]:
    # Not `tmp_path`: when root runs the tests, Postgres's account must be able to enter the folder.
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        with subprocess.Popen(
            [sys.executable, ROOT / "scripts" / "demo.py", "--ui"],
            env={**os.environ, "TMPDIR": name},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield Demo(process, Path(name))
            finally:
                process.terminate()
                process.wait()


def table(step: str) -> list[str]:
    """A step's printed table, without the padding and the times of day."""
    lines = step.split("\n\n")[1].splitlines()
    return [" ".join(re.sub(r"\d\d:\d\d:\d\d", "", line).split()) for line in lines]


def test_the_demo_shows_six_runs_then_stays_up_on_loopback_until_ctrl_c(demo):
    demo.read_until("Ctrl-C")
    steps = re.split(r"^\d\. ", demo.output, flags=re.MULTILINE)
    _, first_load, incremental, schema_change, full_refresh, totals, new_totals = steps

    assert re.findall(r"Mode (\w+)", demo.output)[:4] == ["create", "incremental", "incremental", "full_refresh"]
    assert table(first_load) == [
        "order_id customer amount status updated_at",
        "1 Alice 50.00 placed <- new",
        "2 Bob 70.00 placed <- new",
        "3 Charlie 20.00 placed <- new",
    ]
    assert table(incremental)[1:] == [
        "1 Alice 50.00 placed",
        "2 Bob 70.00 shipped <- changed",
        "3 Charlie 20.00 placed",
        "4 Diana 60.00 placed <- new",
    ]
    assert {"1 Alice 50.00 placed NULL", "5 Erin 35.50 placed USD <- new"} <= set(table(schema_change))
    assert table(full_refresh)[1].endswith("<- removed")
    assert [row.split()[4] for row in table(full_refresh)[2:]] == ["EUR", "EUR", "EUR", "USD"]
    assert table(totals)[1:] == ["Ireland 2 90.00 <- new", "Norway 1 35.50 <- new", "Spain 1 60.00 <- new"]
    assert "Method partial. Changed rows: 1 in raw.customers, 1 in raw.orders." in new_totals
    assert table(new_totals)[1:] == [
        "France 1 20.00 <- new",
        "Ireland 1 70.00 <- changed",
        "Norway 1 35.50",
        "Spain 1 60.00 <- removed",
    ]

    page = httpx.get(re.search(r"http://\S+", demo.output)[0], trust_env=False)
    assert "<title>Airflow" in page.text
    assert listening_addresses(demo.process) == {"127.0.0.1"}
    with closing(psycopg2.connect(re.search(r"postgresql://\S+", demo.output)[0])) as connection:
        cursor = connection.cursor()

        def orders_not_loaded() -> int:
            cursor.execute("select order_id from raw.orders except select order_id from analytics.orders")
            return cursor.rowcount

        wait_for("the source to receive orders", lambda: orders_not_loaded() >= 2)

    demo.assert_stops_cleanly(signal.SIGINT)


def test_the_demo_cleans_up_when_terminated_while_starting(demo):
    demo.read_until("Starting")
    wait_for("Airflow's migration to start", lambda: list(demo.temporary_folder.glob("*/db.log")))
    demo.assert_stops_cleanly(signal.SIGTERM)
