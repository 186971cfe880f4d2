"""Find a call's key, and the limits of its client's network.

A call may have a `key` from `entry()`, which always wins, or a `request` from a web adapter. Here a request is opaque:
it is whatever the adapter gave to `request_entry`, and `web` reads it. A call with no key shares the budget of the
empty one.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

from forkmeter import _native
from forkmeter._log import warn_once
from forkmeter._rules import quota_schema
from forkmeter._rules.fields import Rule

# The limit, its period in seconds, what remains of it, and the seconds until more is free.
Standing = tuple[int, int, int, float]
# Given a call's key and request, either of which may be `None`: its key and its limits, or `None` if it goes free.
Find = Callable[[object, Any], tuple[object, bytes] | None]


class Web(Protocol):
    def header(self, name: str) -> Callable[[Any], object]:
        """What reads that header from a request, or gives `None`."""

    def argument(self, name: str) -> Callable[[Any], object]:
        """Likewise for an argument of its route."""

    def address(self, request: Any, trusted_proxies: int) -> str | None: ...
    def origin(self, request: Any) -> str | None: ...
    def method(self, request: Any) -> str: ...
    def is_preflight(self, request: Any) -> bool: ...
    def of_the_framework(self, request: Any) -> object:
        """What an app's key function is given."""

    def of_view(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        """The request that a view with these arguments is serving, or `None`."""

    def show(self, request: Any, standing: Standing) -> None:
        """Put a view's own quota into the answer's headers, if it is the tightest."""


web: Web | None = None  # set as the first adapter is imported


@lru_cache(maxsize=4096)
def _parsed(address: str) -> tuple[int, int] | None:
    """Its width in bits, and its number. A port, a zone and IPv4's form within IPv6 make no difference."""
    import ipaddress  # slow to import

    host = address.strip()
    host = host[1:].partition("]")[0] if host.startswith("[") else host
    try:
        parsed = ipaddress.ip_address(host.partition(":")[0] if host.count(":") == 1 else host)
    except ValueError:
        return None
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return parsed.max_prefixlen, int(parsed)


def address_key(address: object, ipv6_prefix: int) -> str | None:
    """`None` for what is not an address."""
    if not (parsed := _parsed(str(address)[:100])):
        return None
    width, number = parsed
    if width == 32:
        return f"{number >> 24}.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"
    return f"{number >> (128 - ipv6_prefix):x}/{ipv6_prefix}"


class _Networks:
    """The narrowest one that has an address gives its limits."""

    def __init__(self, limits: Mapping[str, bytes]) -> None:
        networks = {found: packed for name, packed in limits.items() if (found := quota_schema.network(name))}
        self._limits = {
            (each.max_prefixlen, each.prefixlen, int(each.network_address)): packed
            for each, packed in networks.items()
        }
        self._sizes = sorted({key[:2] for key in self._limits}, reverse=True)

    def limits(self, address: object) -> tuple[bytes, int] | None:
        """With the length of its prefix."""
        width, number = _parsed(str(address)[:100]) or (0, 0)
        for its_width, prefix in self._sizes:
            if its_width == width:
                found = self._limits.get((width, prefix, number >> (width - prefix) << (width - prefix)))
                if found is not None:
                    return found, prefix
        return None


def _call(rule: Rule, function: str, request: object) -> object:
    if found := quota_schema.functions.get(function):
        try:
            return found(request)
        except Exception as error:  # whose text may be the key
            import traceback  # slow to import

            warn_once(
                f"the key function of the quota {rule['name']!r} raised {type(error).__name__}; "
                f"such requests share one budget\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}"
            )
    else:
        warn_once(
            f"the quota {rule['name']!r} names the key function {function!r}, which this process does not have; "
            "all its requests share one budget"
        )
    if segment := _native.attached():
        segment.note(_native.TROUBLE_KEYS_POOLED)
    return None


def _reader(rule: Rule, reading: Web) -> Callable[[Any], object]:
    source, _, name = rule.get("key", "").partition(":")
    if source == "header":
        return reading.header(name)
    if source == "arg":
        return reading.argument(name)
    if source == "function":
        return lambda request: _call(rule, name, reading.of_the_framework(request))
    if source == "ip":
        return lambda request: reading.address(request, rule["trustedProxies"])
    return reading.origin if source == "origin" else lambda request: None


def finder(rule: Rule, usual: bytes, by_network: Mapping[str, bytes]) -> Callable[[str, bool], Find]:
    """What makes the `Find` for one origin. If told that it `needs_key`, a call with no key or request goes free."""
    networks, by_address = _Networks(by_network) if by_network else None, rule.get("key") == "ip"
    read: Callable[[Any], object] | None = None

    def for_origin(origin: str, needs_key: bool) -> Find:
        implied = origin if rule.get("key") == "origin" else None

        def find(key: object, request: Any) -> tuple[object, bytes] | None:
            nonlocal read
            address = None
            if request is not None and web:
                if web.is_preflight(request):
                    return None
                read = read or _reader(rule, web)
                key = implied or read(request)
                if networks and not by_address:
                    address = web.address(request, rule["trustedProxies"])
            elif key is None and needs_key:
                return None
            elif key is None:
                key = implied
            limits, prefix = (networks and networks.limits(key if by_address else address)) or (usual, 0)
            # A network with limits of its own does not share a budget with its neighbours.
            return address_key(key, max(rule["ipv6Prefix"], prefix)) if by_address else key, limits

        return find

    return for_origin
