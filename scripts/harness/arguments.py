"""Command-line options that several scripts share. They are read before anything is installed."""

import argparse
import os
from typing import Any


def add_postgres(parser: argparse.ArgumentParser) -> None:
    """Add `--postgres`, which reaches the processes that the script starts through their environment."""
    parser.add_argument(
        "--postgres", type=int, action=_Export, metavar="MAJOR", help="the Postgres version to start, such as 18"
    )


class _Export(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, version: Any, *_: Any) -> None:
        namespace.postgres = version
        os.environ["INCREMENTAL_TEST_POSTGRES_VERSION"] = str(version)
