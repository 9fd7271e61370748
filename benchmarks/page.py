"""Time the page in Airflow's UI with many tables and a long history. Run nothing else meanwhile."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import environment


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--dags", type=int, default=50, help="each has 10 tables (default: 50)")
    parser.add_argument("--runs", type=int, default=2000, help="of each DAG (default: 2000)")
    options = parser.parse_args()
    return environment.run_module(environment.prepare(), "benchmarks.page_load", str(options.dags), str(options.runs))


if __name__ == "__main__":
    sys.exit(main())
