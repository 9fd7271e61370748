"""Load tables while writers commit late, runs overlap and runs are killed. Fails if a row is lost or doubled."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import arguments, environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the least number of rows in each source table")
    parser.add_argument("--kills", type=int, default=200, help="how many runs to kill")
    arguments.add_postgres(parser)
    options = parser.parse_args()
    if options.rows < 1 or options.kills < 0:
        parser.error("--rows must be at least 1, and --kills at least 0.")
    return environment.run_module(environment.prepare(), "benchmarks.soaking", str(options.rows), str(options.kills))


if __name__ == "__main__":
    sys.exit(main())
