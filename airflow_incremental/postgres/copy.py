"""Streaming rows into a table while another thread is still reading them."""

from __future__ import annotations

import selectors
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from airflow_incremental.errors import IncrementalError
from airflow_incremental.postgres import settings
from airflow_incremental.postgres.session import Session
from airflow_incremental.postgres.worker import Job

_CHUNK_BYTES = 128 * 1024


class Pipe:
    """
    Carries the data of one COPY. It holds little, so the faster side waits for the slower.

    :ivar bytes: how many have reached the table's server.
    """

    def __init__(self) -> None:
        self._inlet, self._outlet = socket.socketpair()
        self._file = self._inlet.makefile("wb", _CHUNK_BYTES)
        # A cache of no size only counts its calls, one for each row, and does so in C.
        self._write = lru_cache(maxsize=0)(self._file.write)
        self._selector = selectors.DefaultSelector()
        self._is_complete = self._is_abandoned = self._sender_failed = False
        self.bytes = 0

    @property
    def rows(self) -> int:
        return self._write.cache_info().misses

    def send(self, produce: Callable[[Any], object]) -> None:
        """In the sender's thread: ``produce`` is given a file, and calls its ``write`` with each row."""
        try:
            with self._file:
                produce(SimpleNamespace(write=self._write))
            self._is_complete = True
        except BaseException:
            self._sender_failed = not self._is_abandoned
            raise
        finally:
            self._inlet.close()

    def receive(self, session: Session, statement: str, sending: Job[None], meanwhile: Callable[[], object]) -> int:
        """
        Run a COPY FROM STDIN to the end, or stop both sides and raise the error of the one that failed first.

        :param meanwhile: what to do first, while the sender is at work.
        """

        def copy(cursor: Any) -> int:
            self._selector.register(self._outlet, selectors.EVENT_READ)
            self._selector.register(cursor.connection.fileno(), selectors.EVENT_READ)
            cursor.copy_expert(statement, SimpleNamespace(read=self._read, readline=None), _CHUNK_BYTES)
            return int(cursor.rowcount)

        try:
            meanwhile()
            # Without notices, the server speaks during a COPY only to say that it failed.
            settings.override(session, client_min_messages="'error'")
            rows = session.call(copy, self._abandon)
        except IncrementalError:
            if self._sender_failed:
                sending.future.result()
            raise
        finally:
            if not self._is_complete:
                self._abandon()
                sending.stop()
            self._selector.close()
            self._outlet.close()
        sending.future.result()
        settings.restore(session, "client_min_messages")
        return rows

    def _read(self, size: int) -> Any:
        # libpq would not look at the server's error before the last row had been sent.
        if any(key.fileobj is not self._outlet for key, _ in self._selector.select()):
            raise ConnectionError("the server has ended the COPY")
        data = self._outlet.recv(size)
        if not data and (self._is_abandoned or not self._is_complete):
            raise ConnectionError("the rows were cut short")
        self.bytes += len(data)
        return data

    def _abandon(self) -> None:
        self._is_abandoned = True
        with suppress(OSError):
            self._outlet.shutdown(socket.SHUT_RDWR)
