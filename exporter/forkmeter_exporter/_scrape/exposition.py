"""Which format a scraper gets."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from werkzeug.http import parse_accept_header, parse_options_header

from forkmeter import _switch
from forkmeter._formats import text
from forkmeter._formats.family import Family
from forkmeter_exporter._scrape import protobuf

TEXT = "text/plain; version=0.0.4; charset=utf-8"
NEW_TEXT = "text/plain; version=1.0.0; charset=utf-8"
OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"
PROTOBUF = "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"


class Format(NamedTuple):
    media_type: str = TEXT
    escaping: str = ""  # empty if the scraper has not asked

    @property
    def content_type(self) -> str:
        return f"{self.media_type}; escaping={self.escaping}" if self.escaping else self.media_type

    @property
    def has_fine_buckets(self) -> bool:
        return self.media_type == PROTOBUF

    def encode(self, families: Iterable[Family]) -> Iterator[bytes]:
        dialect = text.Dialect(self.media_type == OPENMETRICS, self.escaping == "allow-utf-8")
        for family in families:
            if self.media_type == PROTOBUF:
                yield from protobuf.encode(family, dialect.allows_utf8)
            else:
                yield from text.encode(family, dialect)
        if dialect.is_openmetrics:
            yield text.END


def _media_type_for(name: str, options: dict[str, str]) -> str | None:
    if name == "text/plain":
        return NEW_TEXT if options.get("version") == "1.0.0" else TEXT
    if name == "application/openmetrics-text" and options.get("version", "1.0.0") == "1.0.0":
        return OPENMETRICS
    asked = f"{name}; proto={options.get('proto')}; encoding={options.get('encoding')}"
    return PROTOBUF if asked == PROTOBUF and _switch.ENABLED else None


def negotiate(accept: str | None) -> Format:
    """The one that the client likes best. Any scheme of escaping but `allow-utf-8` is answered with `underscores`."""
    for offer, quality in sorted(parse_accept_header(accept), key=lambda offer: -offer[1]):
        name, options = parse_options_header(offer)
        if quality and (media_type := _media_type_for(name, options)):
            if media_type == TEXT or "escaping" not in options:
                return Format(media_type)
            return Format(
                media_type, "allow-utf-8" if options["escaping"] == "allow-utf-8" else "underscores"
            )
    return Format()
