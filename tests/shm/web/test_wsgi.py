import io
from wsgiref.handlers import SimpleHandler
from wsgiref.util import FileWrapper
from wsgiref.validate import validator

import pytest
from werkzeug.test import Client, create_environ

import forkmeter
from forkmeter.wsgi import Middleware
from tests.support.calls import call
from tests.support.metrics import scrape


def answering(status="200 OK", body=lambda environ: [b"hello"], headers=()):
    def wsgi(environ, start_response):
        start_response(status, [("Content-Type", "text/plain"), *headers])
        return body(environ)

    return wsgi


def begin(wsgi, **environ):
    return Middleware(wsgi)(create_environ() | environ, lambda *_: lambda chunk: None)


@pytest.mark.parametrize(("status", "errors"), [("200 OK", 0), ("404 Not Found", 0), ("503 Busy", 1)])
def test_a_request_is_an_inbound_call_with_its_method_status_and_bytes(app, status, errors):
    wsgi = Middleware(
        validator(answering(status)), resource=lambda environ: "/orders/<id>", origin_header="X-App"
    )

    response = Client(wsgi).post("/orders/7", data=b"abc", headers={"X-App": "mobile"}, buffered=True)

    assert response.data == b"hello"
    assert app.figures("/orders/<id>", origin="mobile", request_code="POST", context="web", inbound=True) == (
        forkmeter.testing.Figures(1, errors, 0, 0, 0, 3, 5, 0, {status[:3]: 1})
    )


def test_what_a_client_controls_makes_no_series_by_default(app):
    client = Client(Middleware(answering()))
    for number in range(50):
        client.open(f"/{number}", method=f"M{number}", headers={"X-App": str(number)})

    assert app.figures("wsgi", request_code="_OTHER", origin="").calls == 50


def test_callables_that_fail_or_name_nothing_cost_one_warning_and_no_request(app, caplog):
    client = Client(
        Middleware(answering(), resource=lambda environ: environ["nope"], origin=lambda environ: None)
    )

    assert [client.get("/").status_code for _ in range(3)] == [200] * 3
    assert app.figures("<unmatched>", origin="unknown").calls == 3
    assert len(caplog.records) == 1


def test_excluded_paths_are_served_and_not_counted(app):
    client = Client(Middleware(answering(), exclude=["/healthz", "/static/*"]))

    assert {client.get(path).data for path in ("/healthz", "/static/a.css", "/healthz/deep")} == {b"hello"}
    assert app.figures().calls == 1


def test_a_streamed_body_is_timed_to_its_end_and_is_a_parent_only_while_it_runs(app):
    def chunks(environ):
        for number in range(2):
            call(f"chunk {number}")
            app.advance(ms=10)
            yield b"abc"

    with forkmeter.entry("left open by the server"):
        body = begin(answering(body=chunks))
        for _ in body:
            call("between")
        body.close()

    assert app.parents("web") == {"wsgi": None, "chunk 0": "wsgi", "chunk 1": "wsgi"}
    assert app.parents()["between"] == "left open by the server"
    assert (app.figures("wsgi").sent, app.figures("wsgi").seconds) == (6, 0.02)


def test_a_disconnect_closes_the_body_and_exits_once(app):
    stream = (chunk for chunk in [b"a", b"b"])
    body = begin(answering(body=lambda environ: stream))
    next(iter(body))
    body.close()
    body.close()

    assert (app.figures().calls, app.figures().errors, app.figures().sent, list(stream)) == (1, 0, 1, [])


@pytest.mark.parametrize(("chunks_first", "code"), [(None, "500"), (0, "500"), (1, "200")])
def test_an_exception_is_an_error_with_the_status_that_the_client_sees(app, chunks_first, code):
    def chunks(environ):
        yield from [b"a"] * chunks_first
        raise KeyError

    def fails_at_once(environ):
        raise KeyError

    with pytest.raises(KeyError):
        list(begin(answering(body=fails_at_once if chunks_first is None else chunks)))

    assert (app.figures().errors, app.figures().response_codes) == (1, {code: 1})


def test_bytes_sent_through_write_are_counted(app):
    def wsgi(environ, start_response):
        start_response("200 OK", [])(b"1234")
        return []

    begin(wsgi)
    assert app.figures().sent == 4


def test_a_file_wrapper_reaches_the_server_as_it_is(app):
    file = io.BytesIO(b"12345")
    wsgi = answering(body=lambda environ: FileWrapper(file), headers=[("content-length", "5")])

    body = begin(wsgi, **{"wsgi.file_wrapper": FileWrapper})
    assert (type(body), app.figures().in_flight) == (FileWrapper, 1)
    body.close()

    assert (app.figures().calls, app.figures().sent, file.closed) == (1, 5, True)


@pytest.mark.parametrize(
    "claim", [{"HTTP_TRANSFER_ENCODING": "chunked"}, {"CONTENT_LENGTH": str(10**14)}], ids=str
)
def test_a_body_of_unknown_or_huge_length_counts_as_it_is_read(app, claim):
    def echo(environ):
        stream, buffer = environ["wsgi.input"], bytearray(2)
        stream.readinto(buffer)
        return [bytes(buffer), stream.read(1), stream.readline(), next(iter(stream)), *stream.readlines()]

    text = b"one line\ntwo\nthree"
    assert b"".join(begin(answering(body=echo), **claim, **{"wsgi.input": io.BytesIO(text)})) == text
    assert scrape(app.name).by("direction", "traffic_bytes_total") == {
        "received": len(text),
        "sent": len(text),
    }


@pytest.mark.parametrize("resource", ["wsgi", "inner"])
def test_a_refusal_is_a_429_even_after_the_app_began_its_answer(app, resource):
    forkmeter.load_rules("flow", [{"resource": resource, "count": 0}])
    output = io.BytesIO()

    SimpleHandler(io.BytesIO(), output, None, create_environ()).run(
        Middleware(answering(body=lambda _: call("inner")))
    )

    assert output.getvalue().startswith(b"HTTP/1.0 429 Too Many Requests")
    assert (app.figures(resource).blocked, app.figures().errors) == (1, 0)
