"""A client cannot escape a rule by the root path, the language or the format that it asks for."""

from types import ModuleType

import flask
import pytest
from django.conf.urls.i18n import i18n_patterns
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.test import override_settings
from django.urls import include, path
from django.utils import translation
from django.utils.functional import lazy
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix

import forkmeter
from forkmeter._rules import spellings
from forkmeter._web import django_routes
from forkmeter._web.names import MOST_ROOTS
from forkmeter.flask import Forkmeter
from tests.adapters.plain_sites import PLAIN, plain
from tests.adapters.sites import WsgiSite
from tests.support.metrics import scrape

pytestmark = pytest.mark.usefixtures("app")


@pytest.fixture(autouse=True)
def unknown():
    spellings.known.clear()
    django_routes.names_of.cache_clear()


def flask_with(*routes):
    site = flask.Flask(__name__)
    for route in routes:
        site.add_url_rule(route, route, lambda: "ok")
    Forkmeter(site)
    return site


def statuses(app, *requests):
    """Each is a path, or a root and a path with a space between."""
    site = app if isinstance(app, WsgiSite) else WsgiSite(app, None)
    return [site.request(each.split()[-1], root=each.rpartition(" ")[0]).status for each in requests]


def close(*resources):
    forkmeter.load_rules("flow", [{"resource": each, "count": 0} for each in resources])


@pytest.mark.parametrize("root", ["", "/real"])
@pytest.mark.parametrize("framework", PLAIN)
def test_all_roots_spend_one_budget_and_keep_their_names(app, automatic, framework, root):
    site = plain(framework)
    route = f"/shop/orders/{site.id}"
    forkmeter.load_rules("flow", [{"resource": root + route, "count": 2}])

    answers = statuses(
        site, *(f"{each} /shop/orders/7" for each in ("/a", root, "/b/c", root)), "/a /healthz"
    )

    assert answers == [200, 200, 429, 429, 200]
    assert (app.figures(f"/a{route}").calls, app.figures(root + route).calls) == (1, 1)


@pytest.mark.parametrize("framework", PLAIN)
def test_a_rule_on_a_longer_route_is_not_one_on_its_end(automatic, framework):
    site = plain(framework)
    close("/shop/orders/" + site.id, "/real/gone/healthz")

    assert statuses(site, "/real /healthz", "/healthz", "/real /shop/orders/7") == [200, 200, 429]


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("flow", {"resource": "/api/.*", "regex": True, "count": 2}),
        ("flow", {"resource": r"^/shop/api/\w+$", "regex": True, "count": 2}),
        ("flow", {"resource": "/s[a-z]+/api/users", "regex": True, "count": 2}),
        ("flow", {"resource": ".*users", "regex": True, "count": 2}),
        ("quota", {"name": "api", "resources": ["/api/*"], "limit": "2/hour"}),
        ("quota", {"name": "api", "resources": ["/shop/api/*"], "limit": "2/hour"}),
        ("quota", {"name": "api", "resources": ["/shop/api/users"], "limit": "2/hour"}),
    ],
)
def test_patterns_and_quotas(kind, rule):
    forkmeter.load_rules(kind, [rule])
    site = flask_with("/api/users", "/login")

    assert statuses(site, *(f"{root} /api/users" for root in ("/shop", "/a", "/b", "/shop"))) == [
        200,
        200,
        429,
        429,
    ]
    assert statuses(site, *["/shop /login", "/a /login"] * 3) == [200] * 6


def test_a_breaker_opens_for_all_roots():
    rule = {"resource": "/crash", "grade": 2, "count": 1, "timeWindow": 60, "minRequestAmount": 1}
    forkmeter.load_rules("degrade", [rule])
    site = flask_with()
    site.get("/crash")(lambda: ("", 500))

    assert statuses(site, "/a /crash", "/b /crash", "/c /crash", "/crash") == [500, 500, 503, 503]


@pytest.mark.parametrize("first", ["/admin /login", "/admin/login", "/x/admin /login", "/x /admin/login"])
def test_a_root_and_a_route_do_not_pass_for_another_route(first):
    site = flask_with("/login", "/admin/login")
    close("/login")
    statuses(site, first)
    others = ["/admin/login", "/x /admin/login"]

    assert statuses(site, *others, "/admin /login", "/x/admin /login", *others) == [
        200,
        200,
        429,
        429,
        200,
        200,
    ]
    close("/admin/login")
    assert statuses(site, "/login", "/x /login", *others) == [200, 200, 429, 429]


def test_apps_that_a_dispatcher_mounts_have_routes_of_their_own(app):
    both = DispatcherMiddleware(flask_with("/login"), {"/admin": flask_with("/login")})
    requests = ["/admin /login", "/x /login", "/login", "/admin/login", "/x /admin/login"]

    close("/login")
    assert statuses(both, *requests) == [429, 429, 429, 200, 200]
    close("/admin/login")
    assert statuses(both, *requests) == [200, 200, 200, 429, 429]


def test_a_root_that_the_server_is_configured_with_is_not_taken_for_another(monkeypatch):
    monkeypatch.setenv("SCRIPT_NAME", "/shop")
    close("/admin/login", "/shop/pay")

    assert statuses(flask_with("/login", "/pay"), "/shop /login", "/shop /pay", "/pay") == [200, 429, 429]


def test_a_client_cannot_take_the_root_away_through_proxy_fix():
    site = WsgiSite(ProxyFix(flask_with("/login"), x_prefix=1), None)
    close("/shop/login")

    assert site.request("/login", root="/shop", headers={"X-Forwarded-Prefix": "/"}).status == 429


def test_made_up_roots_share_a_name_and_are_still_limited(app):
    forkmeter.load_rules("flow", [{"resource": "/shop/login", "count": 50}])

    answers = statuses(flask_with("/login"), *(f"/{number} /login" for number in range(100)))

    counted = scrape(app.name).by("resource")
    assert (answers.count(200), len(counted)) == (50, MOST_ROOTS + 1)
    assert counted["__overflow__/login"] == 50 - MOST_ROOTS


@pytest.fixture
def django_site():
    from rest_framework import response, routers, urlpatterns, viewsets

    class Books(viewsets.ViewSet):
        authentication_classes = ()

        def list(self, request, **arguments):
            return response.Response([])

        retrieve = list

    def view(request, **arguments):
        return HttpResponse()

    def urls_with(**options):
        router, urls = routers.DefaultRouter(), ModuleType("urls")
        router.register("books", Books, basename="book")
        about = lazy(lambda: "ueber/" if translation.get_language() == "de" else "about/", str)()
        urls.urlpatterns = [
            path("api/", include(router.urls)),
            *urlpatterns.format_suffix_patterns([path("pens/", view)]),
            path("de/imprint/", view),
            path("en/imprint/", view),
            *i18n_patterns(path("signup/", view), path(about, view), **options),
        ]
        return override_settings(ROOT_URLCONF=urls)

    with override_settings(
        LANGUAGE_CODE="en",
        LANGUAGES=[("en", ""), ("de", ""), ("pt-br", "")],
        MIDDLEWARE=["forkmeter.django.Middleware", "django.middleware.locale.LocaleMiddleware"],
    ):
        yield get_wsgi_application(), urls_with
    translation.deactivate()


@pytest.mark.parametrize(
    ("resource", "requests"),
    [
        ("/en/signup/", ["/de/signup/", "/pt-br/signup/", "/en/signup/", "/x /pt-br/signup/"]),
        ("/de/ueber/", ["/en/about/", "/de/ueber/", "/pt-br/about/", "/x /en/about/"]),
        ("/api/books/", ["/api/books.json", "/api/books/", "/api/books.json/", "/x /api/books.json"]),
        ("/api/books/(?P<pk>[^/.]+)/", ["/api/books/1.json", "/api/books/2/"] * 2),
        ("/pens/", ["/pens.json", "/pens/", "/pens.xml", "/pens/"]),
    ],
)
def test_djangos_languages_and_formats(django_site, resource, requests):
    site, urls_with = django_site
    forkmeter.load_rules("flow", [{"resource": resource, "count": 2}])

    with urls_with():
        assert statuses(site, *requests) == [200, 200, 429, 429]


def test_a_default_language_without_a_prefix_and_routes_that_only_look_translated(django_site):
    site, urls_with = django_site
    close("/signup/", "/de/ueber/", "/de/imprint/")

    with urls_with(prefix_default_language=False):
        assert statuses(site, "/de/signup/", "/about/", "/en/imprint/") == [429, 429, 200]
