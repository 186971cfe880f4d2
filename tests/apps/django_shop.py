"""A Django shop on PostgreSQL and Redis that knows nothing of forkmeter. Run it to make its tables."""

import hashlib
import os

import requests
from django import http
from django.conf import settings
from django.core.cache import cache
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.urls import path

ITEMS = 25

settings.configure(
    ROOT_URLCONF=__name__,
    SECRET_KEY="shop",
    ALLOWED_HOSTS=["*"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    MIDDLEWARE=[f"{__name__}.maintenance"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "USER": "app",
            "HOST": os.environ["SHOP_DATABASE"],
        }
    },
    CACHES={
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": os.environ["SHOP_CACHE"],
        }
    },
)


def maintenance(get_response):
    return lambda request: http.HttpResponse(status=503) if cache.get("closed") else get_response(request)


app = get_wsgi_application()

from django.contrib.auth.models import Group  # noqa: E402 (models need the settings)


def home(request):
    return http.HttpResponse(Group.objects.count())


def cart(request):
    return http.HttpResponse(sum(item.permissions.count() for item in Group.objects.all()))


def delivery(request):
    return http.HttpResponse(requests.get(os.environ["SHOP_CARRIER"], timeout=30).text)


def login(request):
    return http.HttpResponse(hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 500_000).hex())


urlpatterns = [path(view.__name__, view) for view in (home, cart, delivery, login)]

if __name__ == "__main__":
    call_command("migrate")
    Group.objects.bulk_create(Group(name=str(number)) for number in range(ITEMS))
