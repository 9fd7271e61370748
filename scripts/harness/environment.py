"""The virtual environments under `.local/`. `python -m harness.environment` prints the default one's bin folder.

This runs before anything is installed, so it and what it imports use the standard library only.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from harness import foreground
from harness.locking import exclusive
from harness.paths import CONSTRAINTS, LOCAL, ROOT


def prepare(airflow_version: str | None = None) -> Path:
    """Build the environment unless it is current, and return its bin folder."""
    suffix = f"-airflow-{airflow_version}" if airflow_version else ""
    folder = LOCAL / f"venv{suffix}"
    # Each release has pins of its own, since an old Airflow does not start with the newest libraries that it allows.
    constraints = CONSTRAINTS.with_stem(f"constraints{suffix}")
    if not constraints.exists():
        sys.exit(f"There is no {constraints.name}. docs/development.md says how to pin another Airflow release.")
    arguments = ["--editable", ".[dev]", "--constraint", constraints.name]
    return _current(folder, "Airflow", [ROOT / "pyproject.toml", constraints], arguments)


def prepare_peer(name: str, *pip_arguments: str) -> Path:
    """The same for a tool that a benchmark measures against, which is never a dependency of the product."""
    requirements = ROOT / "benchmarks" / "peers" / f"{name}-requirements.txt"
    return _current(LOCAL / f"venv-{name}", name, [requirements], ["--requirement", str(requirements), *pip_arguments])


def run_module(binaries: Path, module: str, *arguments: str) -> int:
    """Run `python -m module` as if the environment were activated."""
    variables = {
        **os.environ,
        "PATH": os.pathsep.join([str(binaries), *os.get_exec_path()]),
        "PYTHONPATH": str(ROOT / "scripts"),
        # Containers often set it. Each task would then compile the package anew, which an installed one never does.
        "PYTHONDONTWRITEBYTECODE": "",
    }
    return foreground.run([binaries / "python", "-m", module, *arguments], cwd=ROOT, env=variables)


def _current(folder: Path, title: str, sources: list[Path], arguments: list[str]) -> Path:
    stamp = folder / ".built-from"
    # An environment holds absolute paths, so it is stale once the checkout has moved.
    inputs = [sys.version, str(ROOT), *(source.read_text() for source in sources)]
    fingerprint = hashlib.sha256("\0".join(inputs).encode()).hexdigest()
    with exclusive(folder):
        if not stamp.exists() or stamp.read_text() != fingerprint:
            _build(folder, title, arguments)
            stamp.write_text(fingerprint)
    return folder / "bin"


def _build(folder: Path, title: str, arguments: list[str]) -> None:
    print(f"Installing {title} into {folder.relative_to(ROOT)}. This takes a few minutes, once.", file=sys.stderr)
    # Resolved, since this very environment may be the active one, and it is about to be cleared.
    base_python = Path(sys.executable).resolve()
    steps: list[list[str | Path]] = [
        [base_python, "-m", "venv", "--clear", folder],
        [folder / "bin" / "python", "-m", "pip", "install", *arguments],
    ]
    log = folder.with_name(f"{folder.name}.log")
    for step in steps:
        with log.open("w") as output:
            failed = foreground.run(step, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
        if failed:
            last_lines = "\n".join(log.read_text().splitlines()[-20:])
            sys.exit(f"{last_lines}\n\nThe installation failed. Its whole output is in {log}")


if __name__ == "__main__":
    print(prepare())
