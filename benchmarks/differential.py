"""Run the same models through dbt-postgres and through IncrementalHook, and fail on any surprise."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import arguments, environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="run only the cases with these names")
    arguments.add_postgres(parser)
    options = parser.parse_args()
    return environment.run_module(environment.prepare(), "benchmarks.versus_dbt.compare", *options.cases)


if __name__ == "__main__":
    sys.exit(main())
