"""The fields of a quota. Reading them is idempotent, and leaves no key in the rule but as its digest."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from forkmeter import _native, _switch
from forkmeter._rules import fields
from forkmeter._rules.fields import Rule

if TYPE_CHECKING:
    from ipaddress import IPv4Network, IPv6Network

FIELDS: dict[str, Any] = {
    "name": None, "resources": None, "methods": None, "limit": None, "key": None, "trustedProxies": 0,
    "ipv6Prefix": 64, "overrides": None, "shared": False, "dryRun": False, "id": None,
}  # fmt: skip

EXEMPT = "exempt"
DIGEST = "digest:"

_MOST_LIMITS = 8
_DAY = 86_400
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": _DAY, "month": 30 * _DAY, "year": 360 * _DAY}
# Django REST framework and django-ratelimit have the short ones.
_SPELLINGS = (
    {name + ending: name for name in _UNITS for ending in ("", "s")}
    | {"s": "second", "sec": "second", "m": "minute", "min": "minute", "h": "hour", "d": "day"}
)  # fmt: skip
_LIMIT = r"([0-9]{1,12}) ?(?:/|per) ?(?:([0-9]{1,12}) ?)?([a-z]+)"
_KEY = r"(?i:ip|origin)|(?i:header): ?[\w!#$%&'*+.^`|~-]+|(?i:arg): ?\S+|(?i:function): ?\S.*"

# The app's key functions, by the name that rules know them by. A rule file can name no other code.
functions: dict[str, Callable[[Any], object]] = {}


class Rate(NamedTuple):
    calls: int
    seconds: int

    def __str__(self) -> str:
        unit, size = next(each for each in reversed(_UNITS.items()) if self.seconds % each[1] == 0)
        return (
            f"{self.calls}/{unit}" if self.seconds == size else f"{self.calls}/{self.seconds // size} {unit}s"
        )


def _rate(spelt: str) -> Rate:
    match = re.fullmatch(_LIMIT, " ".join(spelt.lower().split()))
    if not match or match[3] not in _SPELLINGS:
        raise ValueError("such as '100/minute', '10 per 5 seconds' or '10/second; 1000/day'")
    rate = Rate(int(match[1]), int(match[2] or 1) * _UNITS[_SPELLINGS[match[3]]])
    if rate.calls > _native.LARGEST_LIMIT or not 0 < rate.seconds <= fields.LONGEST_SECONDS:
        raise ValueError("at most a billion calls, in a second to a year")
    return rate


def rates(limit: str) -> list[Rate]:
    """The shortest period first, and the strictest of each."""
    given = map(_rate, re.split("[;,|]", limit.strip().rstrip(";,|")))
    strictest = {rate.seconds: rate for rate in sorted(given, reverse=True)}
    if len(strictest) > _MOST_LIMITS:
        raise ValueError(f"at most {_MOST_LIMITS} limits")
    return [strictest[seconds] for seconds in sorted(strictest)]


def _limit(value: object) -> str:
    spelt = ";".join(fields.texts(value)) if isinstance(value, str | list | tuple) else ""
    return "; ".join(map(str, rates(spelt)))


def named(function: Callable[[Any], object], owner: str) -> str:
    """The key that stands for a function. Lambdas and closures are told apart only by whose they are."""
    functions[name := f"{getattr(function, '__name__', type(function).__name__)} of {owner}".strip()] = (
        function
    )
    return f"function:{name}"


def _key(value: object) -> object:
    if callable(value):
        return value
    if not isinstance(value, str) or not re.fullmatch(_KEY, fields.text(value).strip()):
        raise ValueError("ip, origin, header:NAME, arg:NAME or function:NAME")
    source, colon, name = value.strip().partition(":")
    return source.lower() + colon + name.strip()


def network(spelt: str) -> "IPv4Network | IPv6Network | None":
    import ipaddress  # slow to import

    with suppress(ValueError):
        return ipaddress.ip_network(spelt, strict=False)
    return None


def _sealed(key: str, by_address: bool) -> str:
    if (by_address or "/" in key) and (found := network(key.strip())):
        return str(found)
    if key.startswith(DIGEST):
        if not re.fullmatch("[0-9a-fA-F]{16}", key.removeprefix(DIGEST).strip()):
            raise fields.SecretValueError("a digest has 16 hexadecimal digits")
        return DIGEST + key.removeprefix(DIGEST).strip().lower()
    if by_address or re.fullmatch(r"[0-9.]{7,15}/[0-9]{1,3}", key):
        raise fields.SecretValueError("it is not an address or a network")
    # Switched off, the rule is only checked.
    return f"{DIGEST}{_native.key_digest(key):016x}" if _switch.ENABLED else key


def _overrides(value: object) -> Mapping[object, object]:
    if not isinstance(value, Mapping) or len(value) > fields.MOST_ITEMS:
        raise fields.SecretValueError(
            f'it must map at most {fields.MOST_ITEMS} keys or networks to limits, as in {{"10.0.0.0/8": "exempt"}}'
        )
    return value


def finish(rule: Rule) -> None:
    """Read what depends on other fields. Raises `SecretValueError` for an override."""
    if callable(rule.get("key")):
        rule["key"] = named(rule["key"], rule.get("name", ""))
    if "overrides" in rule:
        rule["overrides"] = _all_sealed(rule)


def _all_sealed(rule: Rule) -> dict[str, str]:
    sealed = {}
    for position, (key, limit) in enumerate(rule["overrides"].items(), 1):
        try:
            if not isinstance(key, str | int) or isinstance(key, bool):
                raise fields.SecretValueError("a key must be text")
            is_exempt = isinstance(limit, str) and limit.strip().lower() == EXEMPT
            sealed[_sealed(str(key), rule.get("key") == "ip")] = EXEMPT if is_exempt else _limit(limit)
        except fields.SecretValueError as error:
            raise fields.SecretValueError(f"in number {position}, {error}") from None
        except ValueError as error:
            raise fields.SecretValueError(f"number {position} must be {EXEMPT!r}, or {error}") from None
    return sealed


READERS: dict[str, Callable[[object], object]] = {
    "resources": lambda value: [each.strip() for each in fields.texts(value)],
    "methods": lambda value: " ".join(fields.texts(value)).upper().replace(",", " ").split(),
    "limit": _limit,
    "key": _key,
    "overrides": _overrides,
    "shared": fields.flag,
}


def requirements(rule: Rule) -> dict[str, bool]:
    """Whether each thing that a quota must have is so."""
    return {
        "it needs a name": bool(rule.get("name", "").strip()),
        "it needs resources": bool(rule.get("resources")) and all(rule["resources"]),
        "it needs a limit": "limit" in rule,
        "methods must not be empty": rule.get("methods") != [],
        "trustedProxies must be from 0 to 32": 0 <= rule["trustedProxies"] <= 32,
        "ipv6Prefix must be from 1 to 128": 1 <= rule["ipv6Prefix"] <= 128,
    }
