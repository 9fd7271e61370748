"""A Postgres server that lives as long as a `with` block."""

import os
import pwd
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import conda
from harness.network import LOOPBACK, free_port
from harness.waiting import wait_for

VERSION_VARIABLE = "INCREMENTAL_TEST_POSTGRES_VERSION"
OLDEST_VERSION = 15
DOWNLOADED_VERSION = 18

# Debian's, Red Hat's and Homebrew's versioned packages keep the server off PATH.
PACKAGED_SERVERS = (
    "usr/lib/postgresql/*/bin/postgres",
    "usr/pgsql-*/bin/postgres",
    "opt/homebrew/opt/postgresql@*/bin/postgres",
)


class PostgresServer:
    def __init__(self, folder: Path, binaries: Path, settings: Mapping[str, str]) -> None:
        self.folder = folder
        self.binaries = binaries
        self.port = free_port()
        self.log = folder / "postgres.log"
        self._data = folder / "data"
        self._password = secrets.token_hex(12)
        self._settings = {
            "listen_addresses": LOOPBACK,
            "port": str(self.port),
            "unix_socket_directories": "",
            "fsync": "off",
            "timezone": "UTC",
            **settings,
        }
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return self.database_url("postgres")

    def database_url(self, database: str) -> str:
        return f"postgresql://postgres:{self._password}@{LOOPBACK}:{self.port}/{database}"

    def initialize(self) -> None:
        password_file = self.folder / "password"
        password_file.write_text(self._password)
        password_file.chmod(0o644)
        options = ["--username=postgres", f"--pwfile={password_file}", "--auth=scram-sha-256"]
        initdb = self._spawn("initdb", *options, "--encoding=UTF8", "--locale=C", "--no-sync")
        try:
            failed = initdb.wait()
        finally:
            # After Ctrl-C it would go on writing to a folder that is being removed.
            initdb.wait()
        if failed:
            raise RuntimeError(f"initdb failed:\n{self.log.read_text()}")

    def start(self) -> None:
        self._process = self._spawn("postgres", *(f"--{name}={value}" for name, value in self._settings.items()))
        wait_for("Postgres to start", self._is_ready)

    def stop(self) -> None:
        """Stop in immediate mode, as in a crash: open transactions are lost and the next start runs recovery."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def _is_ready(self) -> bool:
        if self._process and self._process.poll() is not None:
            raise RuntimeError(f"Postgres did not start:\n{self.log.read_text()}")
        address = [f"--host={LOOPBACK}", f"--port={self.port}", "--username=postgres"]
        return subprocess.run([self.binaries / "pg_isready", "--quiet", *address]).returncode == 0

    def _spawn(self, program: str, *arguments: str) -> "subprocess.Popen[bytes]":
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [self.binaries / program, "-D", self._data, *arguments],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C must stop the clients before their server.
                **server_account(),
            )


@contextmanager
def throwaway_postgres(settings: Mapping[str, str] | None = None) -> Iterator[PostgresServer]:
    """Start a new cluster on a free loopback port, and remove it afterwards."""
    with tempfile.TemporaryDirectory(prefix="incremental-postgres-") as name:
        folder = Path(name)
        if account := server_account():
            os.chown(folder, account["user"], account["group"])
        server = PostgresServer(folder, _binaries(folder), settings or {})
        server.initialize()
        try:
            server.start()
            yield server
        finally:
            server.stop()


def server_account() -> dict[str, Any]:
    """The `subprocess` arguments that run a program as the server's account. Postgres refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _binaries(folder: Path) -> Path:
    installed = _installed_binaries()
    version = int(os.environ.get(VERSION_VARIABLE) or max(installed, default=DOWNLOADED_VERSION))
    return installed.get(version) or conda.install_copy(f"postgresql={version}", folder / "programs")


def _installed_binaries() -> dict[int, Path]:
    servers = [server for pattern in PACKAGED_SERVERS for server in Path("/").glob(pattern)]
    if on_path := shutil.which("postgres"):
        servers.insert(0, Path(on_path).resolve())
    folders = {_major_version(server): server.parent for server in servers}
    return {version: folder for version, folder in folders.items() if version >= OLDEST_VERSION}


def _major_version(server: Path) -> int:
    """0 for a program that the server's account cannot run, such as one in root's home."""
    try:
        banner = subprocess.run([server, "--version"], capture_output=True, text=True, cwd="/", **server_account())
    except PermissionError:
        return 0
    match = re.search(r"\(PostgreSQL\) (\d+)", banner.stdout)
    return int(match[1]) if match else 0
