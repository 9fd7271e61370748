"""A MySQL server that lives as long as a `with` block. `python -m harness.mysql` only installs it."""

import getpass
import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import conda, mariadb
from harness.network import LOOPBACK, free_port

PACKAGE = "mysql-server=8.4"
# Nothing here outlives the server, so nothing has to reach the disk. The X protocol would listen on every address.
_LIGHT = ["--innodb-doublewrite=off", "--innodb-flush-method=nosync", "--skip-log-bin", "--mysqlx=off"]


@contextmanager
def throwaway_mysql(*options: str) -> Iterator[str]:
    """Start a new server on a free loopback port, and yield the URL of its administrator, with no database."""
    server, port, password = install() / "mysqld", free_port(), secrets.token_hex(12)
    with tempfile.TemporaryDirectory(prefix="incremental-mysql-") as name:
        folder = Path(name)
        log, first = folder / "mysql.log", folder / "first.sql"
        first.write_text(
            f"create user admin@'{LOOPBACK}' identified by '{password}';\n"
            f"grant all on *.* to admin@'{LOOPBACK}' with grant option;\n"
        )
        common = [server, "--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}", *_LIGHT]
        with log.open("wb") as output:
            launch = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            if subprocess.run([*common, "--initialize-insecure"], **launch).returncode:
                raise RuntimeError(f"mysqld --initialize failed:\n{log.read_text()}")
            address = [f"--bind-address={LOOPBACK}", f"--port={port}", f"--socket={folder}/socket"]
            process = subprocess.Popen(
                [*common, *address, "--skip-name-resolve", f"--init-file={first}", *options], **launch
            )
        with mariadb.serving("MySQL", process, log):
            yield f"mysql://admin:{password}@{LOOPBACK}:{port}"


def install() -> Path:
    """Install the server, and the driver that it shares with MariaDB, once. Return the server's bin folder."""
    (plugin,) = mariadb.install().glob("usr/lib/*/libmariadb3/plugin/caching_sha2_password.so")
    # The driver logs in to MySQL with this plugin, which it would look for in /usr/lib.
    os.environ["MARIADB_PLUGIN_DIR"] = str(plugin.parent)
    return conda.install(PACKAGE)


if __name__ == "__main__":
    install()
