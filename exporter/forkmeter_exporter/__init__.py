"""Serve forkmeter's figures from a process of your own, in place of `forkmeter collect`."""

from forkmeter_exporter._registry import Collector
from forkmeter_exporter._web import make_wsgi_app

__all__ = ["Collector", "make_wsgi_app"]
