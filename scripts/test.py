"""Run the tests against a real Postgres and a real Airflow. Other arguments go to pytest."""

import argparse
import os
import sys

from harness import arguments, environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    arguments.add_postgres(parser)
    parser.add_argument("--airflow", metavar="VERSION", help="an Airflow release to test with, such as 3.2.2")
    options, pytest_arguments = parser.parse_known_args()
    if options.postgres and os.environ.get("INCREMENTAL_TEST_POSTGRES_URL"):
        parser.error("--postgres starts a server, but INCREMENTAL_TEST_POSTGRES_URL names one. Drop either.")
    return environment.run_module(environment.prepare(options.airflow), "pytest", *pytest_arguments)


if __name__ == "__main__":
    sys.exit(main())
