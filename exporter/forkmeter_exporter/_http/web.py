"""The collector as a WSGI app: routing, content types and errors."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Protocol
from urllib.parse import quote

from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Request, Response

from forkmeter._formats.family import Family
from forkmeter_collector._apps import Apps
from forkmeter_collector._errors import AmbiguousAppError, NoSegmentError, SegmentError
from forkmeter_collector._recent.recorder import Recorder
from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._history.service import Pipeline
from forkmeter_exporter._http.access import Access, check_token
from forkmeter_exporter._page import assets
from forkmeter_exporter._page.answers import status_json, view_json
from forkmeter_exporter._scrape import exposition
from forkmeter_exporter._scrape.metrics import read_families
from forkmeter_exporter._sentinel import commands, past, rules  # noqa: F401 (they add commands)
from forkmeter_exporter._sentinel.api import COMMANDS, CommandError, Query
from forkmeter_exporter._text import printable

if sys.platform == "linux":
    from isal import isal_zlib as zlib
else:  # where there is no scrape to speed up, and isal does not always have a wheel
    import zlib

LARGEST_BODY = 4 * 1024 * 1024

_SMALLEST_GZIPPED = 512
_GZIP_FRAMING = 16 + zlib.MAX_WBITS
_SMALLEST_SENT = 64 * 1024
_LARGEST_KEPT = 8 * 2**20  # 100,000 series are over 200 MB
_MOST_NOTES = 20
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": assets.POLICY,
    "Vary": "Accept, Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}


def make_wsgi_app(
    apps: Iterable[str] = (), *, read_token: str | None = None
) -> Callable[[dict[str, Any], Any], Iterable[bytes]]:
    """Everything that `forkmeter collect` serves, for the named apps or all that can be read.

    With `read_token`, everything but `/healthz` and the page's static files needs it as a bearer token.
    """
    return Web(Apps(apps), Access(None if read_token is None else check_token(read_token)))


class _Request(Request):
    max_content_length = max_form_memory_size = LARGEST_BODY


def _text(body: str, status: int = 200) -> Response:
    return Response(body, status, content_type="text/plain; charset=utf-8")


def _json(value: object) -> Response:
    return Response(json.dumps(value, separators=(",", ":")), content_type="application/json")


def _gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    waiting = b""
    for piece in pieces:
        if len(waiting := waiting + piece) >= _SMALLEST_SENT:
            yield waiting
            waiting = b""
    yield waiting


def _settle_body(response: Response, *, may_gzip: bool, may_chunk: bool) -> None:
    """An error must not leave a scrape that looks whole. So it has its length, or is in chunks, whose end is marked."""
    if may_gzip and (response.is_streamed or len(response.get_data()) >= _SMALLEST_GZIPPED):
        # On a scrape, ISA-L takes a seventh of the time of zlib's fastest level, for the same size.
        packer = zlib.compressobj(1, wbits=_GZIP_FRAMING)
        response.set_data(
            b"".join([*map(packer.compress, _gathered(response.iter_encoded())), packer.flush()])
        )
        response.content_encoding = "gzip"
    elif response.is_streamed:
        pieces, first, size = _gathered(response.iter_encoded()), [], 0
        while (size < _LARGEST_KEPT or not may_chunk) and (piece := next(pieces, None)) is not None:
            first.append(piece)
            size += len(piece)
        response.response = chain(first, pieces)
        if size < _LARGEST_KEPT or not may_chunk:
            response.content_length = size


def _health(troubles: Iterable[str]) -> Response:
    """It is a 200 whatever they are, since a restart would cure none of them."""
    return _text("".join(f"{line}\n" for line in ("ok", *troubles)))


class ConsumerWeb:
    """What a history consumer serves."""

    def __init__(self, health: Health) -> None:
        self._health = health

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if (path := _Request(environ).path) == "/metrics":
            body = exposition.Format().encode(self._health.families())
            response = Response(b"".join(body), content_type=exposition.TEXT)
        else:
            response = _health(self._health.troubles()) if path == "/healthz" else _text("Not found", 404)
        return response(environ, start_response)


class Job(Protocol):
    """Something else that the collector does, and that tells how it is going."""

    def families(self) -> list[Family]: ...
    def troubles(self) -> list[str]: ...


class Web:
    def __init__(self, apps: Apps, access: Access, history: Pipeline | None = None) -> None:
        self._jobs: list[Job] = [history.health] if history else []
        self._apps = apps
        self._access = access
        self._history = history
        self.recorder = Recorder(apps)

    def families(self, *, with_fine: bool) -> list[Family]:
        return read_families(self._apps, with_fine=with_fine) + [
            each for job in self._jobs for each in job.families()
        ]

    def add_job(self, job: Job) -> None:
        self._jobs.append(job)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = _Request(environ)
        response = self._answer(request)
        response.headers.update(_HEADERS)
        _settle_body(
            response,
            may_gzip=bool(request.accept_encodings["gzip"]),
            may_chunk=environ.get("SERVER_PROTOCOL") != "HTTP/1.0",
        )
        return response(environ, start_response)

    def _answer(self, request: Request) -> Response:
        try:
            return self._route(request)
        except CommandError as error:
            return _text(str(error), error.status)
        except AmbiguousAppError as error:
            return _text(f"{error}: add app=NAME", 400)
        except SegmentError as error:
            return _text(str(error), 404 if isinstance(error, NoSegmentError) else 503)
        except HistoryError as error:
            return _text(printable(str(error)), 503)
        except HTTPException as error:
            return _text(error.name, error.code or 400)

    def _route(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD", "POST"):
            response = _text("Use GET or POST", 405)
            response.allow.update(("GET", "HEAD", "POST"))
            return response
        name = request.path.strip("/")
        if name in assets.FILES:
            path, content_type = assets.FILES[name]
            if not (name or request.environ.get("PATH_INFO")) and request.script_root:
                return Response(status=308, headers={"Location": f"{quote(request.script_root)}/"})
            return Response(path.read_bytes(), content_type=content_type)
        if not self._access.may_read(request):
            if name == "healthz":
                return _text("ok\n")
            response = _text("This collector needs a bearer token", 401)
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if name == "metrics":
            format = exposition.negotiate(request.headers.get("Accept"))
            families = self.families(with_fine=format.has_fine_buckets)
            return Response(format.encode(families), content_type=format.content_type)
        if name == "healthz":
            skipped = [f"skipping app {app}: {reason}" for app, reason in self._apps.unusable().items()]
            unseen = [
                f"cannot read the listen backlog of app {app}: {cause}; {cure}"
                for app, (cause, cure) in self._apps.backlog_troubles().items()
            ]
            return _health([*skipped, *unseen, *(line for job in self._jobs for line in job.troubles())])
        if answer := {"page/status": status_json, "page/view": view_json}.get(name):
            return _json(answer(Query(self._apps, request.values, self._history), self.recorder))
        return self._command(name, request)

    def _command(self, name: str, request: Request) -> Response:
        if name not in COMMANDS:
            raise CommandError(f"Unknown command `{printable(name[:80])}`")
        if request.content_length and request.mimetype != "application/x-www-form-urlencoded":
            raise CommandError("Send parameters as application/x-www-form-urlencoded", 415)
        if COMMANDS[name].changes and (refusal := self._access.why_it_may_not_change(request)):
            raise CommandError(refusal, 403)
        query = Query(self._apps, request.values, self._history, self._access.serves_stacks)
        result = COMMANDS[name].handler(query)
        if not isinstance(result, str):
            return _json(result)
        response = _text(result)
        for note in query.notes[:_MOST_NOTES]:
            response.headers.add("Forkmeter-Note", note.encode("unicode_escape").decode())
        return response
