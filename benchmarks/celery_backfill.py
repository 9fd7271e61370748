"""Spread a year's backfill over two Celery workers, check the table, and show which worker took which window."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import arguments, environment, side_environment
from harness.paths import LOCAL, ROOT

ENVIRONMENT = LOCAL / "venv-celery"
REQUIREMENTS = Path(__file__).with_name("celery-requirements.txt")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    arguments.add_postgres(parser)
    parser.parse_args()
    side_environment.install(ENVIRONMENT, REQUIREMENTS, "--editable", str(ROOT))
    return environment.run_module(ENVIRONMENT / "bin", "benchmarks.spreading")


if __name__ == "__main__":
    sys.exit(main())
