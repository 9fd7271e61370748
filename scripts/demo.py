"""Take a table through a first load, an incremental run, a schema change and a full refresh, in a real Airflow."""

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
