"""Environments for what only a benchmark needs. Like `environment.py`, this uses the standard library only."""

import hashlib
import subprocess
import sys
from pathlib import Path

from harness.locking import exclusive
from harness.paths import ROOT


def install(folder: Path, requirements: Path, *pip_arguments: str) -> None:
    """Build the environment unless it is current."""
    stamp = folder / ".built-from"
    fingerprint = hashlib.sha256(f"{sys.version}\0{ROOT}\0{requirements.read_text()}".encode()).hexdigest()
    with exclusive(folder):
        if stamp.exists() and stamp.read_text() == fingerprint:
            return
        print(f"Building {folder.relative_to(ROOT)}. This takes a few minutes at most, once.", file=sys.stderr)
        output_of(Path(sys.executable).resolve(), "-m", "venv", "--clear", folder)
        output_of(folder / "bin" / "python", "-m", "pip", "install", "--requirement", requirements, *pip_arguments)
        stamp.write_text(fingerprint)


def output_of(*command: str | Path) -> str:
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{finished.stdout}{finished.stderr}\nThis failed: {' '.join(map(str, command))}")
    return finished.stdout
