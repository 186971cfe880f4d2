"""The headers that tell a client its standing with a quota.

A refusal gets those of the quota that refused, wherever it is answered. Any other answer gets them from the outermost
adapter, for the tightest of the quotas that the request has passed.
"""

import time
from collections.abc import Iterable
from functools import lru_cache
from math import ceil
from typing import Any, AnyStr

from forkmeter._errors import Blocked
from forkmeter._rules.quota_keys import Standing

Headers = list[tuple[str, str]]

# The key under which an environ or a scope has the standing with a view's own quota, unless its exchange does.
STANDING = "forkmeter.standing"


def tighter(one: Standing | None, other: Standing | None) -> Standing | None:
    if one is None or other is None:
        return one or other
    return one if (one[2], -one[3]) <= (other[2], -other[3]) else other


@lru_cache(maxsize=1024)
def _policy(limit: int, period: int) -> tuple[str, tuple[str, str], tuple[str, str]]:
    name = f'"{limit}-in-{period}s"'
    return name, ("X-RateLimit-Limit", str(limit)), ("RateLimit-Policy", f"{name};q={limit};w={period}")


def of(standing: Standing) -> Headers:
    limit, period, remaining, wait = standing
    name, size, policy = _policy(limit, period)
    return [
        size,
        ("X-RateLimit-Remaining", str(remaining)),
        ("X-RateLimit-Reset", str(ceil(time.time() + wait))),
        policy,
        ("RateLimit", f"{name};r={remaining};t={ceil(wait)}"),
    ]


def retry_after(blocked: Blocked) -> Headers:
    return [] if blocked.retry_after is None else [("Retry-After", str(ceil(blocked.retry_after)))]


def of_refusal(blocked: Blocked) -> Headers:
    return of(blocked._standing) + retry_after(blocked) if blocked._standing else []


def encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode()) for name, value in headers]


def joined(
    given: Iterable[tuple[AnyStr, AnyStr]], ours: list[tuple[AnyStr, AnyStr]]
) -> list[tuple[AnyStr, AnyStr]]:
    """A new list, since an app may send its own again. What it has already stands."""
    headers = list(given)
    names = {name.lower() for name, _ in headers}
    return headers + [each for each in ours if each[0].lower() not in names]


def put_refusal(response: Any, blocked: Blocked) -> Any:
    """Into a response of Flask, Quart or Django. What the app's handler has set stands."""
    for name, value in of_refusal(blocked):
        response.headers.setdefault(name, value)
    return response


def put(response: Any, standing: Standing) -> None:
    """Likewise. An app may return one response many times, so this replaces them, unless a quota inside refused."""
    if response.status_code != 429 or "RateLimit" not in response.headers:
        for name, value in of(standing):
            response.headers[name] = value
