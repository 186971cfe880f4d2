"""Who may use the collector's HTTP interface."""

import hmac
import socket
from dataclasses import dataclass

from werkzeug.wrappers import Request


def check_token(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()) or not token or " " in token:
        raise ValueError("a token must be one word of ASCII characters")
    return token


def addresses_of(host: str) -> frozenset[str]:
    try:
        return frozenset(str(address[0]) for *_, address in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        raise ValueError(
            f"{host!r:.80} is not a host name or an IP address; give it without a port"
        ) from None


def _bears(request: Request, token: str | None) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return bool(
        token and scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
    )


def _is_from_a_browser(request: Request) -> bool:
    return any(header in request.headers for header in ("Origin", "Referer", "Sec-Fetch-Site"))


@dataclass(frozen=True)
class Access:
    read_token: str | None = None
    write_token: str | None = None
    write_from: frozenset[str] = frozenset()
    serves_stacks: bool = False

    def _is_from_a_trusted_host(self, request: Request) -> bool:
        address = (request.remote_addr or "").removeprefix("::ffff:")
        return address in self.write_from and not _is_from_a_browser(request)

    def may_read(self, request: Request) -> bool:
        tokens = (self.read_token, self.write_token)
        return (
            not self.read_token
            or any(_bears(request, t) for t in tokens)
            or self._is_from_a_trusted_host(request)
        )

    def why_it_may_not_change(self, request: Request) -> str | None:
        if not self.write_token and not self.write_from:
            return "Changes over HTTP are off; see --write-token-file and --write-from"
        if _is_from_a_browser(request):
            return "A web page cannot make changes"
        if _bears(request, self.write_token):
            return None
        if not self._is_from_a_trusted_host(request):
            return "Changes need the write token or a host named by --write-from"
        # A page can make a browser send a GET with no telltale header, but every POST has an Origin.
        return None if request.method == "POST" else "Without a token, changes must be sent by POST"
