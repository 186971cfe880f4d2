"""What `--history` names: one SQLite file for everything, or a TOML file that names each part."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct

from forkmeter_exporter._history import toml
from forkmeter_exporter._history.backends.opensearch import OpenSearchIndex
from forkmeter_exporter._history.backends.sqlite import SqliteIndex, SqliteQueue, SqliteSourceLog
from forkmeter_exporter._history.database import Database
from forkmeter_exporter._history.documents import HistoryError, NotNowError
from forkmeter_exporter._history.parts import Index, Queue, SourceLog
from forkmeter_exporter._history.spool import Spool

VERSION = 1

_SCHEMES = {"queue": ("amqp", "amqps"), "source_log": ("cassandra",), "index": ("http", "https"), "spool": ()}


class _Places(Struct, forbid_unknown_fields=True):
    queue: str
    source_log: str
    index: str
    spool: str | None = None


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise HistoryError(f"this history needs forkmeter's `{name}` extra, which is not installed") from None


class Target:
    """Each call gives a part with a connection of its own. With `create`, a missing SQLite file is made."""

    def __init__(self, text: str, *, create: bool = False) -> None:
        if "://" in text:
            raise HistoryError("--history takes a SQLite file, or a .toml file that holds the servers' URLs")
        self._path, self._create = Path(text), create
        self.is_embedded = self._path.suffix.lower() != ".toml"
        self._places = None if self.is_embedded else toml.read(self._path, _Places, VERSION)
        for part in _SCHEMES:
            self._place(part)

    def _place(self, part: str) -> Path | SplitResult | None:
        if self._places is None:
            return self._path
        if not (text := (getattr(self._places, part) or "").strip()):
            if part == "spool":
                return None
        elif "://" not in text:
            return self._path.parent / text
        try:
            url = urlsplit(text)
            if url.scheme in _SCHEMES[part] and url.hostname and url.port != 0:
                return url
        except ValueError:
            pass
        wanted = " or ".join(["a file", *(f"{scheme}://HOST:PORT/..." for scheme in _SCHEMES[part])])
        raise HistoryError(f"{self._path}: {part} must be {wanted}")

    def check(self, *parts: str) -> None:
        """Fail now for a wrong file or a missing extra. A server may well be down for a while, or a disk full."""
        for name in parts:
            if isinstance(part := getattr(self, name)(), Database):
                with suppress(NotNowError):
                    part.upgrade()
            part.close()

    def files(self, *parts: str) -> set[Path]:
        """The SQLite files among these parts."""
        return {place for part in parts if isinstance(place := self._place(part), Path)}

    def spool(self) -> Spool:
        if not isinstance(place := self._place("spool"), Path):
            raise HistoryError(f'{self._path}: a collector needs spool = "FILE", on its own host')
        return Spool(place)

    def queue(self) -> Queue:
        if isinstance(place := self._place("queue"), Path):
            return SqliteQueue(place, create=self._create)
        with _extra("rabbitmq"):
            from forkmeter_exporter._history.backends.rabbitmq import RabbitQueue
        assert place
        return RabbitQueue(place)

    def source_log(self) -> SourceLog:
        if isinstance(place := self._place("source_log"), Path):
            return SqliteSourceLog(place, create=self._create)
        with _extra("cassandra"):
            from forkmeter_exporter._history.backends.cassandra import CassandraSourceLog
        assert place
        return CassandraSourceLog(place)

    def index(self, patience: float | None = None) -> Index:
        if isinstance(place := self._place("index"), Path):
            return SqliteIndex(place, create=self._create, patience=patience)
        assert place
        return OpenSearchIndex(place.geturl())
