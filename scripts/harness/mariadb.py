"""A MariaDB server that lives as long as a `with` block. `python -m harness.mariadb` only installs what it needs."""

import getpass
import importlib
import importlib.metadata
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from uv import find_uv_bin

from harness import apt
from harness.locking import exclusive
from harness.network import LOOPBACK, free_port
from harness.paths import CONSTRAINTS, LOCAL
from harness.waiting import wait_for

UNPACKED = LOCAL / "mariadb"
PROVIDER = "apache-airflow-providers-mysql"


@contextmanager
def throwaway_mariadb(*options: str) -> Iterator[str]:
    """Start a new server on a free loopback port, and yield the URL of its administrator, with no database."""
    root, port, password = install(), free_port(), secrets.token_hex(12)
    variables = {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(map(str, root.glob("**/lib/*-linux-*")))}
    with tempfile.TemporaryDirectory(prefix="incremental-mariadb-") as name:
        folder = Path(name)
        log, first = folder / "mariadb.log", folder / "first.sql"
        first.write_text(f"grant all on *.* to admin@'{LOOPBACK}' identified by '{password}' with grant option;\n")
        common = ["--no-defaults", f"--basedir={root}/usr", f"--datadir={folder}/data", "--skip-name-resolve"]
        with log.open("wb") as output:
            launch = {"env": variables, "stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            if subprocess.run([root / "usr/bin/mariadb-install-db", *common, "--skip-test-db"], **launch).returncode:
                raise RuntimeError(f"mariadb-install-db failed:\n{log.read_text()}")
            address = [f"--bind-address={LOOPBACK}", f"--port={port}", f"--socket={folder}/socket"]
            own = [f"--user={getpass.getuser()}", f"--init-file={first}", "--innodb-flush-log-at-trx-commit=0"]
            process = subprocess.Popen([root / "usr/sbin/mariadbd", *common, *address, *own, *options], **launch)
        with serving("MariaDB", process, log):
            yield f"mysql://admin:{password}@{LOOPBACK}:{port}"


@contextmanager
def serving(title: str, process: "subprocess.Popen[bytes]", log: Path) -> Iterator[None]:
    """Wait until a MariaDB or MySQL server takes connections, and kill it after the block."""

    def is_ready() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{title} did not start:\n{log.read_text()}")
        return "ready for connections" in log.read_text()

    try:
        wait_for(f"{title} to start", is_ready)
        yield
    finally:
        process.kill()
        process.wait()


def install() -> Path:
    """Unpack the server and add Airflow's provider for it to this environment, once. Return the server's folder."""
    with exclusive(UNPACKED):
        if not UNPACKED.exists():
            if not (shutil.which("apt-get") and shutil.which("cc")):
                raise RuntimeError("The MariaDB tests need apt, and a C compiler for the driver.")
            apt.unpack(["mariadb-server-core", "mariadb-client-core", "libmariadb3", "libmariadb-dev"], UNPACKED)
        _install_provider(UNPACKED.resolve())
    return UNPACKED.resolve()


def _install_provider(root: Path) -> None:
    """It is not among the `dev` packages: its driver has no wheel, and the demo must not need a compiler."""
    with suppress(importlib.metadata.PackageNotFoundError):
        importlib.metadata.version(PROVIDER)
        return
    print(f"Installing {PROVIDER} and building its driver", file=sys.stderr)
    libraries = next(root.glob("usr/lib/*/libmariadb.so.3")).parent
    flags = {
        "MYSQLCLIENT_CFLAGS": f"-I{root}/usr/include/mariadb",
        "MYSQLCLIENT_LDFLAGS": f"-L{libraries} -Wl,-rpath,{libraries} -lmariadb",
    }
    airflow = importlib.metadata.version("apache-airflow")
    pins = next(CONSTRAINTS.parent.glob(f"constraints-airflow-{airflow}.txt"), CONSTRAINTS)
    # A cached build would point at the library in another checkout.
    command = [find_uv_bin(), "pip", "install", "--quiet", "--no-cache", "--python", sys.executable]
    subprocess.run([*command, "--constraint", pins, PROVIDER], env={**os.environ, **flags}, check=True)
    importlib.invalidate_caches()


if __name__ == "__main__":
    install()
