"""HTTP clients that the app has not wrapped, against a real server."""

import asyncio
import gc
import gzip
import io
import shutil
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import aiohttp
import httpx
import pytest
import requests
import urllib3

import forkmeter.httpx
import forkmeter.requests
from forkmeter.testing import Figures
from tests.support import clients

BODY = b"x" * 5000


class Callee(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                self.server.uploaded += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        last = self.path.partition("?")[0].rpartition("/")[2]
        self.server.seen[last] += 1
        if last == "silent":
            self.rfile.read()
        ways = last.split("-")
        body = gzip.compress(BODY) if "gzip" in ways else BODY
        self.send_response(int(last) if last.isdigit() else 200)
        self.send_header("Location", "/")
        if "gzip" in ways:
            self.send_header("Content-Encoding", "gzip")
        if "chunked" in ways:
            self.send_header("Transfer-Encoding", "chunked")
            body = b"%x\r\n%s\r\n" % (len(body), body) + (b"" if "cut" in ways else b"0\r\n\r\n")
        elif "unsized" not in ways:
            self.send_header("Content-Length", str(len(body) + (last in ("cut", "endless"))))
        self.end_headers()
        if last == "late":
            self.server.may_go_on.wait(10)
        self.wfile.write(b"" if self.command == "HEAD" else body)
        self.close_connection = "cut" in ways or "unsized" in ways

    do_GET = do_HEAD = do_POST = do_PUT = do_PURGE = answer

    def log_message(self, *arguments): ...


@pytest.fixture(scope="module")
def _server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Callee) as server:
        server.handle_error = lambda *_: None  # tests hang up on purpose
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.resource = f"http 127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def callee(_server, app, monkeypatch):
    clients.meter(monkeypatch, "urllib3", "httpx", "aiohttp")
    monkeypatch.setenv("no_proxy", "*")
    _server.seen, _server.may_go_on, _server.uploaded = Counter(), threading.Event(), b""
    return _server


def with_urllib3(method, url, body=None, between=lambda: None):
    with urllib3.PoolManager() as pool:
        response = pool.urlopen(method, url, body=body, preload_content=False)
        between()
        return response.read()


def with_requests(method, url, body=None, between=lambda: None):
    response = requests.request(method, url, data=body, stream=True)
    between()
    return response.content


def with_httpx(method, url, body=None, between=lambda: None, library=httpx):
    with library.stream(method, url, content=body, follow_redirects=True, verify=False) as response:
        between()
        return response.read()


def awaitable(body):
    async def chunks():
        for chunk in body:
            yield chunk

    return body if isinstance(body, bytes | None) else chunks()


def with_async_httpx(method, url, body=None, between=lambda: None, library=httpx):
    async def main():
        client = library.AsyncClient(follow_redirects=True, verify=False)
        async with client, client.stream(method, url, content=awaitable(body)) as response:
            between()
            return await response.aread()

    return asyncio.run(main())


def with_aiohttp(method, url, body=None, between=lambda: None):
    async def main():
        async with aiohttp.request(method, url, data=awaitable(body)) as response:
            between()
            return await response.read()

    return asyncio.run(main())


def with_httpx2(*arguments, **options):
    return with_httpx(*arguments, **options, library=pytest.importorskip("httpx2"))


def with_async_httpx2(*arguments, **options):
    return with_async_httpx(*arguments, **options, library=pytest.importorskip("httpx2"))


@pytest.fixture(
    params=[
        with_urllib3,
        with_requests,
        with_httpx,
        with_async_httpx,
        with_httpx2,
        with_async_httpx2,
        with_aiohttp,
    ]
)
def fetch(request):
    return request.param


def test_a_request_is_a_call_under_its_caller_to_the_end_of_its_answer(app, callee, fetch):
    url = callee.url.replace("//", "//user:secret@") + "/private/late?key"
    with forkmeter.entry("handler"):
        assert (
            fetch("POST", url, b"12345", between=lambda: (app.advance(ms=5), callee.may_go_on.set())) == BODY
        )

    assert app.parents() == {"handler": None, callee.resource: "handler"}
    figures = app.figures(callee.resource, request_code="POST", inbound=False)
    assert figures == Figures(1, 0, 0, 0, 0, len(BODY), 5, 0.005, {"200": 1})


def test_chunks_are_counted_both_ways(app, callee, fetch):
    assert fetch("PUT", f"{callee.url}/chunked", iter([b"12", b"345"])) == BODY
    assert (app.figures().calls, app.figures().sent, app.figures().received) == (1, 5, len(BODY))


@pytest.mark.parametrize("path", ["gzip", "gzip-chunked", "gzip-unsized"])
def test_a_compressed_answer_counts_as_it_travelled(app, callee, fetch, path):
    assert fetch("GET", f"{callee.url}/{path}") == BODY
    assert app.figures().received == len(gzip.compress(BODY))


def test_each_hop_of_a_redirect_is_a_call(app, callee, fetch):
    fetch("GET", f"{callee.url}/302")
    assert (app.figures().response_codes, app.figures().in_flight) == ({"302": 1, "200": 1}, 0)


def test_an_unknown_method_is_other(app, callee, fetch):
    fetch("PURGE", callee.url)
    assert app.figures(request_code="_OTHER").calls == 1


def test_an_answer_with_no_body_ends_its_call_unread(app, callee):
    response = requests.head(callee.url, stream=True)
    assert (response.status_code, app.figures().calls) == (200, 1)


def test_server_errors_cut_answers_and_dead_servers_are_errors(app, callee, fetch):
    fetch("GET", f"{callee.url}/404")
    fetch("GET", f"{callee.url}/503")
    for url in (f"{callee.url}/cut", f"{callee.url}/chunked-cut", f"http://127.0.0.1:{clients.free_port()}"):
        with pytest.raises(Exception, match=r"(?i)connect|complete|payload|premature"):
            fetch("GET", url)

    assert (app.figures().calls, app.figures().errors, app.figures().in_flight) == (5, 4, 0)


def test_a_refusal_reaches_the_app_once_and_nothing_is_sent(app, callee, fetch):
    forkmeter.load_rules("flow", [{"resource": callee.resource, "count": 0}])
    with pytest.raises(forkmeter.Blocked):
        fetch("GET", callee.url)

    assert (app.figures().blocked, app.figures().calls, callee.seen) == (1, 0, {})


def test_the_retries_of_a_pool_are_one_call(app, callee):
    retries = urllib3.Retry(2, status_forcelist=[503], raise_on_status=False)
    assert urllib3.request("GET", f"{callee.url}/503", retries=retries).data == BODY
    assert (callee.seen["503"], app.figures().calls, app.figures().received) == (3, 1, len(BODY))


def test_a_request_that_a_body_makes_is_a_call_of_its_own(app, callee):
    def relayed():
        yield requests.get(callee.url).content

    requests.post(callee.url, data=relayed())
    assert app.figures(callee.resource).calls == 2


def test_a_proxied_request_is_named_by_its_destination(app, callee):
    with urllib3.ProxyManager(callee.url) as proxy:
        proxy.request("GET", "http://Shop.Invalid:80/path")
    assert app.figures("http shop.invalid").calls == 1


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_every_way_of_finishing_with_a_download_ends_its_one_call(app, callee, is_wrapped):
    session = forkmeter.requests.meter(requests.Session()) if is_wrapped else requests.Session()
    resource = callee.resource.removeprefix("http " * is_wrapped)

    def get(path=""):
        return session.get(f"{callee.url}/{path}", stream=True)

    kept = [get(), get("chunked"), get(), get()]
    assert app.figures().in_flight == 4
    shutil.copyfileobj(kept[0].raw, io.BytesIO())
    assert kept[1].raw.read() == BODY
    assert kept[2].raw.readinto(bytearray(len(BODY))) == len(BODY)
    kept[3].close()
    assert b"".join(get().raw.stream()) == BODY
    get()

    assert app.figures() == app.figures(resource) == Figures(6, 0, 0, 0, 0, 4 * len(BODY), 0, 0, {"200": 6})


RAW_READERS = {
    "copyfileobj": lambda raw: shutil.copyfileobj(raw, io.BytesIO(), 7),
    "read": lambda raw: raw.read(),
    "read1": lambda raw: list(iter(raw.read1, b"")),
    "readinto": lambda raw: list(iter(lambda: raw.readinto(bytearray(700)), 0)),
    "stream": lambda raw: list(raw.stream(700)),
    "iteration": list,
    "data": lambda raw: raw.data,
    "drain_conn": lambda raw: raw.drain_conn(),
}


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("read", RAW_READERS.values(), ids=RAW_READERS)
def test_a_body_read_from_raw_ends_its_call_with_the_bytes_that_travelled(app, callee, read, is_wrapped):
    session = forkmeter.requests.meter(requests.Session()) if is_wrapped else requests.Session()
    calls = received = 0
    for packing, framing, decodes in product(
        ["plain", "gzip"], ["sized", "chunked", "unsized"], [False, True]
    ):
        response = session.get(f"{callee.url}/{packing}-{framing}", stream=True)
        response.raw.decode_content = decodes
        read(response.raw)

        calls, received = calls + 1, received + len(gzip.compress(BODY) if packing == "gzip" else BODY)
        figures = app.figures()
        assert (figures.calls, figures.errors, figures.in_flight, figures.received) == (calls, 0, 0, received)


def test_giving_the_connection_back_ends_a_call_that_was_read_in_part(app, callee):
    with urllib3.PoolManager() as pool:
        response = pool.request("GET", callee.url, preload_content=False)
        response.read(10)
        response.release_conn()
        assert (app.figures().calls, app.figures().in_flight, app.figures().received) == (1, 0, 10)


def test_a_download_that_is_left_half_way_is_no_error(app, callee):
    response = requests.get(f"{callee.url}/chunked", stream=True)
    next(response.iter_content(10))
    with httpx.stream("GET", f"{callee.url}/endless", verify=False) as streamed:
        next(streamed.iter_raw(10))

    figures = app.figures()
    assert (figures.calls, figures.errors, figures.in_flight, figures.response_codes) == (2, 0, 0, {"200": 2})


def test_an_httpx_answer_that_is_dropped_ends_its_call(app, callee):
    with httpx.Client(verify=False) as client:
        client.send(client.build_request("GET", callee.url), stream=True)
        gc.collect()
        figures = app.figures()
    assert (figures.calls, figures.errors, figures.abandoned, figures.in_flight) == (1, 0, 0, 0)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_download_that_is_passed_on_as_an_upload_goes_unchanged(app, callee, is_wrapped):
    session = forkmeter.requests.meter(requests.Session()) if is_wrapped else requests.Session()
    session.put(callee.url, data=session.get(f"{callee.url}/gzip", stream=True).raw)
    assert (gzip.decompress(callee.uploaded), app.figures().sent) == (BODY, len(callee.uploaded))


def test_a_file_of_unknown_length_is_counted_each_time_that_it_is_sent(app, callee):
    retries = urllib3.Retry(1, status_forcelist=[503], raise_on_status=False)
    urllib3.request("PUT", f"{callee.url}/503", body=io.BytesIO(BODY), retries=retries)
    assert (callee.uploaded, app.figures().sent) == (2 * BODY, 2 * len(BODY))


def test_a_text_file_is_uploaded_unchanged(app, callee):
    urllib3.request("PUT", callee.url, body=io.StringIO("é"))
    chunks = urllib3.util.request.body_to_chunks(io.StringIO("é"), "PUT", 1024).chunks  # its encoding varies
    assert callee.uploaded == b"".join(chunks)


@pytest.mark.parametrize("mode", ["legacy", "standard"])
def test_boto3_is_metered_and_does_not_retry_a_refusal(app, callee, monkeypatch, mode):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    boto3 = pytest.importorskip("boto3")  # which refuses the lowest urllib3 that we take
    from botocore.config import Config

    s3 = boto3.Session("dummy", "dummy", region_name="us-east-1").client(
        "s3", endpoint_url=callee.url, config=Config(retries={"mode": mode})
    )
    assert s3.get_object(Bucket="bucket", Key="private")["Body"].read() == BODY
    forkmeter.load_rules("flow", [{"resource": callee.resource, "count": 0}])
    with pytest.raises(forkmeter.Blocked):
        s3.get_object(Bucket="bucket", Key="private")

    assert app.figures(callee.resource) == Figures(1, 0, 1, 0, 0, len(BODY), 0, 0, {"200": 1})


@pytest.mark.parametrize("library", ["httpx", "httpx2"])
def test_a_wrapped_httpx_client_counts_once_under_its_old_name(app, callee, library):
    library = pytest.importorskip(library)

    async def main():
        async with forkmeter.httpx.meter(library.AsyncClient(verify=False)) as client:
            await client.get(callee.url)

    asyncio.run(main())
    with (
        forkmeter.httpx.meter(library.Client(verify=False)) as client,
        client.stream("GET", callee.url) as response,
    ):
        assert response.read() == BODY

    assert response.elapsed.total_seconds() > 0
    assert app.figures().calls == app.figures(callee.resource.removeprefix("http ")).calls == 2


@pytest.mark.parametrize("path", ["silent", "endless"])
@pytest.mark.parametrize("is_timeout", [True, False])
def test_aiohttps_timeout_is_an_error_and_a_cancellation_is_not(app, callee, path, is_timeout):
    async def get():
        timeout = aiohttp.ClientTimeout(total=0.1 if is_timeout else 60)
        async with aiohttp.request("GET", f"{callee.url}/{path}", timeout=timeout) as response:
            await response.read()

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(get(), 60 if is_timeout else 0.1))

    figures = app.figures()
    assert (figures.calls, figures.errors, figures.in_flight, figures.abandoned) == (1, is_timeout, 0, 0)


@pytest.mark.parametrize("limit", ["total", "sock_read"])
def test_a_timeout_that_is_caught_while_reading_aiohttps_content_is_an_error(app, callee, limit):
    async def get():
        timeout = aiohttp.ClientTimeout(**{limit: 0.3})
        async with aiohttp.request("GET", f"{callee.url}/endless", timeout=timeout) as response:
            with pytest.raises(asyncio.TimeoutError):
                await response.content.read()

    asyncio.run(get())
    assert (app.figures().calls, app.figures().errors, app.figures().received) == (1, 1, len(BODY))


def test_a_download_that_aiohttp_passes_on_as_an_upload_is_counted(app, callee):
    async def relay():
        async with aiohttp.ClientSession(callee.url) as session, session.get("/") as response:
            await (await session.put("/", data=response.content)).read()

    asyncio.run(relay())
    assert (callee.uploaded, app.figures().sent) == (BODY, len(BODY))


def test_aiohttps_own_middlewares_still_run_and_each_of_their_tries_is_a_call(app, callee):
    async def twice(request, handler):
        (await handler(request)).close()
        return await handler(request)

    async def main():
        async with aiohttp.ClientSession(callee.url, middlewares=[twice]) as session:
            for options in ({}, {"middlewares": ()}):
                await (await session.get("/", **options)).read()

    asyncio.run(main())
    assert (callee.seen[""], app.figures().calls, app.figures().errors) == (3, 3, 0)
