"""Counting the bytes between a client and a server, without asking either."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from urllib.parse import urlsplit

from harness.network import LOOPBACK


@contextmanager
def relayed(url: str) -> Iterator[tuple[str, list[int]]]:
    """A URL that leads to the same local server. After the block, the list has each connection's bytes, each way."""
    port, counts = urlsplit(url).port, list[int]()

    def pass_on(reader: socket.socket, writer: socket.socket) -> None:
        total = 0
        writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := reader.recv(1 << 20):
                total += len(data)
                writer.sendall(data)
            writer.shutdown(socket.SHUT_WR)
        counts.append(total)

    class Connection(BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((LOOPBACK, port)) as server:
                replies = Thread(target=pass_on, args=(server, self.request))
                replies.start()
                pass_on(self.request, server)
                replies.join()

    with ThreadingTCPServer((LOOPBACK, 0), Connection) as relay:
        Thread(target=relay.serve_forever).start()
        try:
            yield url.replace(f":{port}/", f":{relay.server_address[1]}/"), counts
        finally:
            relay.shutdown()
