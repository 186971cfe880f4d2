"""How the adapters that a request passes make one call of it.

The outermost adapter sees the status and the bytes that the client gets, so it ends the call. One further in may know
the route better, or have the user's options, so the innermost begins it. The outermost leaves an `Exchange` in the
scope or the environ, and each adds what it knows. If the request is answered before it reaches the adapter that was
waited for, the call begins then. Either way it is timed from the request's arrival, and has the inner calls that
were made since.

An adapter with nothing to wait for begins the call at once, and leaves one `Exchange.settled` in all its requests.
"""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple
from weakref import ref

from forkmeter._calls.waiting import admitted
from forkmeter._errors import Blocked
from forkmeter._log import warn_once
from forkmeter._native import Entry, arrival, give_up, now, request_entry
from forkmeter._rules import renamed
from forkmeter._rules.quota_keys import Standing
from forkmeter._web.conventions import CONTEXT, UNMATCHED, Naming
from forkmeter._web.limit_headers import STANDING, tighter
from forkmeter._web.names import Names

KEY = "forkmeter.exchange"
# Where a2wsgi keeps the scope that an environ came from, and the other way round.
FROM_ASGI, FROM_WSGI = "asgi.scope", "wsgi_environ"

# A bridge between ASGI and WSGI builds a new request, perhaps in a thread with no context variables. But each hands on
# the very string that is the method. So a request gets a string of its own, and is found here by that string's id.
crossing: dict[int, "ref[Exchange]"] = {}


class Onward(NamedTuple):
    """A route that is not the last word, such as a mount."""

    route: str | None  # the name, unless an adapter further in has a better one
    waits: bool  # whether there is such an adapter
    prefix: str = ""  # what the mounts add to the root path, such as /tenants/acme
    template: str = ""  # and its template, such as /tenants/{tenant}
    explicit: Sequence[object] = ()  # the user's middleware on this route alone


class Exchange:
    call: Entry | None = None  # None until it begins, and for good if it is refused or excluded
    is_pending = True
    is_excluded = False
    refusal: Blocked | None = None  # it got the default answer, which an adapter further out may replace
    explicit: Sequence[object] = ()  # of the last `Onward`
    cancellation: BaseException | None = None  # Django and Quart swallow theirs when the client leaves
    on_blocked: Any = None  # of an ASGI middleware that began at once, for those inside it
    site: Any = None  # of the innermost ASGI middleware
    standing: Standing | None = None  # with the view's own quota

    old_names: tuple[str, ...] = ()  # under which the first release would have counted the request

    _is_shared = False
    _read_origin: Callable[[Any], str]  # if so
    _is_named = False
    _origin = ""
    _root = ""  # the outermost app's
    _names: Names | None = None  # likewise
    _mounts: tuple[tuple[str, str], ...] = ()  # root paths and their templates, outermost first
    _method: str | None = None
    _received = 0
    traceparent: object = None
    _arrival: AbstractContextManager[None] | None = None

    def __init__(self, owner: object, request_code: str, resource: str = UNMATCHED) -> None:
        self._owner, self._request_code, self._resource = id(owner), request_code, resource
        self._arrived = now()

    @classmethod
    def settled(cls, owner: object, read_origin: Callable[[Any], str]) -> "Exchange":
        self = cls.__new__(cls)
        self._owner, self.is_pending, self._is_shared = id(owner), False, True
        self._read_origin = read_origin
        return self

    def leave_in(self, request: MutableMapping[str, Any], method_key: str) -> None:
        request[KEY] = self
        self._method = self.let_cross(request, method_key)

    def let_cross(self, request: MutableMapping[str, Any], method_key: str) -> str | None:
        """Returns the request's new method, whose id must be taken out of `crossing` before it is freed."""
        if len(method := request.get(method_key, "")) < 2:  # Python has only one string of each letter
            return None
        own: str = method[:1] + method[1:]
        request[method_key] = own
        crossing[id(own)] = ref(self)
        return own

    def leave_excluded(self, request: MutableMapping[str, Any], method_key: str) -> None:
        self.is_pending, self.is_excluded = False, True
        self.leave_in(request, method_key)

    def __del__(self, crossing: dict[int, Any] = crossing) -> None:
        crossing.pop(id(self._method), None)

    def add_options(self, naming: Naming[Any], request: object, path: str) -> bool:
        """Apply an adapter's options. Returns whether the call has yet to begin."""
        if not self.is_pending:
            if (naming.excludes or naming.read_origin) and (self.call or self._is_shared):
                warn_once(
                    "an adapter's origin and exclude are ignored, because one further out could not see it "
                    "and has begun the call; give those options to the outer one"
                )
        elif naming.excludes and naming.is_excluded(path):
            self.is_pending, self.is_excluded = False, True
            give_up(self._arrival)
        elif naming.read_origin and not self._origin:
            self._origin = naming.origin(request)
        return self.is_pending

    def origin_of(self, request: Mapping[str, Any]) -> str:
        return self._read_origin(request) if self._is_shared else self._origin

    def name(self, resource: str) -> None:
        """As the user's own callable did, so that no router renames it."""
        if not self._is_named:
            self._resource, self._is_named = resource, True

    def route(self, root: str, found: str | Onward | None, names: Names | None = None) -> bool:
        """Take what a router found below its root path. Returns whether to wait for an adapter further in."""
        base = self._template_of(root)
        if not any(prefix for prefix, _ in self._mounts):
            self._root = root
        self._names = self._names or names
        waits = False
        if isinstance(found, Onward):
            self._mounts += ((root, base), (root + found.prefix, base + found.template))
            waits, self.explicit, found = found.waits, found.explicit, found.route
            if found and not self._is_named:
                self.old_names += (base + found,)
        if not self._is_named:
            self._resource = UNMATCHED if found is None else base + found or "/"
        return waits and not self._is_named

    def _template_of(self, root: str) -> str:
        if not self._mounts:
            return root
        if (known := dict(self._mounts).get(root)) is not None:
            return known
        prefix, template = self._mounts[-1]
        return template + root[len(prefix) :] if root.startswith(prefix) else template

    def arrival(self) -> AbstractContextManager[None]:
        """Where the outermost adapter runs the app. Calls made there belong to the request, before it begins too."""
        self._arrival = arrival(CONTEXT)
        return self._arrival

    def _settle(self) -> None:
        self.is_pending = False
        if self._names and not self._is_named and self._resource != UNMATCHED:
            self._resource = self._names(self._root, self._resource.removeprefix(self._root))

    def begin(self, request: object) -> None:
        """`request` is for quotas to read, as `keys.py` tells."""
        self._settle()
        self._keep(
            request_entry(CONTEXT, self._resource, self._origin, self._request_code, False, (), request)
        )

    async def begin_async(self, request: object) -> None:
        self._settle()
        call = request_entry(CONTEXT, self._resource, self._origin, self._request_code, True, (), request)
        self._keep(await admitted(call) if call._resume() else call)

    def begin_anyway(self, request: object) -> Entry | None:
        """For a request that is over, which it is too late to refuse."""
        if self.is_pending:
            with suppress(Blocked):
                self.begin(request)
        return self.call

    def _keep(self, call: Entry) -> None:
        call._backdate(self._arrived, self._arrival)
        if self.traceparent:
            call._follow(self.traceparent)
        self.call = call
        for old in self.old_names:
            renamed.note(old, self._resource)
        if self._received:
            call.add_traffic(self._received)

    def add_traffic(self, received: int, /) -> None:
        if self.call:
            self.call.add_traffic(received)
        else:
            self._received += received

    def note_refusal(self, blocked: Blocked) -> None:
        if not self._is_shared:
            self.refusal = blocked

    def tightest(self) -> Standing | None:
        return tighter(self.call._standing if self.call else None, self.standing)

    def take_refusal(self) -> Blocked | None:
        refusal, self.refusal = self.refusal, None
        return refusal


def exchange_of(request: Mapping[str, Any]) -> Exchange | None:
    """That of a scope or an environ."""
    exchange: Exchange | None = request.get(KEY)
    if exchange is None and (source := request.get(FROM_ASGI) or request.get(FROM_WSGI)):
        exchange = source.get(KEY)
    if exchange is None and crossing:
        found = crossing.get(id(request.get("REQUEST_METHOD") or request.get("method")))
        return found() if found else None
    return exchange


def outer_exchange(request: Mapping[str, Any], adapter: object, is_automatic: bool) -> Exchange | None:
    """The one that this adapter is to join, or `None` if it is to count the request itself."""
    exchange = exchange_of(request)
    if exchange is None or exchange._owner == id(adapter):  # the same environ, sent again
        return None
    # Excluding a mount from the outer adapter leaves it to the one that the user put inside.
    return None if exchange.is_excluded and not is_automatic else exchange


def note_standing(request: MutableMapping[str, Any], standing: Standing | None) -> None:
    if (exchange := exchange_of(request)) and not exchange._is_shared:
        exchange.standing = tighter(exchange.standing, standing)
    else:
        request[STANDING] = tighter(request.get(STANDING), standing)


def note_refusal(request: Mapping[str, Any], blocked: Blocked) -> None:
    if exchange := exchange_of(request):
        exchange.note_refusal(blocked)
