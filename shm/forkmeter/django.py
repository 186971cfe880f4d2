"""Count a Django project's requests by route: put `forkmeter.django.Middleware` first in `MIDDLEWARE`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.urls import Resolver404, resolve
from django.utils.module_loading import import_string

from forkmeter import _native
from forkmeter._errors import Blocked
from forkmeter._serving import servers
from forkmeter._web import bodies, conventions, django_errors, django_routes, keys, limit_headers
from forkmeter._web.exchange import KEY, Exchange, outer_exchange
from forkmeter._web.timings import QUEUE_KEY, note_queue

__all__ = ["Middleware"]

_OPTIONS = {"origin_header": None, "origin": None, "exclude": (), "on_blocked": None}


class Middleware:
    """Count each request as an inbound call of its route, such as `/orders/<int:id>/`.

    The optional setting `FORKMETER` is a dict with `origin_header`, `origin`, `exclude` and `on_blocked`, as
    for `forkmeter.flask.Forkmeter`. A callable is given the request, and may be named by its dotted path.
    """

    sync_capable = async_capable = True
    _is_automatic = False

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self._get_response = get_response
        options: dict[str, Any] = _OPTIONS | getattr(settings, "FORKMETER", {})
        if unknown := options.keys() - _OPTIONS.keys():
            raise ImproperlyConfigured(
                f"FORKMETER has no option {unknown.pop()!r}; it has {', '.join(_OPTIONS)}"
            )
        origin, on_blocked = (
            import_string(each) if isinstance(each, str) else each
            for each in (options["origin"], options["on_blocked"])
        )
        self._on_blocked = on_blocked
        self._naming = conventions.Naming(
            options["origin_header"], origin, options["exclude"], lambda key, request: request.META.get(key)
        )
        self._is_async = iscoroutinefunction(get_response)
        # Django gives a hook of the wrong kind a thread of its own, for every request.
        self.process_view = self._process_view_async if self._is_async else self._process_view
        if self._is_async:
            markcoroutinefunction(self)
        django_errors.guard()
        keys.offer()
        servers.watch()

    def __call__(self, request: HttpRequest) -> Any:
        if self._is_async:
            return self._call_async(request)
        with _Passage(self, request) as passage:
            response = self._get_response(request)
            return passage.follow(self._process_view(request) or response)

    async def _call_async(self, request: HttpRequest) -> Any:
        with _Passage(self, request) as passage:
            response = await self._get_response(request)
            return passage.follow(await self._process_view_async(request) or response)

    def _process_view(self, request: HttpRequest, *view: object) -> Any:
        """Begin the request's call, unless that has been tried. Returns the answer if it is refused."""
        try:
            if exchange := _routed(request):
                exchange.begin(request)
        except Blocked as blocked:
            return self.process_exception(request, blocked)
        return None

    async def _process_view_async(self, request: HttpRequest, *view: object) -> Any:
        try:
            if exchange := _routed(request):
                await exchange.begin_async(request)
        except Blocked as blocked:
            return self.process_exception(request, blocked)
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> Any:
        return django_errors.answer(request, error) if isinstance(error, Blocked) else None


def _route(request: HttpRequest) -> str | None:
    match = request.resolver_match
    if match is None:  # a middleware answered, from a cache for instance
        with suppress(Resolver404):
            match = resolve(request.path_info, getattr(request, "urlconf", None))
    return _template(match.route) if match else None


@lru_cache(maxsize=4096)
def _template(route: str) -> str:
    django_errors.guard()  # the route's views are imported by now
    return django_routes.template(route)


def _routed(request: HttpRequest) -> Exchange | None:
    """The request's exchange with its route, if the call has yet to begin."""
    exchange: Exchange | None = request.META.get(KEY)
    if exchange is None or not exchange.is_pending:
        return None
    route = conventions.ask(_route, request, "route")
    root = request.META.get("SCRIPT_NAME", "").rstrip("/")
    names = django_routes.names_of(getattr(request, "urlconf", None) or settings.ROOT_URLCONF)
    exchange.route(root, None if route == conventions.UNMATCHED else route, names)
    return exchange


class _Passage:
    """One request's way through the middleware. Other middleware can change the language or the URLconf, so the
    route is certain only just before the view, and the call begins there."""

    def __init__(self, adapter: Middleware, request: Any) -> None:
        self._request = request
        if adapter._on_blocked:
            request._forkmeter_on_blocked = adapter._on_blocked
        naming, meta = adapter._naming, request.META
        carrier = meta if KEY in meta else getattr(request, "scope", meta)
        outer = outer_exchange(carrier, adapter, adapter._is_automatic)
        self._is_outermost = outer is None
        self._exchange = outer or Exchange(
            adapter, naming.methods.get(request.method, conventions.OTHER_METHOD)
        )
        self._is_counted = self._exchange.add_options(naming, request, request.path_info) and outer is None

    def __enter__(self) -> "_Passage":
        self._request.META[KEY] = self._exchange
        if self._is_counted:
            if stamp := self._request.META.get(QUEUE_KEY):
                note_queue(stamp)
            self._exchange.traceparent = self._request.META.get(conventions.TRACE_KEY)
            _count_input(self._exchange, self._request)
            self._scope = self._exchange.arrival()
            self._scope.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            _routed(self._request)
            if self._is_counted and (call := self._exchange.begin_anyway(self._request)):
                bodies.end_with(call, error)
            elif isinstance(error, asyncio.CancelledError) and self._exchange.call:
                self._exchange.cancellation = error
        if self._is_counted:
            self._scope.__exit__(None, None, None)
        if self._is_outermost:
            self._request.META.pop(KEY, None)

    def follow(self, response: Any) -> Any:
        if not self._is_counted or (call := self._exchange.call) is None:
            return response
        if standing := self._exchange.tightest():
            limit_headers.put(response, standing)
        bodies.set_status(call, response.status_code)
        if _native.is_detailed():
            cookies = [("Set-Cookie", cookie.OutputString()) for cookie in response.cookies.values()]
            sent = bodies.headers_size([*response.items(), *cookies])
            call.add_traffic(bodies.environ_headers_size(self._request.META), sent)

        has_body = self._request.method != "HEAD"
        if not response.streaming:
            call.add_traffic(0, len(response.content) if has_body else 0)
            call.exit()
        elif (
            getattr(response, "file_to_stream", None) is not None
            and "wsgi.file_wrapper" in self._request.META
        ):
            bodies.follow_file(call, response, response.get("Content-Length") if has_body else "0")
        else:
            body = bodies.AsyncBody if getattr(response, "is_async", False) else bodies.Body
            response.streaming_content = body(
                response.streaming_content, call, call._branch(), response.headers.items, has_body
            )
        return response


def _count_input(call: Exchange, request: Any) -> None:
    """Django has no public way to tell whether a body was read, or to watch it being read."""
    if getattr(request, "_read_started", False):  # as by a check for a CSRF token
        declared = min(bodies.length_in(request.META.get("CONTENT_LENGTH")) or 0, bodies.TRUSTED_LENGTH)
        call.add_traffic(len(getattr(request, "_body", b"")) or declared)
    elif hasattr(request, "_stream"):
        request._stream = bodies.count_input(call, request.META, request._stream)
