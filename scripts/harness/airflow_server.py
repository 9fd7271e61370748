"""A whole Airflow (API server, scheduler, DAG processor) that lives as long as a `with` block.

`airflow standalone` is not used, since it serves logs on every interface and on fixed ports.
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from harness.airflow_api import AirflowApi
from harness.network import LOOPBACK, free_port
from harness.paths import DAGS, ROOT
from harness.postgres import throwaway_postgres
from harness.waiting import TIMEOUT_SECONDS, wait_for

USERNAME = "admin"
COMPONENTS = (("api-server",), ("scheduler", "--skip-serve-logs"), ("dag-processor",))


@dataclass(frozen=True)
class AirflowServer:
    url: str
    password: str
    home: Path
    api: AirflowApi
    variables: Mapping[str, str]

    def command(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        """Run `airflow` with these arguments, against this server's metadata."""
        return subprocess.run(
            [sys.executable, "-m", "airflow", *arguments], env=self.variables, capture_output=True, text=True
        )


@dataclass(frozen=True)
class _Command:
    process: "subprocess.Popen[bytes]"
    log: Path

    def failure(self) -> RuntimeError:
        return RuntimeError(f"airflow {self.log.stem} ended with {self.process.returncode}:\n{self.log.read_text()}")


def variables_without_airflow() -> dict[str, str]:
    """The process environment, less whatever would lead a throwaway Airflow to the user's own."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}


@contextmanager
def running_airflow(
    extra_dags: Iterable[Path] = (), settings: Mapping[str, str] | None = None
) -> Iterator[AirflowServer]:
    """Start Airflow with the example DAGs and `extra_dags`, all parsed and unpaused.

    `settings` are environment variables. The metadata database has a server of its own, so that a test may restart
    the warehouse under a running task.
    """
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="incremental-airflow-")))
        shutil.copytree(DAGS, home / "dags")
        for file in extra_dags:
            shutil.copy(file, home / "dags")
        password = secrets.token_hex(8)
        users = _users(home, {USERNAME: "admin"}, password)
        metadata = stack.enter_context(throwaway_postgres())
        variables = {**variables_without_airflow(), **_settings(home, metadata.url), **_address(), **users}
        variables |= settings or {}

        with started(("db", "migrate"), home, variables) as migration:
            if migration.process.wait():
                raise migration.failure()
        components = [stack.enter_context(started(arguments, home, variables)) for arguments in COMPONENTS]

        server = stack.enter_context(_logged_in(components, password, home, variables))
        wait_for("Airflow to parse its DAGs", lambda: _all_alive(components) and _all_parsed(server.api, home / "dags"))
        yield server


@contextmanager
def another_api_server(
    server: AirflowServer, base_path: str, roles: Mapping[str, str], settings: Mapping[str, str]
) -> Iterator[AirflowServer]:
    """A second way into the same Airflow. `roles` names more users, who all have the administrator's password."""
    roles = {USERNAME: "admin", **roles}
    with tempfile.TemporaryDirectory(dir=server.home) as name:
        folder = Path(name)
        variables = {**server.variables, **_address(base_path), **_users(folder, roles, server.password), **settings}
        with (
            started(("api-server",), folder, variables) as component,
            _logged_in([component], server.password, server.home, variables) as other,
        ):
            yield other


@contextmanager
def fab_api_server(server: AirflowServer, base_path: str, roles: Iterable[str]) -> Iterator[AirflowServer]:
    """Another API server, which logs in through FAB. Each role has a user of its name, in lower case."""
    settings = {
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "AIRFLOW__FAB__AUTH_RATE_LIMITED": "false",
    }
    names = ("--username", USERNAME, "--firstname", USERNAME, "--lastname", USERNAME, "--email", "admin@example.com")
    create = ("users", "create", *names, "--role", "Admin", "--password", server.password)
    with started(create, server.home, {**server.variables, **settings}) as command:
        if command.process.wait():
            raise command.failure()
    with another_api_server(server, base_path, {}, settings) as fab:
        for role in roles:
            user = dict.fromkeys(("username", "first_name", "last_name"), role.lower())
            user |= {"email": f"{role}@example.com", "password": server.password}
            fab.api.client.post("/auth/fab/v1/users", json={**user, "roles": [{"name": role}]}).raise_for_status()
        yield fab


@contextmanager
def _logged_in(
    components: Iterable[_Command], password: str, home: Path, variables: Mapping[str, str]
) -> Iterator[AirflowServer]:
    url = variables["AIRFLOW__API__BASE_URL"]
    with httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
        api = AirflowApi(client)
        wait_for("Airflow's API server", lambda: _all_alive(components) and _answers(api))
        api.log_in(USERNAME, password)
        yield AirflowServer(url, password, home, api, variables)


def _address(base_path: str = "") -> dict[str, str]:
    port = free_port()
    return {
        "AIRFLOW__API__HOST": LOOPBACK,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": f"http://{LOOPBACK}:{port}{base_path}",
    }


def _users(folder: Path, roles: Mapping[str, str], password: str) -> dict[str, str]:
    passwords = folder / "passwords.json"
    passwords.write_text(json.dumps(dict.fromkeys(roles, password)))
    return {
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, roles.items())),
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
    }


def _settings(home: Path, metadata_url: str) -> dict[str, str]:
    return {
        "AIRFLOW_HOME": str(home),
        # The environment may have been installed from another checkout.
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "TMPDIR": str(home),  # Killed processes leave their temporary files behind.
        "no_proxy": ",".join(filter(None, [LOOPBACK, os.environ.get("no_proxy")])),
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__PARALLELISM": "4",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": metadata_url.replace("postgresql:", "postgresql+psycopg2:"),
        "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
    }


@contextmanager
def started(arguments: tuple[str, ...], home: Path, variables: Mapping[str, str]) -> Iterator[_Command]:
    log = home / f"{arguments[0]}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "airflow", *arguments],
            cwd=home,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield _Command(process, log)
    finally:
        _kill_with_descendants(process)


def _kill_with_descendants(process: "subprocess.Popen[bytes]") -> None:
    """A graceful stop would wait for running tasks, and there is no state worth saving."""
    # A task runs in a process group of its own.
    descendants = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.NoSuchProcess):
            descendant.kill()
    process.wait()


def _all_alive(components: Iterable[_Command]) -> bool:
    for component in components:
        if component.process.poll() is not None:
            raise component.failure()
    return True


def _answers(api: AirflowApi) -> bool:
    try:
        return api.client.get("/api/v2/version").is_success
    except httpx.TransportError:
        return False


def _all_parsed(api: AirflowApi, folder: Path) -> bool:
    if errors := api.get("/importErrors")["import_errors"]:
        raise RuntimeError("\n".join(f"{error['filename']}: {error['stack_trace']}" for error in errors))
    parsed = {dag["relative_fileloc"] for dag in api.get("/dags?limit=100")["dags"]}
    return parsed >= {file.name for file in folder.glob("*.py")}
