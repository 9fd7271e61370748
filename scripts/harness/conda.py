"""Programs from conda-forge, with no conda installed. `python -m harness.conda SPEC` prints the bin folder."""

import asyncio
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler

from harness.locking import exclusive
from harness.paths import LOCAL

CONDA = LOCAL / "conda"
CACHE = CONDA / "cache"


def install(spec: str) -> Path:
    """Install a package, such as `pgbouncer` or `postgresql=18`, once, and return its bin folder."""
    prefix = CONDA / spec.replace("=", "-")
    complete = prefix / ".complete"
    with exclusive(CACHE):
        if not complete.exists():
            print(f"Installing {spec} from conda-forge", file=sys.stderr)
            solving = rattler.solve(
                ["conda-forge"],
                [spec],
                gateway=rattler.Gateway(cache_dir=CACHE / "repodata"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            _link(asyncio.run(solving), prefix)
            complete.touch()
    return prefix / "bin"


def install_copy(spec: str, prefix: Path) -> Path:
    """Install a package at `prefix` too, for a program run by an account that may not read the checkout.

    Copying the folder would not do: conda writes the prefix into the programs, Postgres's time zone path among them.
    """
    records = (install(spec).parent / "conda-meta").glob("*.json")
    with exclusive(CACHE):
        _link([rattler.PrefixRecord.from_path(record) for record in records], prefix)
    return prefix / "bin"


def _link(records: Sequence[rattler.RepoDataRecord], prefix: Path) -> None:
    # Whatever the caller's umask, other accounts must be able to run what is installed.
    umask = os.umask(0o022)
    try:
        asyncio.run(rattler.install(list(records), prefix, cache_dir=CACHE / "packages", show_progress=False))
    finally:
        os.umask(umask)


if __name__ == "__main__":
    print(install(sys.argv[1]))
