"""The view's HTTP server: where it listens, its limits, and who may use it."""

import logging
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from ipaddress import ip_address

from waitress.server import TcpWSGIServer

from rgbd_edge.core.errors import InputError

MAX_CONNECTIONS = 16
MAX_HEAD_BYTES = 32 * 1024  # a browser sends the cookies of every other server on localhost
MAX_BODY_BYTES = 1024
DEADLINE_S = 10.0  # for a whole request, so that a trickle of bytes does not keep it open
_STUCK_S = 1.0
MAX_STREAMS = 8
_THREADS = MAX_STREAMS + 4  # each stream holds one
_BUFFER_BYTES = 2**17  # of each connection, so that a slow reader of a stream does not fall far behind
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,256}")


class Refusal(Exception):
    """A request that is answered with an error status and this message."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def listen(address: str) -> tuple[str, socket.socket]:
    """The host that "HOST:PORT" names, and a socket that listens there."""
    match = _ADDRESS.fullmatch(address.strip())
    if not match or int(match[3]) > 65535:
        raise InputError(f"Cannot serve the view on {address!r}. Give HOST:PORT, as in 127.0.0.1:8642.")
    host, family = match[1] or match[2], socket.AF_INET6 if match[1] else socket.AF_INET
    try:
        return host, socket.create_server((host, int(match[3])), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot serve the view on {address}: {error.strerror}. "
            "Give a free port on an address of this machine."
        ) from error


class _Server(TcpWSGIServer):
    def maintenance(self, now: float) -> None:
        """The longest wait gives way when all places are taken, so stuck clients cannot lock out /health."""
        channels = list(self.active_channels.values())
        for channel in channels:
            stuck = channel.total_outbufs_len and now > channel.last_activity + _STUCK_S
            if (channel.requests and not stuck) or not hasattr(channel, "waiting_since_s"):
                channel.waiting_since_s = time.monotonic()
        channels.sort(key=lambda channel: channel.waiting_since_s)
        for place, channel in enumerate(channels):
            if (
                place < len(channels) - MAX_CONNECTIONS
                or time.monotonic() > channel.waiting_since_s + DEADLINE_S
            ):
                # The loop closes it. Closed here, its number could pass to a new client with its events.
                with suppress(OSError):
                    channel.socket.shutdown(socket.SHUT_RDWR)

    def halt(self) -> None:
        for channel in list(self.active_channels.values()):
            channel.handle_close()
        self.close()


@contextmanager
def serving(application: Callable, listener: socket.socket) -> Iterator[None]:
    """Serve a WSGI application. One thread does all reading and writing, so a slow client costs no other."""
    logging.getLogger("waitress").setLevel(logging.ERROR)  # a queue that is briefly full is no news
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    server = _Server(
        application,
        _sock=listener,
        bind_socket=False,
        sockinfo=(listener.family, listener.type, listener.proto, listener.getsockname()),
        threads=_THREADS,
        ident="rgbd-edge",
        max_request_header_size=MAX_HEAD_BYTES,
        max_request_body_size=MAX_BODY_BYTES + 1,
        outbuf_high_watermark=_BUFFER_BYTES,
        channel_request_lookahead=1,  # so that a stream learns when its reader has left
        cleanup_interval=0,
        asyncore_use_poll=True,
        log_socket_errors=False,
    )
    thread = threading.Thread(target=server.run, name="view", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.trigger.pull_trigger(server.halt)
        thread.join()
        server.task_dispatcher.shutdown()


class Access:
    """The rules for a server that was asked for at `host`, and is `bound` to an IP address and port.

    Attributes:
        url: What to open. A token that the user gave is left out, since this goes into logs.
    """

    def __init__(self, host: str, bound: tuple[str, int], token: str | None) -> None:
        if token is not None and not _TOKEN.fullmatch(token):
            raise InputError(
                "The view's token, from `view_token` or RGBD_VIEW_TOKEN, must be 16 to 256 letters, "
                "digits or . _ ~ + / = - characters. "
                "Make one with `openssl rand -hex 16`."
            )
        address = ip_address(bound[0])
        self._loopback = address.is_loopback
        self._names = {"localhost", host.lower()}
        self._token, fragment = token, ""
        if not self._loopback:
            machine = socket.gethostname().lower()
            self._names |= {machine, f"{machine.partition('.')[0]}.local"}
            host = machine if address.is_unspecified else host
            if token is None:
                self._token = secrets.token_urlsafe(24)
                fragment = f"#token={self._token}"  # browsers never send a fragment
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{bound[1]}/{fragment}"

    def require_own_site(self, request: Mapping[str, str], is_page: bool) -> None:
        """Keep out other sites that are open in the user's browser. They may only link to the page."""
        host = request.get("HTTP_HOST", "").lower()
        if not self._answers_to(host):
            raise Refusal(HTTPStatus.FORBIDDEN, "Unknown host name. Use the IP address or the logged URL.")
        foreign = request.get("HTTP_SEC_FETCH_SITE", "none") not in ("none", "same-origin") and not is_page
        if foreign or request.get("HTTP_ORIGIN", f"http://{host}").lower() != f"http://{host}":
            raise Refusal(HTTPStatus.FORBIDDEN, "Requests from other origins are refused.")

    def require_token(self, request: Mapping[str, str]) -> None:
        given = request.get("HTTP_AUTHORIZATION", "").encode()
        if self._token and not secrets.compare_digest(given, f"Bearer {self._token}".encode()):
            raise Refusal(HTTPStatus.UNAUTHORIZED, "Send the token as 'Authorization: Bearer TOKEN'.")

    def _answers_to(self, host: str) -> bool:
        """Anyone can point a DNS name at this machine, but not an IP address. Tunnels change the port."""
        if not (match := _HOST.fullmatch(host)):
            return False
        name = match[1] or match[2]
        try:
            return name in self._names or ip_address(name).is_loopback or not self._loopback
        except ValueError:
            return False
