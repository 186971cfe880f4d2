"""The recording side of the C core, in Python, recording nothing. `_native.pyi` describes each name.

A wrong argument raises just what it does in the core, so code that runs on a laptop runs in production.
"""

import operator
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from forkmeter._off.absent import look_up

__getattr__ = look_up

# The limits that settings and rules are checked against.
MIN_SERIES = 16
MAX_SERIES = 500_000
MAX_WORKERS = 4096
MAX_BOUNDS = 64
MIN_KEYS = 16
MAX_KEYS = 10_000_000
LARGEST_LIMIT = 10**9
LARGEST_DOCUMENT = 512 * 1024

OVERFLOW = "__overflow__"
DEFAULT_CONTEXT = "sentinel_default_context"

_LARGEST_COUNT = 10**9
_MOST_BYTES = 2**50
_NO_DECORATOR = 'entry() is not a decorator; use @forkmeter.metered or @forkmeter.metered("name")'


def _check_name(value: object, what: str) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")


def _as_code(value: object, what: str) -> int | str | None:
    if value is None:
        return None
    if isinstance(value, str):
        return str.__str__(value)  # of an enum, its value
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{what} must be an int or a str, not {type(value).__name__}")
    return int(value) if -(2**63) <= value < 2**63 else format(value, "d")


def _check_amount(value: Any, what: str, limit: int) -> None:
    if not hasattr(type(value), "__index__"):
        raise TypeError(f"{what} must be an int, not {type(value).__name__}")
    if not 0 <= operator.index(value) <= limit:
        raise ValueError(f"{what} must be from 0 to {limit}")


class Table:
    """Enough for a history consumer's own figures, as text."""

    def __init__(self, labels: int) -> None:
        self._rows: list[tuple[tuple[str, ...], tuple[float, ...], tuple[()], tuple[()]]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Any:
        return iter(self._rows)

    def add(self, labels: tuple[str, ...], cells: tuple[float, ...], /) -> None:
        self._rows.append((labels, (float(cells[0]),), (), ()))

    def text(self, first: int, pieces: Any, after: object, lines: Any, *_: object) -> tuple[bytes, int]:
        (labels, (value,), *_), [(head, _, tail, *_)] = self._rows[first], lines  # type: ignore[assignment]
        spelt = (labels[each].encode() if isinstance(each, int) else each for each in pieces)
        return b"%s%s%s%r\n" % (head, b"".join(spelt), tail, value), first + 1


class _Nowhere:
    """Every place in the call tree."""

    def __enter__(self) -> None: ...

    def __exit__(self, *error: object) -> None: ...


_NOWHERE = _Nowhere()


class Entry:
    """A call in progress, as returned by forkmeter.entry()."""

    __module__ = "forkmeter"
    __slots__ = ("_code", "_resource")
    _standing = None

    def __init__(self, resource: str) -> None:
        self._resource = resource
        self._code: int | str | None = None

    def __repr__(self) -> str:
        return f"<forkmeter.Entry {self._resource!r}, switched off>"

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(_NO_DECORATOR)

    @property
    def response_code(self) -> int | str | None:
        return self._code

    @response_code.setter
    def response_code(self, code: int | str | None) -> None:
        self._code = _as_code(code, "response_code")

    def __enter__(self) -> "Entry":
        return self

    def __exit__(self, kind: object, error: object, trace: object, /) -> None: ...

    def exit(self) -> None: ...

    def fail(self) -> None: ...

    def add_traffic(self, received: int = 0, sent: int = 0) -> None:
        _check_amount(received, "received", _MOST_BYTES)
        _check_amount(sent, "sent", _MOST_BYTES)

    def as_parent(self) -> AbstractContextManager[None, None]:
        return _NOWHERE

    _branch = _suspend = as_parent

    def _backdate(self, started_ns: int, arrival: object, /) -> None: ...

    def _follow(self, traceparent: object, /) -> None: ...

    def _so_far(self) -> None: ...

    def _exit_with(self, error: BaseException, failure_code: int | str | None = None, /) -> None: ...

    def _resume(self) -> float:
        return 0


def entry(
    resource: str,
    *,
    origin: str | None = None,
    request_code: int | str | None = None,
    inbound: bool = False,
    count: int = 1,
    args: Sequence[object] = (),
    detached: bool = False,
    key: object = None,
) -> Entry:
    """Begin a call of `resource` that is neither recorded nor refused."""
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"args must be a tuple or a list, not {type(args).__name__}")
    if type(count) is not int or count != 1:
        _check_amount(count, "count", _LARGEST_COUNT)
    if not isinstance(resource, str):
        hint = f": {_NO_DECORATOR}" if callable(resource) or hasattr(type(resource), "__get__") else ""
        raise TypeError(f"resource must be a str, not {type(resource).__name__}{hint}")
    if origin is not None:
        _check_name(origin, "origin")
    if request_code is not None:
        _as_code(request_code, "request_code")
    if not resource:
        raise ValueError("resource must not be empty")
    return Entry(resource)


awaited_entry = entry


def request_entry(
    context: str,
    resource: str,
    origin: str,
    request_code: int | str | None,
    awaited: bool = False,
    args: Sequence[object] = (),
    request: object = None,
    /,
) -> Entry:
    return entry(resource, origin=origin, request_code=request_code, args=args)


def context(name: str, origin: str | None = None) -> AbstractContextManager[None, None]:
    """A context in which nothing is recorded."""
    _check_name(name, "a context's name")
    if name in ("", DEFAULT_CONTEXT):
        raise ValueError(f"{name!r} cannot name a context; choose another name")
    if origin is not None:
        _check_name(origin, "origin")
    return _NOWHERE


def arrival(context: str, /) -> AbstractContextManager[None, None]:
    return _NOWHERE


def give_up(arrival: object, /) -> None: ...


def here() -> AbstractContextManager[None, None]:
    return _NOWHERE


def branch() -> None: ...


def is_in_context() -> bool:
    return False


def watch_send(
    call: Entry, send: Callable[[Any], Any], has_body: bool, /, *divert: object
) -> Callable[[Any], Any]:
    """The status is kept, since it tells the middleware that an answer has begun."""

    def watched_send(message: Any) -> Any:
        if isinstance(message, dict) and message.get("type") == "http.response.start":
            call._code = message.get("status")
        return send(message)

    return watched_send


def usual_route(scope: object, shortcut: object, /) -> None: ...


def begin_asgi(
    scope: object, receive: object, send: object, resource: str, origin: str, usual: object, /
) -> tuple[Entry, None]:
    return entry(resource, origin=origin), None


def admit_to_roster(title: str, name: str, size: int, /) -> bool:
    return True


def flask_dispatcher(steps: Any, /) -> Any:
    return steps.dispatch


def find_header(headers: object, name: bytes, /) -> bytes | None:
    pairs = headers if isinstance(headers, list | tuple) else ()
    return next((pair[1] for pair in pairs if len(pair) == 2 and pair[0] == name), None)


# No driver is metered, so these only have to let its module be imported.
SQLITE, POSTGRESQL, MYSQL = range(3)
add_fetch = fetch_clock = name_connection = set_on_type = look_up("driver")
sql_verb = sqlite_method = sqlite_next = look_up("driver")
tidying_verbs = frozenset
# Likewise, since `forkmeter.quota` spends nothing.
look_at_quota = reset_quota = spend_quota = look_up("quota")


def now() -> int:
    return time.time_ns()


def is_detailed() -> bool:
    return False


def attached() -> None: ...


def detach() -> None: ...


def refresh() -> None: ...


def set_hooks(**hooks: object) -> None: ...
