"""The parsers of what a client or a query can choose. None may raise. Each returns whether the input meant anything."""

import ipaddress
import re
import time
from decimal import Decimal
from unittest import mock

import forkmeter.testing
from forkmeter import _native
from forkmeter._rules.quota_keys import address_key
from forkmeter._web import keys, timings
from forkmeter_collector._apps import Survey
from forkmeter_collector._reader import Reader
from forkmeter_exporter._scrape import exposition
from forkmeter_exporter._scrape.metrics import families_of

_TRACEPARENT = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-([0-9a-f]{2})(-.*)?", re.S
)
_ADDRESSES = [
    "10.1.2.3",
    "10.1.2.3:80",
    "2001:db8::1",
    "[2001:db8::1]:80",
    "::ffff:1.2.3.4",
    "fe80::1%eth0",
    "unknown",
]
_SQL = [
    "SELECT 1", "insert ", "UPDATE ", "WITH ", "RECURSIVE ", "AS ", "BEGIN", "rollback", "SET ", "set_config(", "x ",
    "E'", "(", ")", ";", ",", "'", '"', "`", "[", "]", "\\", "--", "#", "/*", "*/", "$", "$$", "$a$", "\ufeff",
    "a" * 40,
]  # fmt: skip


def address(source):
    """Every spelling of an address has its key, and a client's own entries in X-Forwarded-For change nothing."""
    text, prefix = source.near(_ADDRESSES, list(".:[]%/ 0f")), 1 + source.below(128)
    key = address_key(text, prefix)
    assert key is None or re.fullmatch(rf"(\d+\.){{3}}\d+|[0-9a-f]+/{prefix}", key, re.ASCII)

    four, six = (
        kind(source.bytes(size).ljust(size, b"\0"))
        for kind, size in ((ipaddress.IPv4Address, 4), (ipaddress.IPv6Address, 16))
    )
    assert {
        address_key(each, prefix) for each in (four, f" {four}:1", f"::ffff:{four}", f"[::ffff:{four}]:1")
    } == {str(four)}
    assert (
        len({address_key(each, prefix) for each in (six, six.exploded.upper(), f"[{six}]:1", f"{six}%a")})
        == 1
    )

    forged, proxies = source.text([*_ADDRESSES, ",", ", "]).encode("latin-1", "replace"), 1 + source.below(3)
    true = ", ".join([str(four), *["10.0.0.1"] * (proxies - 1)])
    environ = {"REQUEST_METHOD": "GET", "HTTP_X_FORWARDED_FOR": f"{forged.decode('latin-1')},{true}"}
    scope = {"headers": [(b"x-forwarded-for", forged), (b"x-forwarded-for", true.encode())]}
    assert [keys._Web().address(request, proxies) for request in (environ, scope)] == [str(four)] * 2
    return key is not None


def asgi_headers(source):
    names = [b"a", b"ab", b"", "a", None]
    pairs = [(source.pick(names), source.bytes(3)) for _ in range(source.below(4))]
    found = _native.find_header([source.pick([tuple, list])(pair) for pair in pairs], b"a")
    assert found in ([value for name, value in pairs if name == b"a"] or [None])
    assert _native.find_header(source.value(["a"]), b"a") is None
    return found is not None


def traceparent(source):
    """A call gets an exemplar with the header's trace exactly if W3C Trace Context calls it valid and sampled."""
    examples = [
        f"{version}-{'4b' * 16}-{'0' * 15}7-{flags}"
        for version in ("00", "01")
        for flags in ("01", "00", "03-x")
    ]
    text = source.near(examples, list("0fF-g1"))
    header = text if source.below(2) else text.encode("latin-1", "replace")
    match = _TRACEPARENT.fullmatch(text) if text.isascii() or isinstance(header, bytes) else None
    is_sampled = bool(match and int(match[3], 16) & 1 and not (match[1] == "00" and match[4]))
    with forkmeter.testing.App(max_series=16, max_workers=1) as app:
        with forkmeter.entry("traced") as call:
            call._follow(header)
        families = families_of(Survey([Reader(app.name).tallied()], {}))
        scraped = b"".join(exposition.Format(exposition.OPENMETRICS).encode(families)).decode()
    assert re.findall(r'trace_id="(\w*)"', scraped) == ([match[2]] if is_sampled else [])
    return is_sampled


def request_start(source):
    """A wait is never negative or absurd, and is that of the header's first digits."""
    examples = ["t=1700000000.123", "t=1700000000123", "1700000000123456", "1700000001, t=5"]
    text, waits = source.near(examples, list("0179.t=,; -e")), []
    with (
        mock.patch.object(timings, "observer", lambda _: waits.append),
        mock.patch.object(time, "time", lambda: 1_700_000_100),
    ):
        timings.note_queue(text if source.below(2) else text.encode("latin-1", "replace"))
    for wait in waits:
        digits = re.search("[0-9.]+", text)[0].replace(".", "")
        assert 0 <= wait <= 600
        assert abs(1_700_000_100 - wait - float(Decimal(f"{digits[:10]}.{digits[10:]}0"))) < 1e-6
    return bool(waits)


def accept(source):
    """No text of the client's reaches Content-Type."""
    known = [exposition.TEXT, exposition.NEW_TEXT, exposition.OPENMETRICS, exposition.PROTOBUF]
    words = [
        *known,
        ",",
        ";q=0.5",
        ";q=0",
        ";q=",
        ";escaping=",
        "allow-utf-8",
        "*/*",
        '"',
        "\\",
        "*=",
        "*0=",
        "utf-8''%",
    ]
    chosen = exposition.negotiate(source.text(words))
    assert (chosen.media_type in known, chosen.escaping in ("", "allow-utf-8", "underscores")) == (True, True)
    return chosen != exposition.Format()


def sql_verb(source):
    """The verb is one word, whatever the text's encoding or case, and no comment or BEGIN before it hides work."""
    text, dialect = source.text(_SQL, 20), source.pick([_native.SQLITE, _native.POSTGRESQL, _native.MYSQL])
    verb = _native.sql_verb(text, dialect)
    assert re.fullmatch("_?[A-Z]+", verb) if text else verb is None
    if text.isascii():
        assert (
            _native.sql_verb(text.encode(), dialect)
            == _native.sql_verb(bytearray(text.encode()), dialect)
            == verb
        )
    if text and "$" not in text:  # whose tags heed case
        assert (
            _native.sql_verb(text.translate({c: c ^ 32 for c in range(ord("a"), ord("z") + 1)}), dialect)
            == verb
        )
    if text:
        assert _native.sql_verb(f"/* \U0001f600 */ -- ;\n{text}", dialect) == verb
    if verb not in (None, "_OTHER", *_native.tidying_verbs()):
        assert _native.sql_verb(f"BEGIN; {text}", dialect) == verb
    return verb not in (None, "_OTHER")


TARGETS = [address, asgi_headers, traceparent, request_start, accept, sql_verb]
