"""Who may use the collector's HTTP interface."""

import hmac
from dataclasses import dataclass

from werkzeug.wrappers import Request


def check_token(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()) or not token or " " in token:
        raise ValueError("a token must be one word of ASCII characters")
    return token


def _bears(request: Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())


@dataclass(frozen=True)
class Access:
    read_token: str | None = None

    def may_read(self, request: Request) -> bool:
        return self.read_token is None or _bears(request, self.read_token)
