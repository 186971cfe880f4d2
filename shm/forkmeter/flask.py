"""Count a Flask app's requests by route: `Forkmeter(app)`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import flask

from forkmeter._errors import Blocked
from forkmeter._native import Entry, flask_dispatcher, is_detailed
from forkmeter._serving import servers
from forkmeter._web import bodies, conventions, keys, limit_headers
from forkmeter._web.conventions import BEFORE_PROXY_FIX, TRACE_KEY
from forkmeter._web.exchange import FROM_ASGI, KEY, Exchange, crossing, note_refusal, outer_exchange
from forkmeter._web.limit_headers import STANDING
from forkmeter._web.names import Names
from forkmeter._web.refusals import handler_in, refusal_in
from forkmeter._web.timings import QUEUE_KEY, note_queue
from forkmeter._web.unanswered import Unanswered

__all__ = ["Forkmeter"]

# Flask documents this method despite its underscore. Going through the proxy costs more at each attribute.
_current_request: Callable[[], flask.Request] = flask.request._get_current_object  # type: ignore[attr-defined]
_UNANSWERED = "forkmeter.unanswered"

_Context = tuple[Any, ...]  # the arguments of `full_dispatch_request`, which has none before Flask 3.2


class _Steps(NamedTuple):
    """What `calls/flask.c` serves a request with, in the order that it knows."""

    dispatch: Callable[..., flask.Response]
    current_request: Callable[[], flask.Request]
    context: str
    unmatched: str
    name: Callable[[str, str], str]  # of a root and a route
    is_rootless: list[bool]  # of one: whether a route with no root is its own name
    methods: dict[str, str]
    other_method: str
    origin: Callable[[flask.Request], str] | None
    key: str  # under which the environ has `settled` while the app runs
    settled: Exchange
    # If any of these three applies, `look_first` gives the answer, or `NotImplemented` to go on.
    is_wary: list[bool]  # of one, which changes
    crossing: dict[int, Any]
    early_keys: tuple[str, ...]
    look_first: Callable[[flask.Request, _Context], Any]
    refuse: Callable[[Blocked, _Context], flask.Response]
    input_keys: tuple[str, ...]  # any of which calls for `look_at_input`
    look_at_input: Callable[[Entry, dict[str, Any]], None]
    fail: Callable[[Entry, dict[str, Any], BaseException], None]
    standing_key: str
    show: Callable[[Entry, dict[str, Any], Any], None]  # if the call or the environ has a standing
    follow: Callable[[Entry, flask.Request, Any], None]  # any answer but a 200 of one piece


class Forkmeter:
    """Count each request as an inbound call of its route, such as `/orders/<int:id>`.

    Args:
        app: The app, unless it is given to `init_app` later.
        origin_header: The header in which callers name themselves.
        origin: Names the caller, given the request, in place of `origin_header`.
        exclude: Paths that are not counted. One that ends in `*` is a prefix.
        on_blocked: Given the request and the `Blocked`, returns the answer, as a view would.
    """

    _is_automatic = False

    def __init__(
        self,
        app: flask.Flask | None = None,
        *,
        origin_header: str | None = None,
        origin: Callable[[flask.Request], str | None] | None = None,
        exclude: Iterable[str] = (),
        on_blocked: Callable[[flask.Request, Blocked], Any] | None = None,
    ) -> None:
        self._on_blocked = on_blocked or _refuse
        self._naming = conventions.Naming(
            origin_header, origin, exclude, lambda key, request: request.environ.get(key)
        )
        if app is not None:
            self.init_app(app)

    def init_app(self, app: flask.Flask) -> None:
        if "forkmeter" not in app.extensions:
            self._attach(app, "forkmeter")

    def _attach(self, app: flask.Flask, name: str) -> None:
        # Flask has no public way to ask whether the app has a handler of its own, or to add one while it serves.
        handlers = app.error_handler_spec[None][None]
        if handlers.get(Blocked, _refuse_current) is _refuse_current:
            handlers[Blocked] = _refuse_current if self._on_blocked is _refuse else self._answer
        # Flask has matched the route by now and has run no hook yet, whatever order they were added in.
        app.full_dispatch_request = self._metered(app)  # type: ignore[method-assign]
        app.extensions[name] = self
        keys.offer()
        servers.watch()

    def _answer(self, blocked: Blocked) -> Any:
        return self._on_blocked(_current_request(), blocked)

    def _metered(self, app: Any) -> Callable[..., flask.Response]:
        dispatch: Callable[..., flask.Response] = app.full_dispatch_request
        naming, is_wary, is_rootless = self._naming, [True], [False]
        names = Names(lambda: [rule.rule for rule in app.url_map.iter_rules()])

        def name(root: str, route: str) -> str:
            if not root:
                is_rootless[0] = names.serve_rootless()
            return names(root, route)

        def look_first(request: flask.Request, context: _Context) -> Any:
            rule, environ = request.url_rule, request.environ
            if is_wary[0]:
                _guard(app)
                is_wary[0] = naming.excludes
                if (
                    not names.own_root and "HTTP_SCRIPT_NAME" not in environ
                ):  # which gunicorn would have obeyed
                    names.own_root = (environ.get(BEFORE_PROXY_FIX, {}).get("SCRIPT_NAME") or "").rstrip("/")
            if (KEY in environ or FROM_ASGI in environ or crossing) and (
                outer := outer_exchange(environ, self, self._is_automatic)
            ):
                if outer.add_options(naming, request, request.path):
                    outer.route(request.root_path, rule.rule if rule else None, names)
                    try:
                        outer.begin(request)
                    except Blocked as blocked:
                        return refuse(blocked, context)
                return dispatch(*context)
            if naming.excludes and naming.is_excluded(request.path):
                Exchange(self, "").leave_excluded(environ, "REQUEST_METHOD")
                return dispatch(*context)
            if QUEUE_KEY in environ:
                note_queue(environ[QUEUE_KEY])
            return NotImplemented

        def refuse(blocked: Blocked, context: _Context) -> flask.Response:
            try:
                raise blocked  # Flask's handlers are for the exception that is being handled
            except Blocked:
                return _finished(app, context, app.handle_user_exception(*context, blocked))
            finally:
                del blocked  # its traceback has this frame

        def fail(call: Entry, environ: dict[str, Any], error: BaseException) -> None:
            if isinstance(error, Exception):
                # Flask is about to call `handle_exception`, where a handler for 500 may give any status.
                environ[_UNANSWERED] = Unanswered(call)
                _guard(app)
            else:
                bodies.end_with(call, error)

        return flask_dispatcher(
            _Steps(
                dispatch=dispatch,
                current_request=_current_request,
                context=conventions.CONTEXT,
                unmatched=conventions.UNMATCHED,
                name=name,
                is_rootless=is_rootless,
                methods=naming.methods,
                other_method=conventions.OTHER_METHOD,
                origin=naming.origin if naming.read_origin else None,
                key=KEY,
                settled=Exchange.settled(self, lambda environ: naming.origin(_current_request())),
                is_wary=is_wary,
                crossing=crossing,
                early_keys=(KEY, FROM_ASGI, QUEUE_KEY),
                look_first=look_first,
                refuse=refuse,
                input_keys=(TRACE_KEY, "CONTENT_LENGTH", "HTTP_TRANSFER_ENCODING"),
                look_at_input=_look_at_input,
                fail=fail,
                standing_key=STANDING,
                show=_show,
                follow=_follow,
            )
        )


def _look_at_input(call: Entry, environ: dict[str, Any]) -> None:
    if TRACE_KEY in environ:
        call._follow(environ[TRACE_KEY])
    if "CONTENT_LENGTH" in environ or "HTTP_TRANSFER_ENCODING" in environ:
        environ["wsgi.input"] = bodies.count_input(call, environ, environ["wsgi.input"])


def _refuse(request: flask.Request, blocked: Blocked) -> Any:
    note_refusal(request.environ, blocked)
    return tuple(conventions.Refusal.of(blocked))


def _refuse_current(blocked: Blocked) -> Any:
    return _refuse(_current_request(), blocked)


def _guard(app: Any) -> None:
    """Not before a request, since extensions replace these methods with ones that need not call the one before."""
    if getattr(app.handle_exception, "func", None) is not _handle_exception:
        app.error_handler_spec[None][None].setdefault(Blocked, _refuse_current)
        app.handle_exception = partial(_handle_exception, app, app.handle_exception)
        app.handle_user_exception = partial(_handle_user_exception, app, app.handle_user_exception)


def _api_knows_refusals(handle: object) -> bool:
    """Whether the user has told Flask-RESTX or Flask-RESTful, which put themselves before Flask, what to answer."""
    while isinstance(handle, partial) and handle.args:
        api = getattr(handle.func, "__self__", None)
        if Blocked in getattr(api, "_own_and_child_error_handlers", ()) or "Blocked" in getattr(
            api, "errors", ()
        ):
            return bool(api._has_fr_route())  # type: ignore[union-attr]
        handle = handle.args[-1]
    return False


def _handle_user_exception(app: Any, handle: Callable[..., Any], *arguments: Any) -> Any:
    if (blocked := refusal_in(arguments[-1])) is None:
        return handle(*arguments)
    if _api_knows_refusals(handle):
        answer = handle(*arguments[:-1], blocked)
    else:
        answer = app.ensure_sync(handler_in(app, _current_request(), blocked))(blocked)
    return limit_headers.put_refusal(app.make_response(answer), blocked)


def _handle_exception(app: Any, handle: Callable[..., Any], *arguments: Any) -> Any:
    if not flask.has_request_context():
        return handle(*arguments)
    request = _current_request()
    unanswered = request.environ.pop(_UNANSWERED, None)
    try:
        if refusal_in(arguments[-1]):  # in a session's store or an after-request hook
            answer = app.handle_user_exception(*arguments)
            response = app.finalize_request(*arguments[:-1], answer, from_error_handler=True)
        else:
            response = handle(*arguments)
        if unanswered and hasattr(response, "is_sequence") and (call := unanswered.take()):
            _show(call, request.environ, response)
            _follow(call, request, response)
        return response
    finally:
        if unanswered:
            unanswered.end()


def _finished(app: Any, context: _Context, answer: object) -> flask.Response:
    response: flask.Response = app.process_response(*context, app.make_response(answer))
    flask.request_finished.send(app, _async_wrapper=app.ensure_sync, response=response)
    return response


def _show(call: Entry, environ: dict[str, Any], response: Any) -> None:
    if standing := limit_headers.tighter(call._standing, environ.pop(STANDING, None)):
        # Werkzeug's own ways to set five headers cost more than all the rest of a quota.
        pairs = response.headers._list
        if "X-RateLimit-Limit" in dict(pairs):
            limit_headers.put(response, standing)
        else:
            pairs += limit_headers.of(standing)


def _follow(call: Entry, request: flask.Request, response: Any) -> None:
    bodies.set_status(call, status := response.status_code)
    if is_detailed():
        call.add_traffic(bodies.environ_headers_size(request.environ), bodies.headers_size(response.headers))

    body = response.response
    if request.method == "HEAD" or status == 204 or status == 304:
        call.exit()
    elif response.is_sequence:
        call.add_traffic(0, response.calculate_content_length())
        call.exit()
    elif response.direct_passthrough and bodies.is_file(body, request.environ):
        call._suspend()
        bodies.follow_file(call, body, response.headers.get("Content-Length"))
    else:
        response.response = bodies.Body(body, call, call._suspend(), response.headers.items)
