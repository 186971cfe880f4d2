"""The WSGI middleware. `exchange.py` tells how it works with other adapters around and inside it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import chain, islice
from typing import Any

from forkmeter._errors import Blocked
from forkmeter._native import Entry, is_detailed, request_entry
from forkmeter._serving import servers
from forkmeter._web import bodies, conventions, keys, limit_headers
from forkmeter._web.conventions import CONTEXT, OTHER_METHOD, TRACE_KEY
from forkmeter._web.exchange import FROM_ASGI, KEY, Exchange, crossing, outer_exchange
from forkmeter._web.inside import Inside, Layer, look_inside
from forkmeter._web.limit_headers import STANDING
from forkmeter._web.refusals import refusal_in
from forkmeter._web.timings import QUEUE_KEY, Headers, note_first_chunk, note_queue

Environ = dict[str, Any]
StartResponse = Callable[..., Callable[[bytes], object]]
App = Callable[[Environ, Any], Iterable[bytes]]

_ANY_RESOURCE = "wsgi"


class WsgiLayer(Layer):
    app: App

    def __init__(
        self,
        app: App,
        naming: conventions.Naming[Environ],
        resource: Callable[[Environ], str | None] | None = None,
        on_blocked: Callable[[Environ, Blocked], App] | None = None,
    ) -> None:
        self.app = app
        self._naming, self._resource, self._on_blocked = naming, resource, on_blocked
        self._settled = Exchange.settled(self, naming.origin)
        keys.offer()
        servers.watch()

    @cached_property
    def _inside(self) -> Inside:
        return look_inside(self.app, around=[self])

    @cached_property
    def _is_certain(self) -> bool:
        """Whether no adapter inside has anything to add."""
        if self._resource and not self._on_blocked:
            return not self._inside.explicit
        return not (self._inside.has_adapter or (self._on_blocked and self._inside.is_guarded))

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        if (KEY in environ or FROM_ASGI in environ or crossing) and (
            outer := outer_exchange(environ, self, self._is_automatic)
        ):
            return self._join(outer, environ, start_response)
        naming = self._naming
        method = naming.methods.get(environ.get("REQUEST_METHOD", ""), OTHER_METHOD)
        if not self._is_certain or (naming.excludes and naming.is_excluded(environ.get("PATH_INFO", ""))):
            return self._lead(Exchange(self, method, _ANY_RESOURCE), environ, start_response)

        # This is `_lead` with nothing to wait for.
        if QUEUE_KEY in environ:
            note_queue(environ[QUEUE_KEY])
        resource = conventions.ask(self._resource, environ, "resource") if self._resource else _ANY_RESOURCE
        try:
            call = request_entry(CONTEXT, resource, naming.origin(environ), method, False, (), environ)
        except Blocked as blocked:
            return self._refuse(self._settled, blocked, environ, start_response)
        environ[KEY] = self._settled  # it stays, since an app may do all its work as its body is read
        if TRACE_KEY in environ:
            call._follow(environ[TRACE_KEY])
        _count_request(call, environ)
        answer = _Answer(call, start_response, environ)
        try:
            try:
                body = self.app(environ, answer.start)
                if call.response_code is None:
                    body = _Started(body)
            except Exception as error:
                if (refusal := refusal_in(error)) is None:
                    raise
                start = answer.start if call.response_code is None else _restart(answer.start)
                body = self._refuse(self._settled, refusal, environ, start)
            return answer.follow(body, environ, call._suspend)
        except BaseException as error:
            bodies.end_with(call, error, has_sent=answer.has_sent)
            raise

    def _lead(self, exchange: Exchange, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        """Be the outermost adapter of a request that others may join."""
        exchange.leave_in(environ, "REQUEST_METHOD")
        if not exchange.add_options(self._naming, environ, environ.get("PATH_INFO", "")):
            return self.app(environ, start_response)
        if QUEUE_KEY in environ:
            note_queue(environ[QUEUE_KEY])
        exchange.traceparent = environ.get(TRACE_KEY)
        _count_request(exchange, environ)
        answer: _Answer | None = None

        def start_once_begun(*start: Any, **named: Any) -> Any:
            nonlocal answer
            if answer is None and exchange.call:
                answer = _Answer(exchange.call, start_response, environ)
            return (answer.start if answer else start_response)(*start, **named)

        try:
            with exchange.arrival():
                body = self._join(exchange, environ, start_once_begun)
            if (call := exchange.begin_anyway(environ)) is None:
                return body
            return (answer or _Answer(call, start_response, environ)).follow(body, environ, call._branch)
        except BaseException as error:
            if call := exchange.begin_anyway(environ):
                bodies.end_with(call, error, has_sent=answer is not None and answer.has_sent)
            raise

    def _join(self, exchange: Exchange, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        """Run the app, see that the call has begun before any answer leaves, and answer refusals."""
        has_started, refusal = False, None

        def gate(*start: Any, **named: Any) -> Any:
            nonlocal has_started, refusal
            if not has_started:
                has_started = True
                refusal = exchange.take_refusal() if self._on_blocked else None
                try:
                    if exchange.is_pending:
                        exchange.begin(environ)
                except Blocked as blocked:
                    refusal = blocked
            return len if refusal else start_response(*start, **named)

        try:
            if exchange.add_options(self._naming, environ, environ.get("PATH_INFO", "")):
                if self._resource:
                    exchange.name(conventions.ask(self._resource, environ, "resource"))
                elif not self._is_automatic:
                    exchange.old_names += (_ANY_RESOURCE,)
                if not (self._inside.explicit if self._resource else self._inside.has_adapter):
                    exchange.begin(environ)
            body = self.app(environ, gate)
            if not has_started:
                body = _Started(body)
        except Exception as error:
            if (blocked := refusal_in(error)) is None:
                raise
            exchange.begin_anyway(environ)
            start = _restart(start_response) if has_started and not refusal else start_response
            return self._refuse(exchange, blocked, environ, start)
        if refusal is None:
            return body
        _close(body)
        return self._refuse(exchange, refusal, environ, start_response)

    def _refuse(
        self, exchange: Exchange, blocked: Blocked, environ: Environ, start_response: StartResponse
    ) -> Iterable[bytes]:
        if blocked._standing:
            start_response = _adding(start_response, limit_headers.of_refusal(blocked))
        if self._on_blocked:
            return self._on_blocked(environ, blocked)(environ, start_response)
        exchange.note_refusal(blocked)
        body, status, headers = conventions.Refusal.of(blocked)
        start_response(f"{status} {body.decode()}", headers)
        return [body]


class Automatic(WsgiLayer):
    """The middleware that a hook puts around an app."""

    _is_automatic = True

    def __init__(self, app: App) -> None:
        super().__init__(app, conventions.no_options())


def _restart(start_response: StartResponse) -> StartResponse:
    """A server lets an answer that has begun be replaced only along with the exception."""
    exc_info = sys.exc_info()
    return lambda *start: start_response(start[0], start[1], exc_info)


def _adding(start_response: StartResponse, ours: limit_headers.Headers) -> StartResponse:
    return lambda status, headers, *rest: start_response(status, limit_headers.joined(headers, ours), *rest)


def _close(body: object) -> None:
    if close := getattr(body, "close", None):
        close()


def _count_request(call: bodies.Counter, environ: Environ) -> None:
    if "wsgi.input" in environ:
        environ["wsgi.input"] = bodies.count_input(call, environ, environ["wsgi.input"])
    if is_detailed():
        call.add_traffic(bodies.environ_headers_size(environ))


class _Started:
    """The body of an app that is a generator, run as far as its first chunk."""

    def __init__(self, body: Iterable[bytes]) -> None:
        self._body = body
        try:
            rest = iter(body)
            self._chunks = chain(list(islice(rest, 1)), rest)
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def close(self) -> None:
        _close(self._body)


class _Answer:
    """Watches one request's status, headers and body."""

    __slots__ = ("_call", "_environ", "_headers", "_start_response", "has_sent")

    def __init__(self, call: Entry, start_response: StartResponse, environ: Environ) -> None:
        self._call, self._environ = call, environ
        self._start_response = start_response
        self.has_sent = False
        self._headers: list[tuple[str, str]] = []

    def start(self, status: str, headers: list[tuple[str, str]], *exc_info: Any, **named: Any) -> Any:
        call, environ = self._call, self._environ
        if own := environ.get(STANDING) or environ.get(KEY, Exchange).standing or call._standing:
            headers = limit_headers.joined(
                headers, limit_headers.of(limit_headers.tighter(call._standing, own) or own)
            )
        self._headers = headers
        call.response_code = code = status[:3]
        if code >= "500":
            call.fail()
        if is_detailed():
            call.add_traffic(0, bodies.headers_size(headers))
        write = self._start_response(status, headers, *exc_info, **named)

        def counted_write(chunk: bytes) -> object:
            if not self.has_sent:
                note_first_chunk(call, len(chunk), headers)
            self.has_sent = True
            if environ.get("REQUEST_METHOD") != "HEAD":
                call.add_traffic(0, len(chunk))
            return write(chunk)

        return counted_write

    def _latest_headers(self) -> Headers:
        return self._headers

    def follow(
        self, body: Iterable[bytes], environ: Environ, step_out: Callable[[], AbstractContextManager[None]]
    ) -> Iterable[bytes]:
        call, has_body = self._call, environ.get("REQUEST_METHOD") != "HEAD"
        if type(body) is list or type(body) is tuple:
            call.add_traffic(0, sum(map(len, body)) if has_body else 0)
            call.exit()
            return body
        branch = step_out()
        if not bodies.is_file(body, environ):
            may_stream = getattr(body, "streaming", True)  # as Django's responses say
            return bodies.Body(body, call, branch, self._latest_headers if may_stream else None, has_body)
        lengths = (value for name, value in self._headers if name.lower() == "content-length")
        bodies.follow_file(call, body, next(lengths, None) if has_body else "0")
        return body
