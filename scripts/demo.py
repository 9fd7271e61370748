"""In a real Airflow, take a table from its first load to a full refresh, and keep the totals of a join up to date."""

import argparse
import sys

from harness import environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--ui", action="store_true", help="then stay up, with Airflow's UI and a source that grows")
    options = parser.parse_args()
    return environment.run_module(environment.prepare(), "harness.tour", *(["--ui"] if options.ui else []))


if __name__ == "__main__":
    sys.exit(main())
