"""Run a benchmark on throwaway servers. Run nothing else meanwhile."""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from harness import arguments, environment

REBUILDS = ["create", "refresh", "dbt"]
KEPT_SERVER = "as printed by auto-server; its databases named auto_* are the benchmarks' own"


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

    shop = add("auto-shop", "auto.shop", "Time six auto marts on a shop, beside the ways to rebuild them.")
    shop.add_argument("parts", nargs="*", metavar="PART", help="few, idle, first, tenth, all, opaque; by default, each")
    shop.add_argument("--lines", type=int, default=3_000_000, help="order lines; the other tables grow in step")
    shop.add_argument("--no-bare", dest="bare", action="store_false", help="leave out the table model without indexes")
    add_auto_options(shop, repeats=5, beside=REBUILDS)

    tpch = add("auto-tpch", "auto.tpch", "Time TPC-H's queries as auto models. Fails if a table is wrong.")
    tpch.add_argument("--scale", type=float, default=1, help="the scale factor (default: 1)")
    add_auto_options(tpch, repeats=3, beside=["create"])

    writers = add("auto-writers", "auto.writers", "Time writes to a table with and without a capture.")
    writers.add_argument("--rows", type=int, default=500_000, help="of each table; a bulk statement writes a fifth")
    writers.add_argument("--repeats", type=positive, default=6, help="rounds (default: 6)")
    writers.add_argument("--server", metavar="URL", help=KEPT_SERVER)

    add("auto-server", "auto.server", "Keep a server up, on which the auto benchmarks load their data only once.")

    soak = add("soak", "engine.soak", "Kill overlapping runs under late commits. Fails if a row is lost or doubled.")
    soak.add_argument("--rows", type=int, default=1_000_000, help="the least number of rows in each source table")
    soak.add_argument("--kills", type=int, default=200, help="how many runs to kill")

    drawn = add(
        "auto-property", "engine.auto_property", "Compare auto models with random queries after random changes."
    )
    drawn.add_argument("--steps", type=int, default=100_000, help="how many to take in all (default: 100000)")
    drawn.add_argument("--first-seed", type=int, default=0, help="the seeds count up from it (default: 0)")
    drawn.add_argument("--seeds", type=int, nargs="+", default=[], metavar="SEED", help="play only these")
    drawn.add_argument("--processes", type=int, default=0, help="by default, one for each core")
    drawn.add_argument("--minutes", type=float, default=0, help="stop after this long; by default, there is no limit")

    cases = add("differential", "engine.differential", "Run the same models through dbt. Fails on any surprise.")
    cases.add_argument("names", nargs="*", metavar="CASE", help="run only the cases with these names")

    sources = add("sources", "sources", "Time loads from another database beside dlt and psql, and measure memory.")
    sources.add_argument("parts", nargs="*", metavar="PART", help="postgres, mariadb or memory; by default, all")
    sources.add_argument("--rows", type=int, default=1_000_000, help="memory is also measured at ten times as many")
    sources.add_argument("--rounds", type=int, default=3)

    compare = add("compare", "compare", "Time verify beside reladiff, auto beside a copy, and a schema beside dlt.")
    compare.add_argument("parts", nargs="*", metavar="PART", help="schema, memory, auto or verify; by default, all")
    compare.add_argument("--rows", type=positive, default=10_000_000, help="memory is also measured at a tenth")
    compare.add_argument("--few", type=positive, default=1000, help="the differences of the middle case")
    compare.add_argument("--schema-rows", type=positive, default=10_000_000, help="those of the 50 tables together")
    compare.add_argument("--rounds", type=positive, default=1, help="reladiff runs once whatever this is (default: 1)")

    chain = add("project-speed", "project.speed", "Time a project beside Cosmos, and the parsing of large projects.")
    chain.add_argument("--only", choices=["cosmos", "parsing"], default="", help="by default, both")
    chain.add_argument("--models", type=int, default=20, help="the length of the chain that is run (default: 20)")
    chain.add_argument("--rounds", type=int, default=3, help="how often each figure is taken (default: 3)")

    project = add("project-differential", "project.differential", "Build a dbt project with both tools, and compare.")
    folder = "where dbt_project.yml is; the seeds are the data, and the packages must be in dbt_packages already"
    project.add_argument("folder", type=absolute, help=folder)
    project.add_argument("--sources", type=absolute, metavar="FILE", help="SQL for psql that fills the sources")
    project.add_argument("--auto", action="store_true", help="the provider runs the table models as auto models")
    project.add_argument("--schema", default="analytics", help="target.schema")
    project.add_argument("--target", default="local", help="target.name")
    project.add_argument("--database", default="project", help="target.database")
    project.add_argument("--vars", default="{}", help="as dbt's --vars")
    project.add_argument("--exclude", nargs="+", default=[], metavar="SELECTOR", help="what neither tool runs")
    varying = "columns that vary by run, by name or by a pattern such as audit.runs.*"
    project.add_argument("--ignore", nargs="+", default=[], metavar="COLUMN", help=varying)
    project.add_argument("--keep-going", action="store_true", help="compare what is built although some models fail")
    project.add_argument("--whole-seeds", action="store_true", help="give the first round all rows, not two thirds")

    page = add("page", "ui", "Time the page in Airflow's UI with many tables and a long history.")
    page.add_argument("--dags", type=int, default=50, help="each has 10 tables (default: 50)")
    page.add_argument("--runs", type=int, default=2000, help="of each DAG (default: 2000)")

    celery = add("celery-backfill", "operators.celery_backfill", "Spread a year's backfill over two Celery workers.")
    celery.set_defaults(peer="celery")
    return parser


def add_auto_options(parser: argparse.ArgumentParser, *, repeats: int, beside: list[str]) -> None:
    add = parser.add_argument
    add("--only", nargs="+", default=[], metavar="MODEL", help="by default, all")
    add("--repeats", type=positive, default=repeats, help=f"rounds of small changes (default: {repeats})")
    add("--rebuilds", type=positive, default=1, help="how often each rebuild or large run is timed (default: 1)")
    add("--beside", nargs="*", choices=REBUILDS, default=beside, help=f"none, if empty (default: {' '.join(beside)})")
    add("--no-check", dest="check", action="store_false", help="do not compare the tables with their queries")
    add("--timings", action="store_true", help="print the steps of each run")
    add("--timeout", type=int, default=0, metavar="SECONDS", help="give up on a model when a statement takes longer")
    add("--server", metavar="URL", help=KEPT_SERVER)
    add("--fresh", action="store_true", help="on such a server, keep the data but drop the models and captures")


def absolute(path: str) -> str:
    return str(Path(path).resolve())


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    """Start the benchmark's module, whose one argument is its options as JSON."""
    options = vars(command_line().parse_args())
    module, peer = options.pop("module"), options.pop("peer", None)
    del options["postgres"]  # It travels in the environment.
    binaries = environment.prepare_peer(peer, "--editable", ".") if peer else environment.prepare()
    return environment.run_module(binaries, f"benchmarks.{module}", json.dumps(options))


if __name__ == "__main__":
    sys.exit(main())
