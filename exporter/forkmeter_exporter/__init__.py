"""Serve forkmeter's figures from a process of your own, in place of `forkmeter collect`.

Inside are all the ways out for the collector's values. A room imports only those below it.

_cli/       the `forkmeter` command
_demo/      a small shop to look at
_run/       `forkmeter run`
_http/      the server, and its routes
_page/      the web page
_top/       `forkmeter top`
_sentinel/  Sentinel's commands
_history/   every second's figures, kept
_otlp/      pushing to an OpenTelemetry receiver
_quota/     limits across hosts
_scrape/    `/metrics`
_reports/   traffic, workers and the doctor's findings
_rules/     rule files
_files/     what `forkmeter files` writes: the dashboard, alerts and units

_address, _disk and _text are small helpers for all of them.

PYTEST_DONT_REWRITE, or pytest would warn whenever this was imported before it loads our plugin.
"""

__all__ = ["Collector", "make_wsgi_app"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from forkmeter_exporter._http.web import make_wsgi_app
    from forkmeter_exporter._scrape.registry import Collector
else:
    _HOMES = {"Collector": "_scrape.registry", "make_wsgi_app": "_http.web"}

    def __getattr__(name):
        """On first use, since an app waits for `forkmeter run` to import this package."""
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
