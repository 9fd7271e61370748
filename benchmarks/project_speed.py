"""Time a project under Airflow beside Cosmos, and time the parsing of large projects."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", choices=["cosmos", "parsing"], default="", help="by default, both")
    parser.add_argument("--models", type=int, default=20, help="the length of the chain that is run (default: 20)")
    parser.add_argument("--rounds", type=int, default=3, help="how often each figure is taken (default: 3)")
    options = parser.parse_args()
    arguments = [options.only, str(options.models), str(options.rounds)]
    return environment.run_module(environment.prepare(), "benchmarks.projects.timing", *arguments)


if __name__ == "__main__":
    sys.exit(main())
