"""Apps that use django-prometheus and prometheus-flask-exporter as their own manuals say."""

import forkmeter.prometheus

forkmeter.prometheus.install()

urlpatterns = []


def make_flask():
    from flask import Flask
    from prometheus_flask_exporter import PrometheusMetrics

    app = Flask(__name__)
    PrometheusMetrics(app)
    app.add_url_rule("/orders", "orders", lambda: "ok")
    return app


def make_django():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import include, path

    settings.configure(
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["django_prometheus"],
        MIDDLEWARE=[
            f"django_prometheus.middleware.Prometheus{when}Middleware" for when in ("Before", "After")
        ],
    )
    app = get_wsgi_application()
    orders = path("orders", lambda request: HttpResponse("ok"), name="orders")
    urlpatterns.extend([orders, path("", include("django_prometheus.urls"))])
    return app
