"""A PgBouncer in transaction mode that lives as long as a `with` block."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from harness.locking import exclusive
from harness.network import LOOPBACK, free_port
from harness.paths import LOCAL
from harness.postgres import server_account
from harness.waiting import wait_for

UNPACKED = LOCAL / "pgbouncer"


@contextmanager
def throwaway_pgbouncer(url: str, settings: Mapping[str, str] | None = None) -> Iterator[str]:
    """Put a pool in front of the database at `url`, and yield the URL that leads through it."""
    parts, port = urlsplit(url), free_port()
    with tempfile.TemporaryDirectory(prefix="incremental-pgbouncer-") as name:
        folder = Path(name)
        everything = {
            "listen_addr": LOOPBACK,
            "listen_port": str(port),
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            "auth_type": "scram-sha-256",
            "auth_file": "users.txt",
            **(settings or {}),
        }
        lines = ["[databases]", f"* = host={parts.hostname} port={parts.port or 5432}", "[pgbouncer]"]
        (folder / "pgbouncer.ini").write_text("\n".join([*lines, *map(" = ".join, everything.items()), ""]))
        (folder / "users.txt").write_text(f'"{unquote(parts.username or "")}" "{unquote(parts.password or "")}"\n')
        program, log = _program(folder), folder / "pgbouncer.log"
        if account := server_account():
            for path in (folder, *folder.iterdir()):
                os.chown(path, account["user"], account["group"])
        with log.open("wb") as output:
            process = subprocess.Popen(
                [program, "pgbouncer.ini"],
                cwd=folder,
                env={"LD_LIBRARY_PATH": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **account,
            )
        try:
            wait_for("PgBouncer to start", lambda: _is_listening(process, port, log))
            yield parts._replace(netloc=f"{parts.netloc.rpartition('@')[0]}@{LOOPBACK}:{port}").geturl()
        finally:
            process.kill()
            process.wait()


def _is_listening(process: "subprocess.Popen[bytes]", port: int, log: Path) -> bool:
    if process.poll() is not None:
        raise RuntimeError(f"PgBouncer did not start:\n{log.read_text()}")
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _program(folder: Path) -> Path:
    if installed := shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
        return Path(installed)
    with exclusive(UNPACKED):
        if not UNPACKED.exists():
            _unpack_from_apt()
    # PgBouncer refuses to run as root, and another account may not be able to read the checkout.
    for file in UNPACKED.iterdir():
        shutil.copy(file, folder)
    return folder / "pgbouncer"


def _unpack_from_apt() -> None:
    """Fetch the program and the libraries that this machine lacks. Nothing is installed, so it needs no root."""
    if not shutil.which("apt-get"):
        raise RuntimeError("These tests need PgBouncer. Install it, and put it on PATH.")
    print("Unpacking pgbouncer from the system's package sources", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=LOCAL) as name:
        work = Path(name)
        for needed in ("lists/partial", "archives/partial", "kept"):
            (work / needed).mkdir(parents=True)
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}", "-oDebug::NoLocking=1"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", "pgbouncer"], check=True)
        for package in work.glob("archives/*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, work / "root"], check=True)
        for file in (work / "root/usr/sbin/pgbouncer", *work.glob("root/**/lib/*/lib*.so.*")):
            shutil.copy(file, work / "kept")
        (work / "kept").rename(UNPACKED)
