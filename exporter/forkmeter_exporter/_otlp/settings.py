"""Where to push and how, from the flags and from OpenTelemetry's own variables."""

import re
import socket
import ssl
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from urllib3.util import Url, parse_url

_PREFIX = "OTEL_EXPORTER_OTLP_"
_PATH = "/v1/metrics"
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_LONGEST_MS = 86_400_000


class SettingsError(ValueError):
    """The message names the setting, and never repeats a header's value."""


class Settings(NamedTuple):
    url: Url
    interval: float  # seconds, as is the next
    timeout: float
    headers: Mapping[str, str]
    gzips: bool
    tls: ssl.SSLContext | None
    attributes: Mapping[str, str]  # of the resource

    @property
    def place(self) -> str:
        """For messages: without a query, which may hold a key."""
        return self.url._replace(query=None).url


class _Variables:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._given = {name: value.strip() for name, value in environment.items() if value.strip()}

    def get(self, name: str) -> str:
        return self._given.get(name, "")

    def named(self, setting: str) -> str:
        """The variable for metrics if that is set, and else the one for all signals."""
        specific = f"{_PREFIX}METRICS_{setting}"
        return specific if specific in self._given else _PREFIX + setting

    def pairs(self, name: str) -> dict[str, str]:
        items = [item.partition("=") for item in self.get(name).split(",") if item.strip()]
        if not all(key.strip() and equals for key, equals, _ in items):
            raise SettingsError(
                f"{name} must be key=value pairs with commas between; write a comma in a value as %2C"
            )
        return {unquote(key.strip()): unquote(value.strip()) for key, _, value in items}

    def seconds(self, name: str, default: float) -> float:
        if not (text := self.get(name)):
            return default
        if not (text.isdecimal() and len(text) < 10 and 0 < int(text) <= _LONGEST_MS):
            raise SettingsError(f"{name} must be milliseconds from 1 to {_LONGEST_MS}, not {text!r:.40}")
        return int(text) / 1000

    def timeout(self, default: float) -> float:
        """To OpenTelemetry, zero means no limit."""
        name = self.named("TIMEOUT")
        return _LONGEST_MS / 1000 if self.get(name) == "0" else self.seconds(name, default)

    def choice(self, setting: str, default: str, *others: str) -> str:
        if (value := self.get(name := self.named(setting)).lower() or default) not in (default, *others):
            raise SettingsError(f"{name} must be {' or '.join((default, *others))}, not {value!r:.40}")
        return value


def _url(text: str, name: str) -> Url:
    try:
        url = parse_url(text)
    except ValueError:
        url = Url()
    if url.scheme not in ("http", "https") or not url.host:
        raise SettingsError(f"{name} must be a URL such as http://localhost:4318")
    if url.auth:
        raise SettingsError(f"{name} cannot hold a password; put Authorization into {_PREFIX}HEADERS")
    return url._replace(fragment=None)


def _endpoint(flag: str | None, variables: _Variables) -> Url | None:
    if flag:
        url = _url(flag, "--otlp")
        return url if (url.path or "").strip("/") else url._replace(path=_PATH)
    exporters = [each.strip() for each in variables.get("OTEL_METRICS_EXPORTER").lower().split(",") if each]
    is_off = variables.get("OTEL_SDK_DISABLED").lower() == "true" or (exporters and "otlp" not in exporters)
    if is_off or not variables.get(name := variables.named("ENDPOINT")):
        return None
    variables.choice("PROTOCOL", "http/protobuf")
    url = _url(variables.get(name), name)
    return url if "METRICS" in name else url._replace(path=(url.path or "").rstrip("/") + _PATH)


def _headers(variables: _Variables) -> dict[str, str]:
    headers = variables.pairs(name := variables.named("HEADERS"))
    if not all(
        _HEADER_NAME.fullmatch(key) and value.isascii() and value.isprintable()
        for key, value in headers.items()
    ):
        raise SettingsError(f"{name} has a character that no header can have")
    return headers


def _tls(variables: _Variables) -> ssl.SSLContext:
    names = [variables.named(each) for each in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")]
    trusted, certificate, key = (variables.get(name) or None for name in names)
    try:
        context = ssl.create_default_context(cafile=trusted)
        if certificate:
            context.load_cert_chain(certificate, key, password="")  # or it would ask at the terminal
    except OSError as error:
        raise SettingsError(
            f"cannot load {' or '.join(filter(variables.get, names))}: {error.strerror}"
        ) from None
    return context


def settings_for(flag: str | None, interval: float | None, environment: Mapping[str, str]) -> Settings | None:
    """`None` if nothing asks for a push."""
    variables = _Variables(environment)
    if not (url := _endpoint(flag, variables)):
        return None
    variables.choice("TEMPORALITY_PREFERENCE", "cumulative")
    host = socket.gethostname()
    attributes = {"host.name": host, "service.instance.id": host} | variables.pairs(
        "OTEL_RESOURCE_ATTRIBUTES"
    )
    if service := variables.get("OTEL_SERVICE_NAME"):
        attributes["service.name"] = service
    return Settings(
        url,
        interval or variables.seconds("OTEL_METRIC_EXPORT_INTERVAL", 60),
        variables.timeout(10),
        _headers(variables),
        variables.choice("COMPRESSION", "none", "gzip") == "gzip",
        _tls(variables) if url.scheme == "https" else None,
        attributes,
    )
