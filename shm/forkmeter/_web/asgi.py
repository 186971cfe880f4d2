"""The ASGI middleware. `exchange.py` tells how it works with other adapters around and inside it."""

import sys
from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from typing import Any, NamedTuple

from forkmeter._calls.waiting import admitted
from forkmeter._errors import Blocked
from forkmeter._log import warn_once
from forkmeter._native import Entry, begin_asgi, find_header, is_detailed, set_hooks, usual_route, watch_send
from forkmeter._rules.quota_keys import Standing
from forkmeter._serving import roles, servers
from forkmeter._web import bodies, conventions, files, keys, limit_headers
from forkmeter._web.conventions import CONTEXT, OTHER_METHOD, TRACE_HEADER, UNMATCHED
from forkmeter._web.exchange import FROM_WSGI, KEY, Exchange, crossing, outer_exchange
from forkmeter._web.inside import Layer
from forkmeter._web.limit_headers import STANDING
from forkmeter._web.refusals import behind_500, refusal_in
from forkmeter._web.routes import IN_A_ROUTER, Scope
from forkmeter._web.site import Found, Route, Site
from forkmeter._web.timings import QUEUE_HEADER, note_queue
from forkmeter._web.unanswered import watch_outer_send

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Any, Any, Any], Awaitable[None]]

_ANY_RESOURCE = "asgi"
_RESCUED = "forkmeter.rescued"
_START = "http.response.start"  # early hints, pushes and debugging information may come before it
# What Starlette and uvicorn raise when the client has gone. By name, since neither need be installed.
_CLIENT_LEFT = ("ClientDisconnect", "ClientDisconnected")
_UNASKED: Any = object()

set_hooks(file_size=files.size_to_send)


class _Usual(NamedTuple):
    """What `begin_asgi` takes from a layer."""

    context: str
    methods: dict[str, str]
    other_method: str
    note_queue: Callable[[object], None]
    divert: Callable[[Entry, Scope, Receive, Send, object], Send]


class AsgiLayer(Layer):
    app: App
    _route: Route | None = None  # in place of the site's
    _waits_if_unmatched = False

    def __init__(
        self,
        app: App,
        naming: conventions.Naming[Scope],
        resource: Callable[[Scope], str | None] | None = None,
        on_blocked: Callable[[Scope, Blocked], App] | None = None,
    ) -> None:
        self.app = app
        self._naming, self._resource, self._on_blocked = naming, resource, on_blocked
        self._site = Site(app, around=[self])
        self._settled = Exchange.settled(self, naming.origin)
        self._settled.on_blocked, self._settled.site = on_blocked, self._site
        self._usual = _Usual(CONTEXT, naming.methods, OTHER_METHOD, note_queue, self._divert)
        keys.offer()
        servers.watch()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        naming, routes = self._naming, self._site.rootless
        if keys.DECORATORS in sys.modules:
            keys.current_scope.set(scope)
        is_opaque = False  # whether the app may be a bridge to WSGI that we cannot see through
        resource = usual_route(scope, routes.shortcut) if routes and not crossing else None
        if resource is None or (naming.excludes and naming.is_excluded(self._site.split(scope)[1])):
            if scope["type"] != "http":
                return await self.app(
                    scope, receive, _enlisting(send) if scope["type"] == "lifespan" else send
                )
            if (KEY in scope or FROM_WSGI in scope or crossing) and (
                outer := outer_exchange(scope, self, self._is_automatic)
            ):
                return await self._join(outer, scope, receive, send, self._describe(outer, scope))
            if naming.excludes and naming.is_excluded(self._site.split(scope)[1]):
                return await self._lead(scope, receive, send, None)
            if routes and IN_A_ROUTER not in scope and not scope.get("root_path"):
                if type(template := routes.template(scope["path"], scope)) is not str:
                    return await self._lead(scope, receive, send, ("", template, routes.names))
                resource = template
            else:
                found = None if self._resource else self._find(scope, True)
                if self._site.inside.has_adapter or (found and type(found[1]) is not str):
                    return await self._lead(scope, receive, send, found)
                if found and found[2]:
                    resource = found[2](found[0], str(found[1]))
                else:
                    is_opaque = True
                    resource = (
                        conventions.ask(self._resource, scope, "resource")
                        if self._resource
                        else _ANY_RESOURCE
                    )

        # The usual request, whose route is certain. This is `_lead` with nothing to wait for.
        origin = naming.origin(scope) if naming.read_origin else ""
        scope[KEY] = self._settled
        try:
            call, watched = begin_asgi(scope, receive, send, resource, origin, self._usual)
            if watched is None and call._resume():
                await admitted(call)
        except Blocked as blocked:
            del scope[KEY]
            return await self._refuse(self._settled, blocked, scope, receive, send)
        if watched is None:
            method = scope["method"]
            if (length := find_header(scope.get("headers", ()), b"content-length")) or method != "GET":
                receive = _count_input(call, length, receive)
            if is_detailed():
                _count_headers(call, scope)
                watched = _counting(call, scope, send, self._divert, scope, receive)
            else:
                watched = watch_send(call, send, method != "HEAD", self._divert, scope, receive)
        crosses_as = self._settled.let_cross(scope, "method") if is_opaque else None
        try:
            try:
                await self.app(scope, receive, watched)
            except Exception as error:
                refusal = refusal_in(error)
                if refusal and call.response_code is None:
                    await self._refuse(self._settled, refusal, scope, receive, _watch(call, scope, send))
                elif not (refusal and _RESCUED in scope):
                    raise
        except BaseException as error:
            _end_with(call, error, scope, send)
            raise
        finally:
            scope.pop(KEY, None)
            if crosses_as:
                del crossing[id(crosses_as)]
        return call.exit()

    def _divert(self, call: Entry, scope: Scope, receive: Receive, send: Send, status: object) -> Send:
        """What takes the messages of an answer that needs a quota's headers, or that is a 500 for a refusal."""
        if status != 500 or (blocked := behind_500(scope)) is None:
            return _watch(call, scope, send, scope.pop(STANDING, None))
        scope[_RESCUED] = True

        async def instead(message: Message) -> None:
            if message["type"] == _START:
                await self._refuse(self._settled, blocked, scope, receive, _watch(call, scope, send))

        return instead

    def _find(self, scope: Scope, is_outermost: bool) -> Found | None:
        if self._resource:
            return None
        try:
            return self._route(scope) if self._route else self._site.route(scope, is_outermost)
        except Exception:
            warn_once(
                f"finding a request's route failed; such requests count as {UNMATCHED!r}", with_traceback=True
            )
            return "", None, None

    def _describe(self, exchange: Exchange, scope: Scope, found: Found | None = _UNASKED) -> bool:
        """Add what this adapter knows. Returns whether to wait for one further in."""
        naming = self._naming
        if not exchange.add_options(naming, scope, self._site.split(scope)[1] if naming.excludes else ""):
            return False
        exchange.site, inside = self._site, self._site.inside
        if not (self._resource or self._is_automatic or self._site.has_router):
            exchange.old_names += (_ANY_RESOURCE,)
        if self._resource:
            exchange.name(conventions.ask(self._resource, scope, "resource"))
            waits = False
        elif found := self._find(scope, False) if found is _UNASKED else found:
            may_be_routed_later = self._waits_if_unmatched or inside.has_framework
            waits = exchange.route(*found) or (found[1] is None and may_be_routed_later)
        else:
            waits = inside.has_framework
        return waits or bool(inside.explicit)

    async def _lead(self, scope: Scope, receive: Receive, send: Send, found: Found | None) -> None:
        """Be the outermost adapter of a request that others may join."""
        method = scope["method"]
        exchange = Exchange(self, self._naming.methods.get(method, OTHER_METHOD), _ANY_RESOURCE)
        waits = self._describe(exchange, scope, found)
        if exchange.is_pending and (stamp := find_header(scope.get("headers", ()), QUEUE_HEADER)):
            note_queue(stamp)
        if (length := find_header(scope.get("headers", ()), b"content-length")) or method != "GET":
            receive = _count_input(exchange, length, receive)
        exchange.traceparent = find_header(scope.get("headers", ()), TRACE_HEADER)
        _count_headers(exchange, scope)
        watched: Send | None = None

        def watch_once_begun(message: Message) -> Awaitable[None]:
            nonlocal watched
            if watched is None:
                if message.get("type") != _START:
                    return send(message)
                watched = _watch(exchange.call, scope, send, exchange.standing) if exchange.call else send
            return watched(message)

        exchange.leave_in(scope, "method")
        try:
            if waits:
                with exchange.arrival():
                    await self._join(exchange, scope, receive, watch_once_begun, waits)
            else:
                await self._join(exchange, scope, receive, watch_once_begun, waits)
        except BaseException as error:
            if call := exchange.begin_anyway(scope):
                _end_with(call, error, scope, send)
            raise
        finally:
            scope.pop(KEY, None)
        cancellation, exchange.cancellation = exchange.cancellation, None
        if call := exchange.begin_anyway(scope):
            if cancellation:
                bodies.end_with(call, cancellation)
            call.exit()

    async def _join(
        self, exchange: Exchange, scope: Scope, receive: Receive, send: Send, waits: bool
    ) -> None:
        """Run the app, see that the call has begun before any answer leaves, and answer refusals."""
        has_answered = is_replaced = is_late = False

        async def gate(message: Message) -> None:
            nonlocal has_answered, is_replaced, is_late
            if not has_answered and message.get("type") == _START:
                has_answered = True
                blocked = exchange.take_refusal() if self._on_blocked else None
                if message.get("status") == 500:
                    blocked = behind_500(scope) or blocked
                if exchange.is_pending and (late := await self._begin_late(exchange, scope)):
                    blocked, is_late = late, True
                if blocked:
                    is_replaced = True
                    await self._refuse(exchange, blocked, scope, receive, send)
            if not is_replaced:
                await send(message)
            elif is_late and message.get("more_body"):
                raise ConnectionAbortedError("the request was refused")  # or an endless stream would go on

        try:
            if exchange.is_pending and not waits:
                await exchange.begin_async(scope)
            await self.app(scope, receive, gate)
        except Exception as error:
            refusal = refusal_in(error)
            if refusal and not has_answered:
                exchange.begin_anyway(scope)
                await self._refuse(exchange, refusal, scope, receive, send)
            elif not (is_late or (refusal and is_replaced)):
                raise

    async def _begin_late(self, exchange: Exchange, scope: Scope) -> Blocked | None:
        """The request was answered on its way to the user's own middleware, whose options still hold."""
        for layer in (*self._site.inside.explicit, *exchange.explicit):
            if isinstance(layer, AsgiLayer):
                layer._describe(exchange, scope, None)
        try:
            if exchange.is_pending:
                await exchange.begin_async(scope)
        except Blocked as blocked:
            return blocked
        return None

    async def _refuse(
        self, exchange: Exchange, blocked: Blocked, scope: Scope, receive: Receive, send: Send
    ) -> None:
        if blocked._standing:
            send = _adding(send, limit_headers.of_refusal(blocked))
        if on_blocked := self._on_blocked or exchange.on_blocked:
            await on_blocked(scope, blocked)(scope, receive, send)
            return
        exchange.note_refusal(blocked)
        body, status, headers = conventions.Refusal.of(blocked)
        await send({"type": _START, "status": status, "headers": limit_headers.encoded(headers)})
        await send({"type": "http.response.body", "body": body})


class Automatic(AsgiLayer):
    """The middleware that a hook puts into an app."""

    _is_automatic = True

    def __init__(
        self,
        app: App,
        route: Route | None = None,
        *,
        site: Site | None = None,
        waits_if_unmatched: bool = False,
    ) -> None:
        super().__init__(app, conventions.no_options())
        self._route, self._site, self._waits_if_unmatched = route, site or self._site, waits_if_unmatched
        self._settled.site = self._site


def _enlisting(send: Send) -> Send:
    """Under any server, a process whose app has started up is a worker."""
    servers.watch()

    def send_and_enlist(message: Message) -> Awaitable[None]:
        if message["type"] == "lifespan.startup.complete":
            roles.take(roles.WORKER)
        return send(message)

    return send_and_enlist


def _end_with(call: Entry, error: BaseException, scope: Scope, send: Send) -> None:
    has_sent = call.response_code is not None
    if any(kind.__name__ in _CLIENT_LEFT for kind in type(error).__mro__):
        call.exit()
    elif (
        has_sent
        or not isinstance(error, Exception)
        or not watch_outer_send(call, send, partial(_watch, call, scope))
    ):
        bodies.end_with(call, error, has_sent=has_sent)


def _count_headers(call: bodies.Counter, scope: Scope) -> None:
    if is_detailed():
        call.add_traffic(bodies.headers_size(scope.get("headers", ())))


def _count_input(call: bodies.Counter, content_length: bytes | None, receive: Receive) -> Receive:
    declared = bodies.length_in(content_length)
    if declared is not None and declared <= bodies.TRUSTED_LENGTH:
        call.add_traffic(declared)
        return receive

    async def counted_receive() -> Message:
        message = await receive()
        call.add_traffic(len(message.get("body") or b""))
        return message

    return counted_receive


def _watch(call: Entry, scope: Scope, send: Send, own: Standing | None = None) -> Send:
    """For an answer that is about to begin. `own` is the standing with the view's quota."""
    counted, standing = _counting(call, scope, send), limit_headers.tighter(call._standing, own)
    return _adding(counted, limit_headers.of(standing)) if standing else counted


def _adding(send: Send, ours: limit_headers.Headers) -> Send:
    def send_with_headers(message: Message) -> Awaitable[None]:
        if message["type"] == _START:
            headers = limit_headers.joined(message.get("headers", ()), limit_headers.encoded(ours))
            message = {**message, "headers": headers}
        return send(message)

    return send_with_headers


def _counting(call: Entry, scope: Scope, send: Send, *divert: Any) -> Send:
    """A `send` that counts the answer, with its headers if asked."""
    watched = watch_send(call, send, scope["method"] != "HEAD", *divert)
    if not is_detailed():
        return watched

    def counted_send(message: Message) -> Awaitable[None]:
        if message["type"] == _START:
            message["headers"] = headers = list(message.get("headers", ()))
            call.add_traffic(0, bodies.headers_size(headers))
        return watched(message)

    return counted_send
