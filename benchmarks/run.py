"""Run a benchmark on throwaway servers. Run nothing else meanwhile."""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import arguments, environment


def command_line() -> argparse.ArgumentParser:
    """The options are here, not in the benchmarks, so that they are read before anything is installed."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    benchmarks = parser.add_subparsers(metavar="NAME", required=True)

    def add(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        benchmark = benchmarks.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        benchmark.set_defaults(module=module)
        arguments.add_postgres(benchmark)
        return benchmark

    speed = add("speed", "engine.speed", "Time the provider beside dbt-postgres, on one server and one source.")
    parts = "headline, breadth, features, growth, tasks, or one case; by default, all"
    speed.add_argument("parts", nargs="*", metavar="PART", help=parts)

    soak = add("soak", "engine.soak", "Kill overlapping runs under late commits. Fails if a row is lost or doubled.")
    soak.add_argument("--rows", type=int, default=1_000_000, help="the least number of rows in each source table")
    soak.add_argument("--kills", type=int, default=200, help="how many runs to kill")

    cases = add("differential", "engine.differential", "Run the same models through dbt. Fails on any surprise.")
    cases.add_argument("names", nargs="*", metavar="CASE", help="run only the cases with these names")

    sources = add("sources", "sources", "Time loads from another database beside dlt and psql, and measure memory.")
    sources.add_argument("parts", nargs="*", metavar="PART", help="postgres, mariadb or memory; by default, all")
    sources.add_argument("--rows", type=int, default=1_000_000, help="memory is also measured at ten times as many")
    sources.add_argument("--rounds", type=int, default=3)

    chain = add("project-speed", "project.speed", "Time a project beside Cosmos, and the parsing of large projects.")
    chain.add_argument("--only", choices=["cosmos", "parsing"], default="", help="by default, both")
    chain.add_argument("--models", type=int, default=20, help="the length of the chain that is run (default: 20)")
    chain.add_argument("--rounds", type=int, default=3, help="how often each figure is taken (default: 3)")

    project = add("project-differential", "project.differential", "Build a dbt project with both tools, and compare.")
    folder = "where dbt_project.yml is; the seeds are the data, and the packages must be in dbt_packages already"
    project.add_argument("folder", type=lambda text: str(Path(text).resolve()), help=folder)
    project.add_argument("--schema", default="analytics", help="target.schema")
    project.add_argument("--vars", default="{}", help="as dbt's --vars")
    project.add_argument("--exclude", nargs="+", default=[], metavar="SELECTOR", help="what neither tool runs")
    project.add_argument("--ignore", nargs="+", default=[], metavar="COLUMN", help="columns that vary by run")
    project.add_argument("--whole-seeds", action="store_true", help="give the first round all rows, not two thirds")

    page = add("page", "ui", "Time the page in Airflow's UI with many tables and a long history.")
    page.add_argument("--dags", type=int, default=50, help="each has 10 tables (default: 50)")
    page.add_argument("--runs", type=int, default=2000, help="of each DAG (default: 2000)")

    celery = add("celery-backfill", "operators.celery_backfill", "Spread a year's backfill over two Celery workers.")
    celery.set_defaults(peer="celery")
    return parser


def main() -> int:
    """Start the benchmark's module, whose one argument is its options as JSON."""
    options = vars(command_line().parse_args())
    module, peer = options.pop("module"), options.pop("peer", None)
    del options["postgres"]  # It travels in the environment.
    binaries = environment.prepare_peer(peer, "--editable", ".") if peer else environment.prepare()
    return environment.run_module(binaries, f"benchmarks.{module}", json.dumps(options))


if __name__ == "__main__":
    sys.exit(main())
