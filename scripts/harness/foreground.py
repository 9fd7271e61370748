"""Runs a command so that it can clean up however the user stops it."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(command: Sequence[str | Path], **options: Any) -> int:
    """Return the command's exit status. On a stop signal, interrupt it, wait for it, and exit.

    Every stop signal reaches the command as SIGINT, the only one on which Python runs its `finally` blocks.
    """
    received: list[int] = []

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)

    # A shell starts background jobs with SIGINT ignored. A handler, unlike that, is not inherited by the command.
    previous = {number: signal.signal(number, lambda number, _: sys.exit(128 + number)) for number in STOP_SIGNALS}
    # In a session of its own, so that Ctrl-C does not arrive twice and interrupt the cleaning up.
    process = subprocess.Popen(command, start_new_session=True, **options)
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    status = process.wait()
    for number, handler in previous.items():
        signal.signal(number, handler)
    if received:
        sys.exit(128 + received[0])
    return status
