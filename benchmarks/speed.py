"""Time the provider beside dbt-postgres, on one server and one source. Run nothing else meanwhile."""

import argparse
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="headline, breadth, growth, tasks or a case's name; by default, all"
    )
    parser.add_argument("--postgres", type=int, metavar="MAJOR", help="the Postgres version to start, such as 18")
    options = parser.parse_args()
    if options.postgres:
        os.environ["INCREMENTAL_TEST_POSTGRES_VERSION"] = str(options.postgres)
    return environment.run_module(environment.prepare(), "benchmarks.timing", *options.parts)


if __name__ == "__main__":
    sys.exit(main())
