"""Time loads from another database beside dlt and `psql | psql`, and measure memory. Run nothing else meanwhile."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import environment

PARTS = ["postgres", "mariadb", "memory"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default, all")
    parser.add_argument("--rows", type=int, default=1_000_000, help="memory is also measured at ten times as many")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(unknown)}")
    arguments = [str(options.rows), str(options.rounds), *(options.parts or PARTS)]
    return environment.run_module(environment.prepare(), "benchmarks.versus_dlt", *arguments)


if __name__ == "__main__":
    sys.exit(main())
