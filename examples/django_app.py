"""A Django project in one file.

FORKMETER_APP=shop gunicorn --workers 4 examples.django_app:wsgi
FORKMETER_APP=shop uvicorn --workers 4 examples.django_app:asgi
"""

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, JsonResponse
from django.urls import path

import forkmeter

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["forkmeter.django.Middleware", "django.middleware.common.CommonMiddleware"],
    FORKMETER={"origin_header": "X-Caller", "exclude": ["/healthz"]},
)


def order(request: HttpRequest, id: int) -> JsonResponse:
    with forkmeter.entry("db.query"):
        return JsonResponse({"id": id})


urlpatterns = [path("orders/<int:id>", order)]
wsgi = get_wsgi_application()
asgi = get_asgi_application()
