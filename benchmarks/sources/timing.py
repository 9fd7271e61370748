"""What a measured process reports. It runs in the peers' environments too, so it uses the standard library only."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path


def report(work: Callable[[], object]) -> None:
    """Print the work's seconds, its peak memory above the idle process, and what it returns."""
    idle, started = _megabytes("VmRSS"), time.perf_counter()
    found = work()
    print(json.dumps([time.perf_counter() - started, _megabytes("VmHWM") - idle, found]))


def _megabytes(figure: str) -> float:
    return int(re.findall(rf"{figure}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
