"""The names that the first release gave stay, and a rule on one that has gone gets a warning."""

import a2wsgi
import fastapi
import pytest
from asgiref.wsgi import WsgiToAsgi

import forkmeter
from forkmeter import asgi, wsgi
from forkmeter._rules import renamed
from tests.adapters import sites
from tests.adapters.plain_sites import make_connexion, plain, wrapped
from tests.adapters.sites import SITES, AsgiSite, WsgiSite, with_extension, with_middleware
from tests.support.metrics import scrape

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:async_to_sync was passed")


@pytest.fixture(autouse=True)
def nothing_renamed_yet(monkeypatch):
    monkeypatch.setattr(renamed, "names", {})


def mounting(inner):
    outer = with_middleware(fastapi.FastAPI())
    outer.mount("/old", inner)
    return AsgiSite(outer, None)


def flask_from_within():
    app = sites.make_flask()
    app.wsgi_app = wsgi.Middleware(app.wsgi_app)
    return WsgiSite(app, None)


# Each is how to make the site, and its name in the first release.
KEPT = {
    "flask": (lambda: wrapped("flask"), "wsgi"),
    "flask from within": (flask_from_within, "wsgi"),
    "flask under asgi": (lambda: AsgiSite(asgi.Middleware(WsgiToAsgi(sites.make_flask())), None), "asgi"),
    "django": (lambda: wrapped("django"), "wsgi"),
    "django-async": (lambda: wrapped("django-async"), "asgi"),
    "fastapi under wsgi": (
        lambda: WsgiSite(wsgi.Middleware(a2wsgi.ASGIMiddleware(sites.make_fastapi())), None),
        "wsgi",
    ),
    "mounted flask": (lambda: mounting(a2wsgi.WSGIMiddleware(sites.make_flask())), "/old/{path}"),
    "mounted django": (lambda: mounting(plain("django-async").app), "/old/{path}"),
}
RENAMED = {
    "falcon": (lambda: wrapped("falcon"), "wsgi"),
    "quart": (lambda: wrapped("quart"), "asgi"),
    "connexion": (lambda: wrapped("connexion"), "asgi"),
    "connexion from within": (lambda: AsgiSite(with_middleware(make_connexion()), None), "asgi"),
    "mounted quart": (lambda: mounting(plain("quart").app), "/old/{path}"),
    # These were counted twice.
    "flask with its own": (
        lambda: WsgiSite(wsgi.Middleware(with_extension(sites.make_flask())), None),
        "wsgi",
    ),
    "django with its own": (lambda: mounting(SITES["django-async"].app), "/old/{path}"),
}


def order(site, old):
    return site.request(old.removesuffix("/{path}") * old.startswith("/") + "/shop/orders/7").status


def limit(resource, **more):
    forkmeter.load_rules("flow", [{"resource": resource, "count": 0, **more}])


@pytest.mark.parametrize("way", KEPT)
def test_an_app_without_an_adapter_keeps_its_one_name_and_its_rules(app, caplog, way):
    make, old = KEPT[way]
    site = make()
    assert order(site, old) == 200
    limit(old)

    assert (order(site, old), scrape(app.name).by("resource", inbound="true")) == (429, {old: 1})
    assert "no longer matches" not in caplog.text


@pytest.mark.parametrize("way", KEPT | RENAMED)
def test_a_rule_on_a_name_that_has_gone_gets_one_warning(app, request, caplog, way):
    if way in KEPT:
        request.getfixturevalue("automatic")
    make, old = (KEPT | RENAMED)[way]
    site = make()
    limit(old)

    assert [order(site, old), order(site, old)] == [200, 200]
    assert caplog.text.count(f"a rule on {old!r} no longer matches") == 1


def test_a_rule_that_comes_later_gets_it_unless_it_matches_the_new_name_too(app, caplog):
    order(wrapped("falcon"), "wsgi")
    limit(".*", regex=True)
    assert "no longer matches" not in caplog.text

    limit("[aw]sgi", regex=True)
    assert "such as '/shop/orders/{id:int}'" in caplog.text
