"""Count a Django project's requests by route: put `forkmeter.django.Middleware` first in `MIDDLEWARE`."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse
from django.urls import Resolver404, resolve
from django.utils.module_loading import import_string

from forkmeter import _native
from forkmeter._calls.waiting import admitted
from forkmeter._errors import Blocked
from forkmeter._web import bodies, conventions

__all__ = ["Middleware"]

_OPTIONS = {"origin_header": None, "origin": None, "exclude": (), "on_blocked": None}


class Middleware:
    """Count each request as an inbound call of its route, such as `/orders/<int:id>/`.

    The optional setting `FORKMETER` is a dict with `origin_header`, `origin`, `exclude` and `on_blocked`, as
    for `forkmeter.flask.Forkmeter`. A callable is given the request, and may be named by its dotted path.
    """

    sync_capable = async_capable = True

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
        self._on_blocked = on_blocked or _refuse
        self._naming = conventions.Naming(
            options["origin_header"], origin, options["exclude"], lambda key, request: request.META.get(key)
        )
        self._is_async = iscoroutinefunction(get_response)
        # Django gives a hook of the wrong kind a thread of its own, for every request.
        self.process_view = self._process_view_async if self._is_async else self._process_view
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        if self._naming.excludes and self._naming.is_excluded(request.path_info):
            return self._get_response(request)
        if self._is_async:
            return self._call_async(request)
        with _Exchange(request, self._naming) as exchange:
            response = self._get_response(request)
            return exchange.follow(self._process_view(request) or response)

    async def _call_async(self, request: HttpRequest) -> Any:
        with _Exchange(request, self._naming) as exchange:
            response = await self._get_response(request)
            return exchange.follow(await self._process_view_async(request) or response)

    def _process_view(self, request: HttpRequest, *view: object) -> Any:
        """Begin the request's call, unless that has been tried. Returns the answer if it is refused."""
        try:
            if exchange := request.META.get(_Exchange.KEY):
                exchange.begin(_native.entry)
        except Blocked as blocked:
            return self._on_blocked(request, blocked)
        return None

    async def _process_view_async(self, request: HttpRequest, *view: object) -> Any:
        exchange: Any = request.META.get(_Exchange.KEY)
        try:
            if exchange and exchange.begin(_native.awaited_entry):
                await admitted(exchange.call)
        except Blocked as blocked:
            exchange.call = None
            return self._on_blocked(request, blocked)
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> Any:
        return self._on_blocked(request, error) if isinstance(error, Blocked) else None


def _refuse(request: HttpRequest, blocked: Blocked) -> HttpResponse:
    body, status, headers = conventions.Refusal.of(blocked)
    return HttpResponse(body, status=status, headers=dict(headers))


@lru_cache(maxsize=4096)
def _template(route: str) -> str:
    """Without the anchors of a `re_path`."""
    return "/" + re.sub(r"^\^|(?<!\\)(\$|\\Z)$", "", route)


def _resource(request: HttpRequest) -> str | None:
    match = request.resolver_match
    if match is None:  # a middleware answered, from a cache for instance
        with suppress(Resolver404):
            match = resolve(request.path_info, getattr(request, "urlconf", None))
    prefix: str = request.META.get("SCRIPT_NAME", "")
    return prefix.rstrip("/") + _template(match.route) if match else None


class _Exchange:
    """One request. Other middleware can change the language or the URLconf, so the route is certain only
    just before the view. The call begins there, with the time at which the request came in."""

    KEY = "forkmeter.exchange"

    def __init__(self, request: HttpRequest, naming: conventions.Naming[HttpRequest]) -> None:
        self._request = request
        self._naming = naming
        self._scope = _native.context(conventions.CONTEXT)
        self._arrived = _native.now()
        self._has_tried = False
        self.call: _native.Entry | None = None  # None until it begins, and if it is refused

    def __enter__(self) -> "_Exchange":
        self._request.META[self.KEY] = self
        self._scope.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None:
            with suppress(Blocked):
                self.begin(_native.entry)
            if self.call:
                bodies.end_with(self.call, error)
        self._scope.__exit__(None, None, None)
        self._request.META.pop(self.KEY, None)

    def begin(self, entry: Callable[..., _native.Entry]) -> bool:
        is_first, self._has_tried = not self._has_tried, True
        if is_first:
            request: Any = self._request
            self.call = call = entry(
                conventions.ask(_resource, request, "route"),
                origin=self._naming.origin(request),
                request_code=self._naming.methods.get(request.method, conventions.OTHER_METHOD),
                inbound=True,
            )
            call._backdate(self._arrived)
            _count_input(call, request)
        return is_first

    def follow(self, response: Any) -> Any:
        if (call := self.call) is None:
            return response
        bodies.set_status(call, response.status_code)
        if _native.is_detailed():
            cookies = [("Set-Cookie", cookie.OutputString()) for cookie in response.cookies.values()]
            sent = bodies.headers_size([*response.items(), *cookies])
            call.add_traffic(bodies.environ_headers_size(self._request.META), sent)

        if not response.streaming:
            call.add_traffic(0, 0 if self._request.method == "HEAD" else len(response.content))
            call.exit()
        elif (
            getattr(response, "file_to_stream", None) is not None
            and "wsgi.file_wrapper" in self._request.META
        ):
            bodies.follow_file(call, response, response.get("Content-Length"))
        else:
            body = bodies.AsyncBody if response.is_async else bodies.Body
            response.streaming_content = body(response.streaming_content, call, call._branch())
        return response


def _count_input(call: _native.Entry, request: Any) -> None:
    """Django has no public way to tell whether a body was read, or to watch it being read."""
    if getattr(request, "_read_started", False):  # as by a check for a CSRF token
        declared = min(bodies.length_in(request.META.get("CONTENT_LENGTH")) or 0, bodies.TRUSTED_LENGTH)
        call.add_traffic(len(getattr(request, "_body", b"")) or declared)
    elif hasattr(request, "_stream"):
        request._stream = bodies.count_input(call, request.META, request._stream)
