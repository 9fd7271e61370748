"""An Airflow on CeleryExecutor, with Redis and workers, all on loopback."""

import secrets
import socket
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import conda
from harness.airflow_server import AirflowServer, running_airflow, started
from harness.network import LOOPBACK, free_port
from harness.waiting import wait_for


@contextmanager
def running_cluster(dag: Path, workers: Iterable[str]) -> Iterator[AirflowServer]:
    """Each worker takes one task at a time, and has its name in the variable WORKER_NAME."""
    with ExitStack() as stack:
        url = stack.enter_context(_redis())
        settings = {
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__CELERY__BROKER_URL": f"{url}/0",
            "AIRFLOW__CELERY__RESULT_BACKEND": f"{url}/1",
            "AIRFLOW__CELERY__WORKER_CONCURRENCY": "1",
        }
        airflow = stack.enter_context(running_airflow([dag], settings))
        for name in workers:
            stack.enter_context(_worker(airflow, name))
        yield airflow


@contextmanager
def _worker(airflow: AirflowServer, name: str) -> Iterator[None]:
    folder = airflow.home / name
    folder.mkdir()
    arguments = ("celery", "worker", "--skip-serve-logs", "--celery-hostname", name, "--pid", str(folder / "pid"))
    with started(arguments, folder, {**airflow.variables, "WORKER_NAME": name}) as worker:

        def is_ready() -> bool:
            if worker.process.poll() is not None:
                raise worker.failure()
            return f"{name} ready" in worker.log.read_text()

        wait_for(f"{name} to start", is_ready)
        yield


@contextmanager
def _redis() -> Iterator[str]:
    port, password = free_port(), secrets.token_hex(12)
    command = [conda.install("redis-server") / "redis-server", "--bind", LOOPBACK, "--port", str(port)]
    command += ["--requirepass", password, "--save", "", "--loglevel", "nothing"]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        wait_for("Redis to start", lambda: _listens(port))
        yield f"redis://:{password}@{LOOPBACK}:{port}"
    finally:
        process.kill()
        process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
