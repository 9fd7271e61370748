"""Build a dbt project with dbt and with the provider, twice each, and compare the tables and the tests' verdicts.

The project's seeds are its data. The first round sees the first two thirds of each seed's rows, and the second all of
them, so that incremental models have something to do. The project's packages must be in dbt_packages already.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=lambda text: str(Path(text).resolve()), help="where dbt_project.yml is")
    parser.add_argument("--schema", default="analytics", help="target.schema")
    parser.add_argument("--vars", default="{}", help="as dbt's --vars")
    parser.add_argument("--exclude", nargs="+", default=[], metavar="SELECTOR", help="what neither tool runs")
    parser.add_argument("--ignore", nargs="+", default=[], metavar="COLUMN", help="columns that vary by run")
    parser.add_argument("--whole-seeds", action="store_true", help="give the first round all rows too")
    options = json.dumps(vars(parser.parse_args()))
    return environment.run_module(environment.prepare(), "benchmarks.projects.compare", options)


if __name__ == "__main__":
    sys.exit(main())
