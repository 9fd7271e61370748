"""Programs from the system's package sources. Nothing is installed, so this needs no root."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness.paths import LOCAL


def unpack(packages: list[str], folder: Path) -> None:
    """Make `folder`, with the packages' files and those of the dependencies that this machine lacks."""
    print(f"Unpacking {', '.join(packages)} from the system's package sources", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=LOCAL) as name:
        work = Path(name)
        for needed in ("lists/partial", "archives/partial"):
            (work / needed).mkdir(parents=True)
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}", "-oDebug::NoLocking=1"]
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends"]
        subprocess.run([*apt, *download, *packages], check=True)
        for package in work.glob("archives/*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, work / "root"], check=True)
        (work / "root").rename(folder)
