"""The setting in which a command does its work."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from airflow_incremental.cli import console


@contextmanager
def quietly_as_a_server() -> Iterator[None]:
    """Outside a task, only a server's process looks for connections and variables in Airflow's own database."""
    with console.noise_to_stderr(), patch.dict(os.environ, _AIRFLOW_PROCESS_CONTEXT="server"):
        yield
