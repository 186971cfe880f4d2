"""Each adapter reads a quota's key from the request, and tells the client its standing."""

import time

import flask
import pytest
from werkzeug.middleware.proxy_fix import ProxyFix

import forkmeter.asgi
import forkmeter.wsgi
from forkmeter import quota
from forkmeter.flask import Forkmeter
from tests.adapters import plain_sites, sites
from tests.adapters.plain_sites import PLAIN, plain
from tests.adapters.sites import SITES, AsgiSite, WsgiSite

ORDER = "/shop/orders/7"


@pytest.fixture(params=[*SITES, *(f"run-{each}" for each in PLAIN)])
def site(request, app):
    if request.param in SITES:
        return SITES[request.param]
    request.getfixturevalue("automatic")
    return plain(request.param.removeprefix("run-"))


def load(limit="1/hour", **fields):
    assert forkmeter.load_rules("quota", [{"name": "q", "resources": ["*"], "limit": limit, **fields}]) == []


def told(answer):
    headers = [(name.lower(), value) for name, value in answer.headers]
    ours = [each for each in headers if "ratelimit" in each[0] or each[0] == "retry-after"]
    assert len(dict(ours)) == len(ours)
    return dict(ours)


def by_header(site, name, *values):
    return [site.request(ORDER, headers={name: each} if each else {}).status for each in values]


def test_a_header_is_a_key_and_answers_tell_the_standing(site):
    load("2/minute", key="header:X-API-Key")
    before = time.time()
    answers = [site.request(ORDER, headers={"X-API-Key": "a"}) for _ in range(3)]
    first, _, refused = map(told, answers)

    assert [each.status for each in answers] == [200, 200, 429]
    assert [told(each)["x-ratelimit-remaining"] for each in answers] == ["1", "0", "0"]
    assert (first["x-ratelimit-limit"], first["ratelimit-policy"]) == ("2", '"2-in-60s";q=2;w=60')
    assert "retry-after" not in first
    wait = int(refused["retry-after"])
    assert refused["ratelimit"] == f'"2-in-60s";r=0;t={wait}'
    assert before + wait - 1 <= int(refused["x-ratelimit-reset"]) <= time.time() + wait + 1
    assert by_header(site, "X-API-Key", "b", None, None, None) == [200, 200, 200, 429]


@pytest.mark.parametrize(("path", "method"), [("/stream", "GET"), ("/echo", "POST"), ("/nowhere", "GET")])
def test_other_answers_tell_it_too(site, path, method):
    load("5/hour")

    assert told(site.request(path, method, b"body" * (method == "POST")))["x-ratelimit-remaining"] == "4"


def test_a_retry_passes_when_it_was_told_to_come(app):
    load("1/minute")
    SITES["flask"].request(ORDER)
    app.advance(seconds=int(told(SITES["flask"].request(ORDER))["retry-after"]) - 1)
    early = SITES["flask"].request(ORDER).status
    app.advance(seconds=1)

    assert (early, SITES["flask"].request(ORDER).status) == (429, 200)


def test_an_argument_is_read_as_the_framework_converts_it(site):
    load(key="arg:id")

    assert [site.request(f"/shop/orders/{id}").status for id in ("7", "8", "007")] == [200, 200, 429]


def test_an_address_is_counted_from_the_right(site):
    load(key="ip", trustedProxies=2)
    chains = ["192.0.2.1, 10.0.0.1", "192.0.2.2, 10.0.0.1", "192.0.2.9, 192.0.2.1, 10.0.0.2"]

    assert by_header(site, "X-Forwarded-For", *chains, "192.0.2.3", "192.0.2.4") == [200, 200, 429, 200, 429]


def test_with_no_trusted_proxy_the_header_is_not_believed(site):
    load(key="ip")

    assert by_header(site, "X-Forwarded-For", "192.0.2.1", "192.0.2.2") == [200, 429]


def test_proxy_fix_does_not_make_a_short_chain_believable(app):
    load(key="ip", trustedProxies=2)
    site = WsgiSite(ProxyFix(SITES["flask"].app), None)

    assert by_header(site, "X-Forwarded-For", "192.0.2.1", "192.0.2.2") == [200, 429]


@pytest.mark.parametrize("framework", SITES)
def test_the_origin_is_a_key(app, framework):
    load(key="origin")

    assert by_header(SITES[framework], "X-Caller", "a", "b", "a") == [200, 200, 429]


def test_a_function_is_given_the_frameworks_own_request(site):
    quota.key_function("user")(lambda request: request.headers.get("x-user") or request.headers["X-USER"])
    load(key="function:user")

    assert by_header(site, "X-User", "a", "b", "a") == [200, 200, 429]


def test_only_a_preflight_goes_free(site):
    load()
    asking = {"Origin": "https://shop.example", "Access-Control-Request-Method": "GET"}

    assert [told(site.request(ORDER, "OPTIONS", headers=asking)) for _ in range(2)] == [{}, {}]
    assert [site.request(ORDER, headers=asking).status for _ in range(2)] == [200, 429]
    assert site.request(ORDER, "OPTIONS", headers={"Origin": "https://shop.example"}).status == 429


def test_head_is_a_get(site):
    load(methods=["GET"])

    assert [site.request(ORDER, each).status for each in ("GET", "HEAD")] == [200, 429]


def test_a_dry_run_tells_nothing(site):
    load(dryRun=True)

    assert [(each.status, told(each)) for each in map(site.request, [ORDER] * 2)] == [(200, {})] * 2


@pytest.mark.parametrize("framework", sorted(PLAIN.keys() - {"django", "django-async", "falcon"}))
def test_a_views_own_quota_is_told_if_it_is_the_tightest(app, automatic, monkeypatch, framework):
    """The limited function is given no request, as in FastAPI."""
    limited = quota.limit("1/hour", key="header:X-Key", name=framework)(lambda resource: None)
    monkeypatch.setattr(sites, "call", limited)
    load("100/hour")
    site = plain(framework)
    answers = [site.request(ORDER, headers={"X-Key": each}) for each in "aba"]

    seen = [(each.status, told(each)["x-ratelimit-limit"]) for each in answers]
    assert seen == [(200, "1"), (200, "1"), (429, "1")]


def test_a_view_that_is_given_its_request(app, automatic, monkeypatch):
    limit = quota.limit("1/hour", key="arg:id")
    views, route = plain_sites.FalconViews, sites.urlpatterns[0].url_patterns[0]
    monkeypatch.setattr(views, "on_get_order", limit(views.on_get_order))
    monkeypatch.setattr(route, "callback", limit(route.callback))

    for site in (plain("falcon"), SITES["django"]):
        answers = [site.request(f"/shop/orders/{id}") for id in ("7", "8", "07")]

        assert [(each.status, told(each)["x-ratelimit-limit"]) for each in answers] == [
            (200, "1"),
            (200, "1"),
            (429, "1"),
        ]


def test_an_apps_own_refusal_has_the_headers(app):
    load("0/hour")
    by_flask = flask.Flask(__name__)
    Forkmeter(by_flask, on_blocked=lambda request, blocked: ("", 418))
    wsgi = forkmeter.wsgi.Middleware(None, on_blocked=lambda environ, blocked: flask.Response("", 418))
    asgi = forkmeter.asgi.Middleware(
        None, on_blocked=lambda scope, blocked: sites.responses.Response("", 418)
    )

    for site in (WsgiSite(by_flask, None), WsgiSite(wsgi, None), AsgiSite(asgi, None)):
        answer = site.request("/")
        assert (answer.status, told(answer)["x-ratelimit-remaining"]) == (418, "0")


def test_a_response_that_is_returned_again_has_the_latest_standing(app):
    load("5/hour")
    site, response = flask.Flask(__name__), flask.Response("ok")
    site.get("/")(lambda: response)
    Forkmeter(site)

    assert [told(WsgiSite(site, None).request("/"))["x-ratelimit-remaining"] for _ in range(2)] == ["4", "3"]
