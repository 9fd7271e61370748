"""A PgBouncer in transaction mode that lives as long as a `with` block."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from harness import apt
from harness.locking import exclusive
from harness.network import LOOPBACK, free_port
from harness.paths import LOCAL
from harness.postgres import server_account
from harness.waiting import wait_for

UNPACKED = LOCAL / "pgbouncer-package"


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
    if not shutil.which("apt-get"):
        raise RuntimeError("These tests need PgBouncer. Install it, and put it on PATH.")
    with exclusive(UNPACKED):
        if not UNPACKED.exists():
            apt.unpack(["pgbouncer"], UNPACKED)
    # PgBouncer refuses to run as root, and another account may not be able to read the checkout.
    for file in (UNPACKED / "usr/sbin/pgbouncer", *UNPACKED.glob("**/lib/*/lib*.so.*")):
        shutil.copy(file, folder)
    return folder / "pgbouncer"
