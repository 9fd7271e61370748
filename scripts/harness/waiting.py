"""Waits for something that another process does."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only there to end a hang, so it is generous enough for a slow, busy machine.
TIMEOUT_SECONDS = 240


def wait_for(description: str, probe: Callable[[], T | None]) -> T:
    """Return the first truthy result of `probe`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {TIMEOUT_SECONDS} s for {description}")
        time.sleep(0.2)
    return result
