"""Time the provider beside dbt-postgres, on one server and one source. Run nothing else meanwhile."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import arguments, environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help="headline, breadth, features, growth, tasks, or one case; by default, all",
    )
    arguments.add_postgres(parser)
    options = parser.parse_args()
    return environment.run_module(environment.prepare(), "benchmarks.timing", *options.parts)


if __name__ == "__main__":
    sys.exit(main())
