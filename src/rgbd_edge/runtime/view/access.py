"""Who may use the view."""

import re
import secrets
import socket
from email.message import Message
from http import HTTPStatus
from ipaddress import ip_address

from rgbd_edge.core.errors import InputError

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,256}")


class Refusal(Exception):
    """A request that is answered with an error status and this message."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Access:
    """The rules for a server that was asked for at `host`, and is `bound` to an IP address and port.

    Attributes:
        url: What to open. A token that the user gave is left out, since this goes into logs.
    """

    def __init__(self, host: str, bound: tuple[str, int], token: str | None) -> None:
        if token is not None and not _TOKEN.fullmatch(token):
            raise InputError(
                "The view's token must be 16 to 256 letters, digits or . _ ~ + / = - characters. "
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

    def require_own_site(self, headers: Message, is_page: bool) -> None:
        """Keep out other sites that are open in the user's browser. They may only link to the page."""
        host = headers.get("Host", "").lower()
        if not self._answers_to(host):
            raise Refusal(HTTPStatus.FORBIDDEN, "Unknown host name. Use the IP address or the logged URL.")
        foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not is_page
        if foreign or headers.get("Origin", f"http://{host}").lower() != f"http://{host}":
            raise Refusal(HTTPStatus.FORBIDDEN, "Requests from other origins are refused.")

    def require_token(self, headers: Message) -> None:
        given = headers.get("Authorization", "").encode()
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
