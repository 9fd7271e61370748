"""Airflow's output formats, on a standard output that holds a command's answer and nothing else."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any
from unittest.mock import patch

import yaml

from airflow_incremental.internals import SERVER_ENVIRONMENT, AirflowConsole

Row = Mapping[str, Any]


@contextmanager
def noise_to_stderr() -> Iterator[None]:
    """Send what DAG files print to the standard error. The descriptor moves too, as Airflow's loggers hold on to it."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def quietly_as_a_server() -> Iterator[None]:
    """Do a command's work with the connections and variables of Airflow's database, off the standard output."""
    with noise_to_stderr(), patch.dict(os.environ, SERVER_ENVIRONMENT):
        yield


def show(rows: Sequence[Row], output: str, *, as_text: Callable[[Row], str] | None = None) -> None:
    """
    Print the rows. Airflow's own printer would turn numbers into strings, and take square brackets for markup.

    :param as_text: words a row for people, where a table would be too wide to read.
    """
    data = json.loads(json.dumps(rows, default=str))
    if output == "json":
        print(json.dumps(data))
    elif output == "yaml":
        print(yaml.safe_dump(data, sort_keys=False, allow_unicode=True), end="")
    elif as_text:
        print("\n\n".join(map(as_text, data)))
    else:
        AirflowConsole(markup=False, emoji=False).print_as(data, output)
