"""
Blocking work that can be interrupted.

Drivers block signals while they wait, so neither a task's timeout nor a kill would be seen. Their calls therefore
run in a second thread while the caller's thread waits, ready to cancel them on the server.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.25
_CANCEL_SECONDS = 4


@dataclass(frozen=True)
class Job(Generic[T]):
    """Work in another thread. ``interrupt`` makes it fail soon."""

    future: Future[T]
    interrupt: Callable[[], None]

    def result(self, on_wait: Callable[[], None]) -> T:
        """Wait for the work, calling ``on_wait`` several times a second. If that raises, the work is stopped."""
        try:
            while not wait([self.future], timeout=_POLL_SECONDS).done:
                on_wait()
        except BaseException:
            self.stop()
            raise
        return self.future.result()

    def stop(self) -> None:
        # A cancel that reaches the server ahead of its statement does nothing, hence the repeats.
        deadline = time.monotonic() + _CANCEL_SECONDS
        while not self.future.done() and time.monotonic() < deadline:
            self.interrupt()
            wait([self.future], timeout=_POLL_SECONDS)


class Worker:
    """The thread that uses one connection."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="incremental-sql")
        self._latest: Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return self._latest is not None and not self._latest.done()

    def start(self, work: Callable[[], T], interrupt: Callable[[], None] = lambda: None) -> Job[T]:
        self._latest = future = self._thread.submit(work)
        return Job(future, interrupt)

    def close(self, disconnect: Callable[[], object]) -> None:
        # A statement that outlived its cancel still holds the connection, so closing queues behind it.
        closed = self._thread.submit(disconnect)
        self._thread.shutdown(wait=False)
        wait([closed], timeout=_POLL_SECONDS)
