"""Keep Django, REST framework and Ninja from taking a refusal for a failure.

None of them has a hook for that, so their own functions are wrapped, and only this module knows those.
"""

import logging
import sys
from collections.abc import Callable
from typing import Any

from django.core.handlers import base, exception
from django.http import HttpResponse

from forkmeter._auto.patching import replace
from forkmeter._errors import Blocked
from forkmeter._web import conventions, limit_headers
from forkmeter._web.exchange import KEY, note_refusal
from forkmeter._web.refusals import refusal_in

_Function = Callable[..., Any]
_LOG = logging.getLogger("django.request")


def answer(request: Any, blocked: Blocked) -> Any:
    request._forkmeter_is_refused = True
    if on_blocked := getattr(request, "_forkmeter_on_blocked", None):
        return limit_headers.put_refusal(on_blocked(request, blocked), blocked)
    note_refusal(request.META if KEY in request.META else getattr(request, "scope", request.META), blocked)
    body, status, headers = conventions.Refusal.of(blocked)
    return limit_headers.put_refusal(HttpResponse(body, status=status, headers=dict(headers)), blocked)


def _as_warning(record: logging.LogRecord) -> bool:
    """Django logs each 5xx as an error, which it mails to the admins."""
    if record.exc_info or not hasattr(getattr(record, "request", None), "_forkmeter_is_refused"):
        return True
    record.levelno, record.levelname = logging.WARNING, "WARNING"
    return _LOG.isEnabledFor(logging.WARNING)


def _last_resort(original: _Function) -> _Function:
    def response_for_exception(request: Any, error: Exception) -> Any:
        return answer(request, blocked) if (blocked := refusal_in(error)) else original(request, error)

    return response_for_exception


def _unless_500(original: _Function) -> _Function:
    """A hook may answer a refusal in its own way, but one that answers 500 takes it for any exception."""

    def handle(owner: Any, error: Exception, *request: Any) -> Any:
        if (blocked := refusal_in(error)) is None:
            return original(owner, error, *request)
        response = original(owner, blocked, *request)
        if response is None or response.status_code == 500:
            raise blocked
        (request[0] if request else owner.request._request)._forkmeter_is_refused = True
        return limit_headers.put_refusal(response, blocked)

    return handle


def _past_catch_all(original: _Function) -> _Function:
    def on_exception(api: Any, request: Any, error: Exception) -> Any:
        blocked = refusal_in(error)
        if blocked and api._lookup_exception_handler(blocked) is api._exception_handlers.get(Exception):
            raise blocked
        return original(api, request, blocked or error)

    return on_exception


def guard() -> None:
    """Also for the libraries that have been imported by now."""
    _LOG.addFilter(_as_warning)
    replace(exception, "response_for_exception", _last_resort)
    replace(base.BaseHandler, "process_exception_by_middleware", _unless_500)
    if view := getattr(sys.modules.get("rest_framework.views"), "APIView", None):
        replace(view, "handle_exception", _unless_500)
    if api := getattr(sys.modules.get("ninja"), "NinjaAPI", None):
        replace(api, "on_exception", _past_catch_all)
