"""The connection to a source, which as a rule holds nothing between uses and so can be replaced."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Generic

from airflow_incremental.engine.sources.remote import SourceContext
from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres.worker import Job, T, Worker

# While the target works or waits, the source's server or a firewall may drop a connection that is idle.
IDLE_SECONDS = 5.0


class LazyConnection(Generic[T]):
    """A connection that opens when it is needed. Any failure closes it, which ends whatever it was doing."""

    def __init__(self, context: SourceContext, connect: Callable[[], AbstractContextManager[T]]) -> None:
        self._context = context
        self._connect = connect
        self._opening: Job[T] | None = None
        self._stack = ExitStack()
        self._last_used = 0.0
        self.is_held = False

    def start(self) -> Job[T]:
        """Start connecting, in a thread: a host that does not answer must not keep the run from being cancelled."""
        if self._opening is None or (time.monotonic() - self._last_used > IDLE_SECONDS and not self.is_held):
            self.close()
            worker, opened = Worker(), ExitStack()
            self._stack.callback(worker.close, opened.close)
            self._opening, self._last_used = worker.start(partial(self._open, opened)), time.monotonic()
        return self._opening

    @contextmanager
    def use(self) -> Iterator[T]:
        try:
            yield self.start().result(self._context.on_wait)
        except BaseException:
            self.close()
            raise
        self._last_used = time.monotonic()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the connection that is in use however long it idles, since it has a transaction open."""
        self.is_held = True
        try:
            yield
        finally:
            self.is_held = False

    def close(self) -> None:
        self._opening, self.is_held = None, False
        self._stack.close()

    def _open(self, opened: ExitStack) -> T:
        try:
            return opened.enter_context(self._connect())
        except IncrementalError as error:
            raise self._context.error(error.cause, error.remedy, retryable=error.retryable) from None
