"""Addresses for throwaway servers."""

import fcntl
import os
import socket
from contextlib import suppress
from functools import cache

from harness.paths import LOCAL

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """Find a port that is free, and that no other command in this checkout gets until this process ends.

    A server may take half a minute to bind its port, and gives it up while it restarts.
    """
    while True:
        with socket.socket() as probe, suppress(BlockingIOError):
            probe.bind((LOOPBACK, 0))
            port = int(probe.getsockname()[1])
            fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            return port


@cache
def _reservations() -> int:
    """Open the file that has a byte to lock for each port. Closing it would drop the locks."""
    LOCAL.mkdir(exist_ok=True)
    return os.open(LOCAL / "ports.lock", os.O_WRONLY | os.O_CREAT, 0o666)
