"""A TCP server whose clients cost a bounded number of threads, each for a bounded time."""

import logging
import re
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from socketserver import BaseRequestHandler, TCPServer
from threading import Condition
from typing import Any

from rgbd_edge.core.errors import InputError

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 16
DEADLINE_S = 10.0  # for a whole exchange, so that a trickle of bytes does not keep it open
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")


class Listener(TCPServer):
    """Listens on "HOST:PORT". Set `RequestHandlerClass` before serving."""

    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, address: str) -> None:
        match = _ADDRESS.fullmatch(address.strip())
        if not match or int(match[3]) > 65535:
            raise InputError(f"Cannot serve the view on {address!r}. Give HOST:PORT, as in 127.0.0.1:8642.")
        self.host = match[1] or match[2]
        self.address_family = socket.AF_INET6 if match[1] else socket.AF_INET
        self._workers = ThreadPoolExecutor(MAX_CONNECTIONS, "view")
        self._deadlines_s: dict[socket.socket, float] = {}  # oldest first
        self._changed = Condition()
        try:
            super().__init__((self.host, int(match[3])), BaseRequestHandler)
        except OSError as error:
            raise InputError(
                f"Cannot serve the view on {address}: {error.strerror}. "
                "Give a free port on an address of this machine."
            ) from error

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._changed:
            # The oldest gives way, so that stuck clients cannot lock out /health.
            if not self._changed.wait_for(self._has_room, 0.02):
                _cut(next(iter(self._deadlines_s)))
            if not self._changed.wait_for(self._has_room, 0.5):
                self.shutdown_request(request)
                return
            self._deadlines_s[request] = time.monotonic() + DEADLINE_S
        self._workers.submit(self._serve, request, client_address)

    def service_actions(self) -> None:
        self._cut_due(time.monotonic())

    def server_close(self) -> None:
        super().server_close()
        self._cut_due(float("inf"))
        self._workers.shutdown()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # a client that left is no news
            logger.exception("The view could not answer a request.")

    def _has_room(self) -> bool:
        return len(self._deadlines_s) < MAX_CONNECTIONS

    def _cut_due(self, now_s: float) -> None:
        with self._changed:
            for connection, deadline_s in self._deadlines_s.items():
                if deadline_s <= now_s:
                    _cut(connection)

    def _serve(self, request: socket.socket, client_address: Any) -> None:
        try:
            self.finish_request(request, client_address)
        except Exception:
            self.handle_error(request, client_address)
        finally:
            with self._changed:
                del self._deadlines_s[request]
                self._changed.notify()
            self.shutdown_request(request)


def _cut(connection: socket.socket) -> None:
    """Wake the thread that waits on it, which then closes it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
