"""A standard output that holds a command's answer and nothing else."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def noise_to_stderr() -> Iterator[None]:
    """Airflow's loggers hold on to the standard output and DAG files may print, so the descriptor itself is moved."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
